//! Turns the Gateway's dispatches into events.

use parlor_channel::{ChatId, Event};
use serde::de::DeserializeOwned;
use serde_json::Value;
use serenity::model::id::UserId;

use crate::{directory::Directory, interaction, message::Message, rest::Rest};

#[derive(Default)]
pub struct Dispatched {
    pub event: Option<Event>,
    /// A path, and what to post to it once the event is stored.
    pub response: Option<(String, Value)>,
}

pub async fn read(
    name: &str,
    json: &str,
    me: UserId,
    directory: &mut Directory,
    rest: &Rest,
) -> Option<Dispatched> {
    match name {
        "MESSAGE_CREATE" => {
            let event = message(parse(name, json)?, me, directory, rest).await;
            return Some(Dispatched { event, response: None });
        }
        "INTERACTION_CREATE" => {
            let reading = interaction::read(json.as_bytes())?;
            let response = Some((reading.callback_path, reading.response));
            return Some(Dispatched { event: reading.event, response });
        }
        "GUILD_CREATE" => directory.learn_guild(parse(name, json)?, me),
        "THREAD_CREATE" => directory.learn_place(&parse(name, json)?),
        _ => tracing::debug!(name, "skipped a dispatch of a kind that is not handled"),
    }
    None
}

async fn message(
    message: Message,
    me: UserId,
    directory: &mut Directory,
    rest: &Rest,
) -> Option<Event> {
    let our_role = match message.guild_id {
        Some(guild) if !message.mention_roles.is_empty() => {
            directory.our_role(rest, guild, me).await
        }
        _ => None,
    };
    let mut inbound = message.for_us(me, our_role)?;
    if message.guild_id.is_some() {
        let parent = directory.parent(rest, message.channel_id, message.channel_type).await;
        inbound.within.splice(..0, parent.map(ChatId::new));
    }
    Some(inbound.into())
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
        read("GUILD_CREATE", &guild.to_string(), me, &mut directory, &rest).await;

        for case in vectors["messages"].as_array().unwrap() {
            let (name, frame, expect) = (&case["name"], &case["event"], &case["expect"]);
            let (kind, json) = (frame["t"].as_str().unwrap(), frame["d"].to_string());
            let event =
                read(kind, &json, me, &mut directory, &rest).await.unwrap_or_default().event;
            assert_eq!(event.is_some(), expect["addressed"], "{name}");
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
