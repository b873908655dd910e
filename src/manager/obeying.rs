//! Carries out commands. Those that touch a conversation wait in its lane, and the rest are answered at once.

use std::sync::Arc;

use anyhow::Result;
use parlor_channel::{
    CommandInfo,
    markdown::{code, code_block},
};

use super::{
    ChannelManager, Incoming, binding,
    command::{Command, menu},
    conversations::Switch,
    decisions,
    job::{Action, Job},
    people::Standing,
    place,
};
use crate::{
    config::Binding,
    language::{Language, say},
    store::{Cause, TaskId},
    tools::Caller,
};

impl ChannelManager {
    pub(super) async fn obey(
        self: &Arc<Self>,
        incoming: &Incoming,
        command: Command<'_>,
    ) -> Result<()> {
        let (enqueue, language) =
            (|action| self.enqueue(Job::asked(incoming, action)), incoming.language());
        let reply = match command {
            _ if command.is_for_owners() && incoming.standing != Standing::Owner => {
                incoming.for_owners()
            }
            Command::Ask(_) if matches!(incoming.cause, Cause::Pressed) => {
                decisions::expired(language)
            }
            Command::Ask(text) => return self.ask(incoming, text).await,
            Command::Compact => {
                return enqueue(Action::Compact(self.chat_turn(incoming).await?)).await;
            }
            Command::Revise(revision, number) => {
                return enqueue(Action::Revise(self.chat_turn(incoming).await?, revision, number))
                    .await;
            }
            Command::List | Command::Memory(_) | Command::Switch(Switch::Bind(_))
                if incoming.channel.policy.binding == Binding::User && !incoming.is_direct() =>
            {
                in_private(language)
            }
            Command::Rules(_) | Command::Level("") if !incoming.is_direct() => in_private(language),
            Command::Switch(switch) => {
                self.withdraw_own_decisions(incoming).await?;
                return enqueue(Action::Switch(self.chat_turn(incoming).await?, switch)).await;
            }
            Command::More => {
                return self
                    .outbox
                    .resend_undelivered(&incoming.ticket, &incoming.chat_names())
                    .await;
            }
            Command::List => self.list_conversations(incoming).await?,
            Command::Skills(word) => self.list_skills(incoming, word).await?,
            Command::Learn(code) => self.learn(incoming, code).await?,
            Command::Versions(argument) => self.versions(incoming, argument).await?,
            Command::Memory(topic) => self.show_memory(incoming, topic).await?,
            Command::Forget(words) => self.forget(incoming, words).await?,
            Command::Usage => self.usage(incoming).await?,
            Command::Model(name) => self.choose_model(incoming, name).await?,
            Command::Queue(mode) => self.choose_queue_mode(incoming, mode).await?,
            Command::Stop(task) => self.stop(incoming, task).await?,
            Command::Status => self.status(incoming).await?,
            Command::WhoAmI => who_am_i(incoming),
            Command::Project(name) => self.choose_project(incoming, name).await?,
            Command::Pair(offered) => self.pair(incoming, offered).await?,
            Command::Level(argument) => self.set_level(incoming, argument).await?,
            Command::Allow(level) => self.allow_group(incoming, level).await?,
            Command::Activation(mode) => self.choose_activation(incoming, mode).await?,
            Command::Decide(verdict, argument) => self.decide(incoming, verdict, argument).await?,
            Command::Rules(offered) => self.review_rules(language, offered).await?,
            Command::Help => help(language),
        };
        self.outbox.reply_at_once(&incoming.ticket, reply).await
    }

    /// In a shared session, people stop only their own requests. An owner stops everyone's.
    async fn stop(&self, incoming: &Incoming, task: Option<TaskId>) -> Result<String> {
        let is_named = |job: &Job| {
            job.is_on(&incoming.channel.name)
                && job.ticket.as_ref().map(|ticket| ticket.task) == task
        };
        let (mut jobs, withdrawn) = match task {
            Some(_) => (self.lanes.in_any_lane(is_named), false),
            None => (
                self.lanes.items(&incoming.session()),
                self.withdraw_own_decisions(incoming).await? | self.end_own_commands(incoming),
            ),
        };
        jobs.retain(|job| {
            let may_stop = incoming.standing == Standing::Owner
                || job.sender.as_ref() == Some(&incoming.message.sender.id);
            may_stop && !job.stop.is_cancelled()
        });
        self.cancel(&jobs).await?;
        let language = incoming.language();
        Ok(match jobs.len() {
            0 if !withdrawn => {
                say!(language, "You have nothing running.", "你没有正在进行的请求。")
            }
            0 | 1 => say!(language, "Stopped.", "已停止。"),
            count => say!(
                language,
                "Stopped, and dropped {} more that had not begun.",
                "已停止，并取消了 {} 个排队的请求。",
                count - 1
            ),
        })
    }

