//! Sorts updates by kind.

use parlor_channel::{Event, Inbound, MessageId, Sender, UserId};
use serde::Deserialize;

use crate::message::{Me, Message, User};

/// The update's number, which is readable even when the rest is not.
pub fn id(update: &[u8]) -> Option<i32> {
    #[derive(Deserialize)]
    struct Numbered {
        update_id: i32,
    }
    serde_json::from_slice(update).ok().map(|Numbered { update_id }| update_id)
}

/// The id by which a press must be answered, or its button keeps spinning.
pub fn press_id(update: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Pressed {
        callback_query: Press,
    }
    serde_json::from_slice(update).ok().map(|Pressed { callback_query }| callback_query.id)
}

/// What the update means to us, if anything.
pub fn read(update: &[u8], me: &Me) -> Option<Event> {
    let update: Update = serde_json::from_slice(update)
        .inspect_err(|error| tracing::warn!(%error, "skipped an unreadable update"))
        .ok()?;
    match update {
        // Message ids start afresh for each bot, and a channel can be given a new token.
        Update { message: Some(message), update_id, .. } => {
            message.into_event(MessageId::new(format!("{}:{update_id}", me.id)), me)
        }
        Update {
            callback_query: Some(Press { from, data, message: Some(message), .. }),
            update_id,
            ..
        } => {
            let id = MessageId::new(format!("{}:{update_id}", me.id));
            let sender = Sender::person(UserId::new(from.id), from.first_name);
            Some(Event::Press(Inbound::new(id, message.origin(), sender, data).into()))
        }
        Update { update_id, .. } => {
            tracing::info!(update_id, "skipped an update of a kind that is not handled");
            None
        }
    }
}

#[derive(Deserialize)]
struct Update {
    update_id: i64,
    message: Option<Message>,
    callback_query: Option<Press>,
}

#[derive(Deserialize)]
struct Press {
    id: String,
    from: User,
    data: String,
    message: Option<Message>,
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn every_vector_has_its_expected_reading() {
        let vectors: Value = serde_json::from_str(include_str!("../vectors.json")).unwrap();
        let me = Me::deserialize(&vectors["bot"]).unwrap();
        for case in vectors["cases"].as_array().unwrap() {
            let (name, expect) = (&case["name"], &case["expect"]);
            let id = |key: &str| expect[key].to_string();
            match read(case["update"].to_string().as_bytes(), &me) {
                Some(Event::Message(message)) => {
                    assert_eq!(expect["addressed"], true, "{name}");
                    let words = expect["text"].as_str().unwrap();
                    let text = match expect["command"].as_str() {
                        Some(command) => format!("/{command} {words}"),
                        None => words.to_owned(),
                    };
                    assert_eq!(message.text, text.trim(), "{name}");
                    let chat = message.origin.chat;
                    assert_eq!(chat.id.as_str(), id("chat_id"), "{name}");
                    assert_eq!(chat.thread.map_or("null".into(), |t| t.to_string()), id("thread"));
                    assert_eq!(message.sender.id.as_str(), id("sender_id"), "{name}");
                    let reply_to = message.quote.and_then(|quote| quote.id);
                    assert_eq!(reply_to.unwrap_or("null".into()), id("reply_to"), "{name}");
                    let file = message.attachments.first().map(|file| &file.key);
                    assert_eq!(json!(file), expect["file_id"], "{name}");
                }
                Some(Event::ChatMoved { from, to }) => {
                    let moved = format!(r#"{{"from":{from},"to":{to}}}"#);
                    assert_eq!(moved, id("migrate"), "{name}");
                }
                Some(Event::Press(press)) => {
                    assert_eq!(
                        (press.sender.id.to_string(), json!(press.text)),
                        (id("sender_id"), expect["data"].clone())
                    );
                }
                Some(Event::Overheard(_)) | None => {
                    assert_eq!(expect["addressed"], false, "{name}");
                    assert!(expect["migrate"].is_null() && expect["data"].is_null(), "{name}");
                }
            }
        }
    }
}
