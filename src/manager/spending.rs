//! Telling people what has been spent, and when a budget has run out.

use anyhow::Result;
use jiff::civil::Date;
use parlor_channel::{Destination, markdown::code};
use serde::{Deserialize, Serialize};

use super::{
    ChannelManager, Incoming,
    people::{People, Standing},
};
use crate::{
    gate::limits,
    store::{Account, Miss, Overrun, Record, Route, Scope, Totals, Work},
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
        account: &Account,
        cut_short: bool,
    ) -> Result<Option<String>> {
        let Overrun { scope, day, setting, limit } = overrun;
        let subject =
            account.key(*scope).unwrap_or_else(|| format!("a task of {}", account.person));
        let setting = code(&format!("budget.{setting} = {limit}"));
        let text = format!("A budget has run out for {}: {setting}.", code(&subject));
        let mut notices = Vec::new();
        for channel in self.channels.iter() {
            let People { owners: paired, .. } = self.store.get(&channel.name).await?;
            for owner in
                channel.policy.owners.iter().chain(paired.iter().map(|owner| owner.as_str()))
            {
                let person = super::place::key(&channel.name, owner);
                // Some platforms do not let the bot speak first.
                if let Ok(chat) = channel.adapter.address(&format!("user:{owner}"))
                    && person != account.person
                    && self.is_news(&person, &subject, *day).await?
                {
                    let route = Route {
                        channel: channel.name.clone(),
                        destination: Destination { chat, reply: None },
                    };
                    notices.push(Work::Notice {
                        key: format!("{day} {subject} {person}"),
                        route,
                        text: text.clone(),
                    });
                }
            }
        }
        self.store.accept(notices, None).await?;

        let whose = match scope {
            Scope::Turn => {
                return Ok(Some(format!(
                    "I stopped, because this task has used up its budget ({setting})."
                )));
            }
            Scope::Person => "Your",
            Scope::Chat => "This chat's",
            Scope::Project => "This project's",
            Scope::Server => "The server's",
        };
        if !self.is_news(&account.person, &subject, *day).await? && !cut_short {
            return Ok(None);
        }
        tracing::warn!("{text}");
        Ok(Some(format!(
            "{whose} budget for today ({setting}) has too little left for this. Until tomorrow, messages that it cannot cover get no answer. /usage has the figures, and /new makes messages cheaper."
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
        let mut rows = vec![(Scope::Person, "You")];
        rows.extend((!incoming.is_direct()).then_some((Scope::Chat, "This chat")));
        if incoming.standing == Standing::Owner {
            rows.extend([(Scope::Project, "This project"), (Scope::Server, "The server")]);
        }
        let keys: Vec<_> = rows.iter().filter_map(|(scope, _)| account.key(*scope)).collect();
        let totals = self.store.totals(self.engine.gate.today(), &keys).await?;

        let mut lines = vec!["Today:".to_owned()];
        for ((scope, name), totals) in rows.iter().zip(&totals) {
            let (_, limit) = limits(self.engine.gate.budget(), *scope);
            let Totals { calls, cost, unpriced_calls, prompt_tokens, cached_tokens, .. } = totals;
            let unpriced = if *unpriced_calls > 0 {
                &format!(" and {unpriced_calls} calls of unknown price")
            } else {
                ""
            };
            let hits = (100 * cached_tokens)
                .checked_div(*prompt_tokens)
                .map_or("unknown".into(), |rate| format!("{rate}%"));
            lines.push(format!(
                "- {name}: {calls} calls, {:.0} of {} tokens, ${:.4} of ${}{unpriced}. Cache hits: {hits}.",
                cost.tokens, limit.tokens, cost.dollars, limit.dollars,
            ));
        }
        let last_miss = totals.first().and_then(|own| own.last_miss);
        lines.extend(last_miss.map(|miss| format!("\nYour last cache miss: {}.", explain(miss))));
        Ok(lines.join("\n"))
    }
}

fn explain(miss: Miss) -> &'static str {
    match miss {
        Miss::Expired => "the cache had expired",
        Miss::Compacted => "the conversation was compacted",
        Miss::Pruned => "old tool output was pruned",
        Miss::ModelChanged => "the model changed",
        Miss::PromptChanged => "the rules, tools or project changed",
        Miss::Repaired => "something that the provider refused was taken out",
        Miss::NotKept => {
            "the provider had not kept the conversation, which may be too short for its cache"
        }
    }
}