    /// Those that went on in the background. Returns whether there were any.
    fn end_own_commands(&self, incoming: &Incoming) -> bool {
        let Incoming { channel, place, message, .. } = incoming;
        let audience_dir = self.audience_dir(&binding::audience(
            channel.policy.binding,
            place,
            &message.sender.id,
        ));
        let person = place::key(&channel.name, message.sender.id.as_str());
        let may_end = |caller: &Caller| {
            incoming.standing == Standing::Owner || caller.account.person == person
        };
        self.engine.tools.jobs.end(|caller| caller.audience_dir == audience_dir && may_end(caller))
    }

    pub(super) async fn cancel(&self, jobs: &[Arc<Job>]) -> Result<()> {
        jobs.iter().for_each(|job| job.stop.cancel());
        for ticket in jobs.iter().filter_map(|job| job.ticket.as_ref()) {
            // Before we say "stopped", so that no restart can bring the job back.
            self.store.finish(ticket.task, None).await?;
        }
        Ok(())
    }

    async fn status(&self, incoming: &Incoming) -> Result<String> {
        let (language, jobs) = (incoming.language(), self.lanes.items(&incoming.session()));
        let model = self
            .model_of(incoming)
            .await?
            .map_or("—".into(), |endpoint| code(&endpoint.model.config.name));
        let project = code(&self.project(Some((&incoming.channel, &incoming.place)))?.name);
        let mut lines = vec![
            match jobs.iter().filter(|job| !job.stop.is_cancelled()).count().checked_sub(1) {
                Some(waiting) => say!(
                    language,
                    "Working, with {waiting} waiting.",
                    "工作中，{waiting} 个在排队。"
                ),
                None => say!(language, "Idle.", "空闲。"),
            },
            say!(language, "Model: {model}\nProject: {project}", "模型：{model}\n项目：{project}"),
        ];
        if incoming.standing == Standing::Owner {
            for channel in self.channels.iter() {
                let sending = channel.send_fault().map(|fault| format!("; sending fails: {fault}"));
                let state =
                    format!("{}{}", channel.host.health.link(), sending.unwrap_or_default());
                lines.push(say!(
                    language,
                    "Channel {}: {}",
                    "渠道 {}：{}",
                    code(&channel.name),
                    code(&state)
                ));
            }
        }
        Ok(lines.join("\n"))
    }

    async fn review_rules(&self, language: Language, offered: &str) -> Result<String> {
        let (mut diffs, mut notes) = (Vec::new(), Vec::new());
        for project in self.projects.values() {
            let remarks = self.engine.rules.current(project).await?.remarks(project);
            notes.extend(
                remarks.iter().map(|remark| format!("{}: {}", code(&project.name), code(remark))),
            );
            let Some(proposal) = self.engine.rules.pending(project).await? else { continue };
            let name = code(&project.name);
            if proposal.code().eq_ignore_ascii_case(offered) {
                self.engine.rules.accept(project, proposal).await?;
                return Ok(say!(
                    language,
                    "Accepted for {name}. A conversation gets the new rules with /new, or after a pause.",
                    "已为 {name} 接受。对话在 /new 之后或空闲一段时间后使用新规则。"
                ));
            }
            let (diff, accept) = (
                code_block("diff", &proposal.diff(&self.engine.rules.library.archive)),
                proposal.code(),
            );
            diffs.push(say!(
                language,
                "The rules of {name} have changed:\n{diff}\nTo accept this, send `/rules {accept}`.",
                "{name} 的规则有改动：\n{diff}\n如要接受，请发送 `/rules {accept}`。"
            ));
        }
        if diffs.is_empty() {
            diffs.push(say!(
                language,
                "No change to the rules is waiting.",
                "没有待审阅的规则改动。"
            ));
        }
        Ok([diffs, notes].concat().join("\n\n"))
    }
}

fn in_private(language: Language) -> String {
    say!(
        language,
        "Send that in private, since the answer may be private too.",
        "结果可能涉及隐私，请私聊发送。"
    )
}

fn help(language: Language) -> String {
    let line = |command: &CommandInfo| {
        let argument = command.argument.map(|word| format!(" {}", word.to_uppercase()));
        format!("\n- /{}{}: {}", command.name, argument.unwrap_or_default(), command.description)
    };
    let list: String = menu(language).iter().map(line).collect();
    say!(
        language,
        "Write to me in private, or mention me in a group.\n{list}",
        "私聊我，或在群里 @ 我。\n{list}"
    )
}

fn who_am_i(incoming: &Incoming) -> String {
    let language = incoming.language();
    let rights = match incoming.standing {
        Standing::Owner => say!(language, "owner", "所有者"),
        other => say!(language, "tool level `{}`", "工具级别 `{}`", other.level()),
    };
    let (id, chat) = (code(incoming.message.sender.id.as_str()), code(&incoming.place.name()));
    say!(
        language,
        "You: {id} on {}\nThis chat: {chat}\nRights: {rights}",
        "你：{id}（{}）\n本聊天：{chat}\n权限：{rights}",
        code(&incoming.channel.name)
    )
}
