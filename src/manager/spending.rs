//! Telling people what has been spent, and when a budget has run out.

use anyhow::Result;
use jiff::civil::Date;
use parlor_channel::markdown::code;
use serde::{Deserialize, Serialize};

use super::{ChannelManager, Incoming, people::Standing};
use crate::{
    agent::Assignment,
    gate::limits,
    language::{Language, say},
    store::{Miss, Overrun, Record, Scope, Totals, Work},
    tools::Caller,
};

/// The last day on which someone was told of each kind of budget.
#[derive(Default, Serialize, Deserialize)]
struct Told(Vec<(String, Date)>);

impl Record for Told {
    const KIND: &str = "told-of-budget";
}

impl ChannelManager {
    /// Tells the owners, and returns what to tell the person. Each hears of a budget once a day,
    /// except that a person always hears why their task or command was cut short.
    pub(super) async fn report_overrun(
        &self,
        overrun: &Overrun,
        Assignment { caller: Caller { account, .. }, language, .. }: &Assignment,
        cut_short: bool,
    ) -> Result<Option<String>> {
        let Overrun { scope, day, setting, limit } = overrun;
        let subject =
            account.key(*scope).unwrap_or_else(|| format!("a task of {}", account.person));
        let setting = code(&format!("budget.{setting} = {limit}"));
        let text = |language| {
            say!(
                language,
                "A budget has run out for {}: {setting}.",
                "{} 的预算已用完：{setting}。",
                code(&subject)
            )
        };
        let mut notices = Vec::new();
        for channel in self.channels.iter() {
            for (owner, route) in self.owners_of(channel).await? {
                let person = super::place::key(&channel.name, &owner);
                if person != account.person && self.is_news(&person, &subject, *day).await? {
                    let key = format!("{day} {subject} {person}");
                    notices.push(Work::Notice {
                        key,
                        route,
                        text: text(channel.language),
                        buttons: Vec::new(),
                    });
                }
            }
        }
        self.store.accept(notices, None).await?;

        let whose = match scope {
            Scope::Turn => {
                return Ok(Some(say!(
                    language,
                    "I stopped, because this task has used up its budget ({setting}).",
                    "这个任务的预算已用完（{setting}），我停下了。"
                )));
            }
            Scope::Person => say!(language, "Your", "你"),
            Scope::Chat => say!(language, "This chat's", "本聊天"),
            Scope::Project => say!(language, "This project's", "本项目"),
            Scope::Server => say!(language, "The server's", "服务器"),
        };
        if !self.is_news(&account.person, &subject, *day).await? && !cut_short {
            return Ok(None);
        }
        tracing::warn!("{}", text(Language::English));
        Ok(Some(say!(
            language,
            "{whose} budget for today ({setting}) has too little left for this. Until tomorrow, messages that it cannot cover get no answer. /usage has the figures, and /new makes messages cheaper.",
            "{whose}今天的剩余预算（{setting}）不够处理这条消息。明天之前，超出预算的消息不会得到回复。/usage 可查看用量，/new 可降低每条消息的花费。"
        )))
    }

    async fn is_news(&self, person: &str, subject: &str, day: Date) -> Result<bool> {
        let entry = (subject.to_owned(), day);
        if self.store.get::<Told>(person).await?.0.contains(&entry) {
            return Ok(false);
        }
        let tell = move |Told(told): &mut Told| {
            told.retain(|(_, earlier)| *earlier == day);
            (!told.contains(&entry)).then(|| told.push(entry)).is_some()
        };
        self.store.update(person, tell).await
    }

    pub(super) async fn usage(&self, incoming: &Incoming) -> Result<String> {
        let account =
            incoming.account(&self.project(Some((&incoming.channel, &incoming.place)))?.name);
        let language = incoming.language();
        let mut rows = vec![(Scope::Person, say!(language, "You", "你"))];
        rows.extend(
            (!incoming.is_direct()).then(|| (Scope::Chat, say!(language, "This chat", "本聊天"))),
        );
        if incoming.standing == Standing::Owner {
            rows.push((Scope::Project, say!(language, "This project", "本项目")));
            rows.push((Scope::Server, say!(language, "The server", "服务器")));
        }
        let keys: Vec<_> = rows.iter().filter_map(|(scope, _)| account.key(*scope)).collect();
        let totals = self.store.totals(self.engine.gate.today(), &keys).await?;

        let mut lines = vec![say!(language, "Today:", "今天：")];
        for ((scope, name), totals) in rows.iter().zip(&totals) {
            let (_, limit) = limits(self.engine.gate.budget(), *scope);
            let Totals { calls, cost, unpriced_calls, prompt_tokens, cached_tokens, .. } = totals;
            let unpriced = match unpriced_calls {
                0 => String::new(),
                _ => say!(
                    language,
                    " and {unpriced_calls} calls of unknown price",
                    "，另有 {unpriced_calls} 次调用价格未知"
                ),
            };
            let hits = (100 * cached_tokens)
                .checked_div(*prompt_tokens)
                .map_or(say!(language, "unknown", "未知"), |rate| format!("{rate}%"));
            lines.push(say!(
                language,
                "- {name}: {calls} calls, {:.0} of {} tokens, ${:.4} of ${}{unpriced}. Cache hits: {hits}.",
                "- {name}：{calls} 次调用，{:.0} / {} 个 token，${:.4} / ${}{unpriced}。缓存命中率：{hits}。",
                cost.tokens, limit.tokens, cost.dollars, limit.dollars,
            ));
        }
        let last_miss = totals.first().and_then(|own| own.last_miss);
        lines.extend(last_miss.map(|miss| {
            say!(
                language,
                "\nYour last cache miss: {}.",
                "\n你上次未命中缓存的原因：{}。",
                explain(language, miss)
            )
        }));
        Ok(lines.join("\n"))
    }
}

fn explain(language: Language, miss: Miss) -> String {
    match miss {
        Miss::Expired => say!(language, "the cache had expired", "缓存已过期"),
        Miss::Compacted => say!(language, "the conversation was compacted", "对话被压缩"),
        Miss::Pruned => say!(language, "old tool output was pruned", "旧的工具输出被精简"),
        Miss::ModelChanged => say!(language, "the model changed", "换了模型"),
        Miss::PromptChanged => {
            say!(language, "the rules, tools or project changed", "规则、工具或项目有变")
        }
        Miss::Repaired => say!(
            language,
            "something that the provider refused was taken out",
            "去掉了服务商拒绝的内容"
        ),
        Miss::NotKept => say!(
            language,
            "the provider had not kept the conversation, which may be too short for its cache",
            "服务商没有缓存这段对话，可能是因为太短"
        ),
    }
}
