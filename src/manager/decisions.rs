//! Questions and approvals. The turn that asks is over, and the decision starts the next one, as a
//! message from the same person. So nothing waits in memory, and a restart changes nothing.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use parlor_channel::{
    Button, Inbound, MessageId,
    markdown::{code, code_block},
    redact,
    text::shorten,
};
use serde::{Deserialize, Serialize};

use super::{
    ChannelManager, Incoming,
    job::Turn,
    outbox::{Reply, Ticket},
    people::Standing,
};
use crate::{
    language::{Language, say},
    model::ToolCall,
    store::{Cause, Pause, Record, TaskId, Work},
};

const LIFETIME: SignedDuration = SignedDuration::from_hours(24);
const MAX_FOR_ONE_PERSON: usize = 10;
const MAX_KEPT: usize = 1000;
const MAX_BUTTONS: usize = 5;
const MAX_LABEL_BYTES: usize = 60;

#[derive(Default, Serialize, Deserialize)]
struct Decisions(Vec<Decision>);

impl Record for Decisions {
    const KIND: &str = "decisions";
}

#[derive(Clone, Serialize, Deserialize)]
struct Decision {
    code: String,
    asked_at: Timestamp,
    /// Whose request it is, and where.
    envelope: Inbound,
    project: String,
    about: Pause,
    /// The same task may come again after a crash.
    made_by: Option<TaskId>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Approve,
    Deny,
    Choose,
}

pub fn expired(language: Language) -> String {
    say!(
        language,
        "That has expired, or has been answered already.",
        "这一项已过期，或已有人处理。"
    )
}

impl ChannelManager {
    /// Stores what is to be decided, and returns how to ask for it.
    pub(super) async fn put_question(
        &self,
        ticket: &Ticket,
        turn: &Turn,
        about: Pause,
    ) -> Result<Reply> {
        let Some((route, envelope)) = ticket.route.as_ref().zip(turn.envelope.clone()) else {
            return Ok(Reply::default());
        };
        let (channel, id) = (self.channels.named(&route.channel)?, ticket.key[..8].to_uppercase());
        let reply = question(channel.language, &id, &about);
        let needs_an_owner = matches!(about, Pause::Approval { .. }) && !turn.is_owners;
        let (who, project) =
            (code(envelope.sender.id.as_str()), turn.assignment.caller.project.name.clone());
        let heading =
            say!(channel.language, "For {who}, in {}:", "为 {who}，在项目 {} 中：", code(&project));

        let now = Timestamp::now();
        let decision =
            Decision { code: id.clone(), asked_at: now, envelope, project, about, made_by: None };
        let add = move |Decisions(open): &mut _| {
            open.retain(|earlier| now < earlier.asked_at + LIFETIME);
            let is_own =
                |earlier: &Decision| earlier.envelope.sender.id == decision.envelope.sender.id;
            let is_crowded =
                open.iter().filter(|earlier| is_own(earlier)).count() >= MAX_FOR_ONE_PERSON;
            let oldest = if is_crowded {
                open.iter().position(is_own)
            } else {
                (open.len() >= MAX_KEPT).then_some(0)
            };
            oldest.map(|position| open.remove(position));
            open.extend(
                open.iter().all(|earlier| earlier.code != decision.code).then_some(decision),
            );
        };
        self.store.update(&channel.name, add).await?;
        if needs_an_owner {
            let notices =
                self.owners_of(&channel).await?.into_iter().map(|(owner, route)| Work::Notice {
                    key: format!("{id} {owner}"),
                    route,
                    text: format!("{heading}\n{}", reply.text),
                    buttons: reply.buttons.clone(),
                });
            self.store.accept(notices.collect(), None).await?;
        }
        Ok(reply)
    }

    pub(super) async fn withdraw_own_decisions(&self, incoming: &Incoming) -> Result<bool> {
        let (person, chat) =
            (incoming.message.sender.id.clone(), incoming.message.origin.chat.clone());
        let is_own =
            move |request: &Inbound| request.sender.id == person && request.origin.chat == chat;
        self.withdraw_decisions(&incoming.channel.name, is_own).await
    }

