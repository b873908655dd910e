//! A session's conversations: `/new` and the resets start one, and `/bind` goes back to an earlier one.
//! They all belong to that session, so none can cross into another chat or reach another person.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use parlor_channel::{markdown::code, text::shorten};
use serde::{Deserialize, Serialize};

use super::{ChannelManager, Incoming};
use crate::{
    config::Resets,
    language::{Language, say},
    store::{Record, TaskId},
};

const MAX_EARLIER: usize = 20;
const MAX_TITLE_BYTES: usize = 80;

/// Each is known by the task that started it.
#[derive(Default, Serialize, Deserialize)]
struct Conversations {
    latest: TaskId,
    /// With their opening words, the most recent first.
    earlier: Vec<(TaskId, String)>,
    bound: Option<TaskId>,
}

impl Record for Conversations {
    const KIND: &str = "conversations";
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Switch {
    New,
    /// By its number in the list.
    Bind(usize),
    Unbind,
}

fn transcript(session: &str, conversation: TaskId) -> String {
    format!("{session}#{}", conversation.0)
}

impl ChannelManager {
    /// Call these from the session's running job.
    pub(super) async fn current_transcript(&self, session: &str) -> Result<String> {
        let Conversations { latest, bound, .. } = self.store.get(session).await?;
        Ok(transcript(session, bound.unwrap_or(latest)))
    }

    pub(super) async fn is_reset_due(
        &self,
        session: &str,
        resets: Resets,
        at: Timestamp,
    ) -> Result<bool> {
        if resets.idle.is_none() && resets.daily_hour.is_none() {
            return Ok(false);
        }
        let Conversations { latest, bound: None, .. } = self.store.get(session).await? else {
            return Ok(false);
        };
        let (_, history) = self.store.claim(&transcript(session, latest)).await?;
        let last = history.turns.last();
        Ok(last.is_some_and(|last| is_due(resets, last.request.at, at, TimeZone::system())))
    }

    pub(super) async fn switch(
        &self,
        session: &str,
        switch: Switch,
        task: TaskId,
        language: Language,
    ) -> Result<String> {
        Ok(match switch {
            Switch::New => {
                self.start_afresh(session, task).await?;
                say!(language, "Started a new conversation.", "已开始新对话。")
            }
            Switch::Unbind => {
                self.store.update(session, |all: &mut Conversations| all.bound = None).await?;
                say!(language, "Back in the latest conversation.", "已回到最新的对话。")
            }
            Switch::Bind(number) => {
                let bind = move |all: &mut Conversations| {
                    let (conversation, title) = all.earlier.get(number.checked_sub(1)?)?;
                    all.bound = Some(*conversation);
                    Some(code(title))
                };
                match self.store.update(session, bind).await? {
                    Some(title) => say!(
                        language,
                        "Going on with {title}. /unbind returns.",
                        "继续对话 {title}。发送 /unbind 返回。"
                    ),
                    None => say!(
                        language,
                        "Send `/bind` with a number from /list.",
                        "请发送 `/bind` 加上 /list 中的编号。"
                    ),
                }
            }
        })
    }

    pub(super) async fn start_afresh(&self, session: &str, task: TaskId) -> Result<()> {
        let Conversations { latest, .. } = self.store.get(session).await?;
        // This is also the way out of a transcript that cannot be opened.
        let claimed = self.store.claim(&transcript(session, latest)).await;
        let history = claimed.map(|(_, history)| history).unwrap_or_default();
        let title = history.turns.first().map(|turn| {
            let date = turn.request.at.to_zoned_datetime(TimeZone::system()).date();
            shorten(&format!("{date} {}", turn.request.text), MAX_TITLE_BYTES).into_owned()
        });
        let start = move |all: &mut Conversations| {
            all.earlier.splice(
                ..0,
                title.or(history.summary.map(|_| "…".into())).map(|title| (latest, title)),
            );
            all.earlier.truncate(MAX_EARLIER);
            (all.latest, all.bound) = (task, None);
        };
        self.store.update(session, start).await
    }

    pub(super) async fn list_conversations(&self, incoming: &Incoming) -> Result<String> {
        let Conversations { earlier, bound, .. } = self.store.get(&incoming.session()).await?;
        let line = |(number, (conversation, title)): (usize, &(TaskId, String))| {
            format!(
                "\n{number}. {}{}",
                code(title),
                if bound == Some(*conversation) { " ←" } else { "" }
            )
        };
        let list: String = (1..).zip(&earlier).map(line).collect();
        Ok(match earlier.is_empty() {
            true => say!(
                incoming.language(),
                "You have no earlier conversation here.",
                "你在这里没有更早的对话。"
            ),
            false => say!(
                incoming.language(),
                "`/bind NUMBER` goes on with one of these:\n{list}",
                "发送 `/bind 编号` 可继续其中一个对话：\n{list}"
            ),
        })
    }
}

fn is_due(resets: Resets, last: Timestamp, now: Timestamp, zone: TimeZone) -> bool {
    let day_of = |at: Timestamp, hour: u8| {
        (at - SignedDuration::from_hours(hour.into())).to_zoned_datetime(zone.clone()).date()
    };
    resets.idle.is_some_and(|idle| now > last + idle)
        || resets.daily_hour.is_some_and(|hour| day_of(now, hour) > day_of(last, hour))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_daily_reset_is_due_once_its_hour_lies_between_two_messages() {
        let at = |hour| Timestamp::UNIX_EPOCH + SignedDuration::from_hours(hour);
        let resets = Resets { idle: None, daily_hour: Some(4) };
        let due = [(23, 27), (27, 28), (28, 51), (28, 52)]
            .map(|(last, now)| is_due(resets, at(last), at(now), TimeZone::UTC));
        assert_eq!(due, [false, true, false, true]);
    }
}
