//! Turns the Gateway's dispatches, and the history that it skipped, into events.

use parlor_channel::{ChatId, Event, Fault};
use serde::de::DeserializeOwned;
use serde_json::Value;
use serenity::model::id::{ChannelId, UserId};

use crate::{
    directory::Directory, interaction, known::KnownChannels, message::Message, rest::Rest,
};

#[derive(Default)]
pub struct Dispatched {
    pub events: Vec<Event>,
    /// A path, and what to post to it once the events are stored.
    pub response: Option<(String, Value)>,
}

pub struct Reader<'a> {
    pub me: UserId,
    pub rest: &'a Rest,
    pub directory: &'a mut Directory,
    pub known: &'a mut KnownChannels,
}

impl Reader<'_> {
    pub async fn dispatch(&mut self, name: &str, json: &str) -> Option<Dispatched> {
        match name {
            "MESSAGE_CREATE" => {
                return Some(Dispatched {
                    events: self.live(parse(name, json)?).await,
                    response: None,
                });
            }
            "INTERACTION_CREATE" => {
                let reading = interaction::read(json.as_bytes())?;
                let response = Some((reading.callback_path, reading.response));
                return Some(Dispatched { events: Vec::from_iter(reading.event), response });
            }
            "GUILD_CREATE" => self.directory.learn_guild(parse(name, json)?, self.me),
            "THREAD_CREATE" => self.directory.learn_place(&parse(name, json)?),
            "READY" | "RESUMED" => {}
            _ => tracing::debug!(name, "skipped a dispatch of a kind that is not handled"),
        }
        None
    }

    /// What was said to us in one page of the channel's unread history.
    pub async fn catch_up(&mut self, channel: ChannelId) -> Result<Vec<Event>, Fault> {
        let mut events = Vec::new();
        for message in self.known.read_on(self.rest, channel).await? {
            events.extend(self.message(&message).await);
        }
        Ok(events)
    }

    /// What was missed in the same channel comes first, if it can be had now.
    async fn live(&mut self, message: Message) -> Vec<Event> {
        let is_behind = self.known.behind().any(|channel| channel == message.channel_id);
        let mut events = if is_behind {
            self.catch_up(message.channel_id).await.unwrap_or_default()
        } else {
            Vec::new()
        };
        let event = self.message(&message).await;
        self.known.note(&message, matches!(event, Some(Event::Message(_))));
        events.extend(event);
        events
    }

    async fn message(&mut self, message: &Message) -> Option<Event> {
        let our_role = match message.guild_id {
            Some(guild) if !message.mention_roles.is_empty() => {
                self.directory.our_role(self.rest, guild, self.me).await
            }
            _ => None,
        };
        let mut event = message.read(self.me, our_role)?;
        if let Event::Message(inbound) | Event::Overheard(inbound) = &mut event
            && message.guild_id.is_some()
        {
            let parent =
                self.directory.parent(self.rest, message.channel_id, message.channel_type).await;
            inbound.within.splice(..0, parent.map(ChatId::new));
        }
        Some(event)
    }
}

fn parse<T: DeserializeOwned>(name: &str, json: &str) -> Option<T> {
    serde_json::from_str(json)
        .inspect_err(|error| tracing::warn!(name, %error, "skipped an unreadable dispatch"))
        .ok()
}

#[cfg(test)]
mod tests {
    use parlor_channel::{BaseUrl, Secret, http};
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn every_message_vector_has_its_expected_reading() {
        let vectors = crate::vectors();
        let me: UserId = vectors["bot"]["id"].as_str().unwrap().parse().unwrap();
        // The guild below answers every question, and an address with no scheme reaches nothing.
        let http = http::client(&http::Proxy::Direct).unwrap();
        let rest = Rest { http, base: BaseUrl::fixed(""), token: Secret::new("") };
        let (mut guild, mut directory) = (vectors["guild"].clone(), Directory::default());
        guild["threads"] =
            json!([{"id": guild["thread_id"], "type": 11, "parent_id": guild["channel_id"]}]);
        let mut reader = Reader {
            me,
            rest: &rest,
            directory: &mut directory,
            known: &mut KnownChannels::default(),
        };
        reader.dispatch("GUILD_CREATE", &guild.to_string()).await;

        for case in vectors["messages"].as_array().unwrap() {
            let (name, frame, expect) = (&case["name"], &case["event"], &case["expect"]);
            let (kind, json) = (frame["t"].as_str().unwrap(), frame["d"].to_string());
            let event = reader.dispatch(kind, &json).await.unwrap_or_default().events.pop();
            assert_eq!(matches!(event, Some(Event::Message(_))), expect["addressed"], "{name}");
            if let Some(Event::Message(message)) = event {
                let chat = &message.origin.chat.id;
                let in_thread = json!(message.within) == json!([guild["channel_id"], guild["id"]]);
                let reading = json!({
                    "addressed": true,
                    "text": message.text,
                    "channel_id": chat,
                    "thread": in_thread.then_some(chat),
                    "sender_id": message.sender.id,
                });
                assert_eq!(&reading, expect, "{name}");
            }
        }
    }
}