    /// Returns whether any was open.
    pub(super) async fn withdraw_decisions(
        &self,
        channel: &str,
        test: impl Fn(&Inbound) -> bool + Send + 'static,
    ) -> Result<bool> {
        let is_meant =
            move |decision: &Decision| decision.made_by.is_none() && test(&decision.envelope);
        let Decisions(open) = self.store.get(channel).await?;
        if !open.iter().any(&is_meant) {
            return Ok(false);
        }
        self.store
            .update(channel, move |Decisions(open): &mut _| {
                open.retain(|decision| !is_meant(decision))
            })
            .await
            .and(Ok(true))
    }

    pub(super) async fn decide(
        &self,
        incoming: &Incoming,
        verdict: Verdict,
        argument: &str,
    ) -> Result<String> {
        let (channel, language, task) =
            (&incoming.channel.name, incoming.language(), incoming.ticket.task);
        let (id, number) = argument.split_once(' ').unwrap_or((argument, ""));
        let Decisions(open) = self.store.get(channel).await?;
        let is_open = |decision: &Decision| {
            decision.code.eq_ignore_ascii_case(id)
                && decision.made_by.is_none_or(|maker| maker == task)
                && incoming.at < decision.asked_at + LIFETIME
        };
        let Some(Decision { code: id, envelope, project, about, .. }) =
            open.into_iter().find(is_open)
        else {
            return Ok(expired(language));
        };
        let (text, cause, reply) = match (about, verdict) {
            (Pause::Approval { .. }, _) if incoming.standing != Standing::Owner => {
                return Ok(incoming.for_owners());
            }
            (Pause::Approval { arguments, .. }, Verdict::Approve) => (
                "[An owner approved the command.]".to_owned(),
                Cause::Approved {
                    call: ToolCall {
                        id: format!("approved_{id}"),
                        name: "terminal".into(),
                        arguments,
                        flaw: None,
                    },
                    project,
                },
                say!(language, "Approved.", "已批准。"),
            ),
            (Pause::Approval { .. }, Verdict::Deny) => (
                "[An owner denied the command.]".to_owned(),
                Cause::Decided,
                say!(language, "Denied.", "已拒绝。"),
            ),
            (Pause::Question { .. }, _) if envelope.sender.id != incoming.message.sender.id => {
                return Ok(say!(
                    language,
                    "That question is for someone else.",
                    "这个问题是问别人的。"
                ));
            }
            (Pause::Question { options, .. }, Verdict::Choose) => {
                let position =
                    number.trim().parse::<usize>().ok().and_then(|number| number.checked_sub(1));
                let Some(option) = position.and_then(|position| options.get(position)) else {
                    return Ok(expired(language));
                };
                (option.clone(), Cause::Decided, format!("✓ {}", code(option)))
            }
            _ => return Ok(expired(language)),
        };
        let message =
            Box::new(Inbound { id: MessageId::new(format!("decision {id}")), text, ..envelope });
        let close = move |Decisions(open): &mut _| {
            open.iter_mut()
                .filter(|decision| decision.code == id)
                .for_each(|decision| decision.made_by = Some(task))
        };
        self.store.update(channel, close).await?;
        self.store
            .accept(vec![Work::Message { channel: channel.clone(), message, cause }], None)
            .await?;
        Ok(reply)
    }
}

fn question(language: Language, id: &str, about: &Pause) -> Reply {
    let (text, buttons) = match about {
        Pause::Approval { command, .. } => (
            say!(
                language,
                "This command needs an owner's approval:\n{}\nSend `/approve {id}` or `/deny {id}`.",
                "这条命令需要所有者批准：\n{}\n请发送 `/approve {id}` 或 `/deny {id}`。",
                code_block("sh", command)
            ),
            vec![
                Button {
                    label: say!(language, "Approve", "批准"),
                    command: format!("/approve {id}"),
                },
                Button { label: say!(language, "Deny", "拒绝"), command: format!("/deny {id}") },
            ],
        ),
        Pause::Question { text, options } => {
            let numbered = || (1..).zip(options);
            let list: String =
                numbered().map(|(number, option)| format!("\n{number}. {option}")).collect();
            let button = |(number, option): (usize, &String)| Button {
                label: shorten(&redact(option.clone()), MAX_LABEL_BYTES).into_owned(),
                command: format!("/choose {id} {number}"),
            };
            (
                format!("{text}\n{list}").trim_end().to_owned(),
                numbered().map(button).take(MAX_BUTTONS).collect(),
            )
        }
    };
    Reply { buttons, ..text.into() }
}
