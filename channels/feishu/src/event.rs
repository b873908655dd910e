//! Reads event payloads. Absent, null and empty fields mean the same.

use parlor_channel::{
    Chat, ChatKind, Destination, Inbound, MessageId, Quote, ReplyHandle, Sender, ThreadId, UserId,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::content::{Content, Mention};

pub enum Reading {
    Message(Box<Received>),
    Press { by: UserId, data: String },
}

/// What is needed to answer a message.
#[derive(Serialize, Deserialize)]
pub struct Handle {
    pub message_id: String,
    pub root_id: Option<String>,
}

/// What the payload means to us, if anything.
pub fn read(payload: &Value) -> Option<Reading> {
    let event = &payload["event"];
    match payload["header"]["event_type"].as_str() {
        Some("im.message.receive_v1") => Received::deserialize(event)
            .inspect_err(|error| tracing::warn!(%error, "skipped an unreadable message"))
            .ok()
            .filter(|received| received.sender.sender_type == "user")
            .map(|received| Reading::Message(Box::new(received))),
        Some("card.action.trigger") => Some(Reading::Press {
            by: UserId::new(event["operator"]["open_id"].as_str()?),
            data: event["action"]["value"].to_string(),
        }),
        event_type => {
            tracing::info!(event_type, "skipped an event of a kind that is not handled");
            None
        }
    }
}

/// A person's message, which may or may not be meant for us.
#[derive(Deserialize)]
pub struct Received {
    sender: Author,
    message: Message,
}

#[derive(Deserialize)]
struct Author {
    sender_id: Ids,
    sender_type: String,
}

#[derive(Deserialize)]
struct Ids {
    open_id: String,
}

#[derive(Deserialize)]
struct Message {
    message_id: String,
    chat_id: String,
    chat_type: String,
    message_type: String,
    content: String,
    root_id: Option<String>,
    parent_id: Option<String>,
    thread_id: Option<String>,
    mentions: Option<Vec<Mention>>,
}

fn present(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|value| !value.is_empty())
}

impl Received {
    pub fn is_direct(&self) -> bool {
        self.message.chat_type == "p2p"
    }

    pub fn has_mentions(&self) -> bool {
        !self.all_mentions().is_empty()
    }

    pub fn mentions(&self, open_id: &str) -> bool {
        self.all_mentions().iter().any(|mention| mention.is_of(Some(open_id)))
    }

    /// In a thread, `parent_id` names the thread's first message and is no quotation.
    pub fn quoted_id(&self) -> Option<&str> {
        present(&self.message.parent_id).filter(|_| present(&self.message.thread_id).is_none())
    }

    pub fn into_inbound(self, me: Option<&str>) -> Inbound {
        let message = &self.message;
        let Content { text, attachments } =
            Content::read(&message.message_type, &message.content, self.all_mentions(), me);
        let kind = if self.is_direct() { ChatKind::Direct } else { ChatKind::Group };
        let thread = present(&message.thread_id).map(ThreadId::new);
        let origin = Destination {
            chat: Chat { thread, ..Chat::new(kind, &message.chat_id) },
            reply: Some(ReplyHandle::new(Handle {
                message_id: message.message_id.clone(),
                root_id: present(&message.root_id).map(str::to_owned),
            })),
        };
        let sender = Sender::person(UserId::new(&self.sender.sender_id.open_id), None);
        Inbound {
            quote: self.quoted_id().map(|id| Quote { id: Some(id.to_owned()), text: None }),
            attachments,
            // A redelivery may come under a new event id, but keeps its message id.
            ..Inbound::new(MessageId::new(&message.message_id), origin, sender, text)
        }
    }

    fn all_mentions(&self) -> &[Mention] {
        self.message.mentions.as_deref().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use parlor_channel::AttachmentKind;
    use serde_json::json;

    use super::*;

    #[test]
    fn every_event_vector_has_its_expected_reading() {
        let vectors: Value = serde_json::from_str(include_str!("../vectors.json")).unwrap();
        let me = vectors["config"]["bot_open_id"].as_str().unwrap();
        for case in vectors["events"].as_array().unwrap() {
            let (name, expect) = (&case["name"], &case["expect"]);
            let received = match read(&case["payload"]).unwrap() {
                Reading::Message(received) => received,
                Reading::Press { by, data } => {
                    let value: Value = serde_json::from_str(&data).unwrap();
                    assert_eq!(&json!({"operator_open_id": by, "value": value}), expect);
                    continue;
                }
            };
            assert_eq!(received.mentions(me), expect["mentions_bot"], "{name}");
            let message = received.into_inbound(Some(me));
            let chat = &message.origin.chat;
            assert_eq!(json!(message.id), expect["message_id"], "{name}");
            assert_eq!(json!(chat.id), expect["chat_id"], "{name}");
            assert_eq!(json!(chat.thread), expect["thread_id"], "{name}");
            assert_eq!(chat.kind == ChatKind::Group, expect["is_group"], "{name}");
            assert_eq!(json!(message.sender.id), expect["sender_open_id"], "{name}");
            assert_eq!(
                json!(message.origin.handle::<Handle>().unwrap().root_id),
                expect["root_id"]
            );
            let quoted = if chat.thread.is_some() { &Value::Null } else { &expect["parent_id"] };
            assert_eq!(&json!(message.quote.and_then(|quote| quote.id)), quoted, "{name}");

            assert_eq!(message.text.contains("@all"), expect["mentions_all"], "{name}");
            assert!(!message.text.contains("@_"), "{name}: {}", message.text);
            let mut rest = message.text.as_str();
            for piece in expect["text_contains_in_order"].as_array().unwrap() {
                rest = rest.split_once(piece.as_str().unwrap()).expect(&message.text).1;
            }
            let resources = message.attachments.iter().map(|attachment| {
                let image = attachment.kind == AttachmentKind::Image;
                json!({"type": if image { "image" } else { "file" }, "key": attachment.key})
            });
            assert_eq!(Value::from_iter(resources), expect["resources"], "{name}");
        }
    }
}
