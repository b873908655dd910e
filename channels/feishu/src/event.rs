//! Reads event payloads. Absent, null and empty fields mean the same.

use parlor_channel::{
    Chat, ChatKind, Destination, Inbound, MessageId, Quote, ReplyHandle, Sender, ThreadId, UserId,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::content::{Content, Mention};

pub enum Reading {
    Message(Box<Received>),
    Press(Box<Inbound>),
}

/// What is needed to answer a message.
#[derive(Default, Serialize, Deserialize)]
pub struct Handle {
    pub message_id: String,
    pub root_id: Option<String>,
    /// It forwards several messages.
    pub is_bundle: bool,
    /// The sender is of the app's own tenant.
    pub is_colleague: bool,
}

/// What the payload means to us, if anything.
pub fn read(payload: &Value) -> Option<Reading> {
    let event = &payload["event"];
    match payload["header"]["event_type"].as_str() {
        Some("im.message.receive_v1") => Received::deserialize(event)
            .inspect_err(|error| tracing::warn!(%error, "skipped an unreadable message"))
            .ok()
            .filter(|received| received.sender.sender_type == "user")
            .map(|received| {
                let tenant = &event["sender"]["tenant_key"];
                let is_colleague = tenant.is_string() && *tenant == payload["header"]["tenant_key"];
                Reading::Message(Box::new(Received { is_colleague, ..received }))
            }),
        Some("card.action.trigger") => press(payload).map(|press| Reading::Press(Box::new(press))),
        event_type => {
            tracing::info!(event_type, "skipped an event of a kind that is not handled");
            None
        }
    }
}

fn press(payload: &Value) -> Option<Inbound> {
    let event = &payload["event"];
    let (value, context) = (&event["action"]["value"], &event["context"]);
    // A card can be forwarded, and its word on the chat is then wrong.
    let here = Chat::new(ChatKind::Group, context["open_chat_id"].as_str()?);
    let chat =
        Chat::deserialize(&value["chat"]).ok().filter(|chat| chat.id == here.id).unwrap_or(here);
    let handle =
        Handle { message_id: context["open_message_id"].as_str()?.to_owned(), ..Handle::default() };
    Some(Inbound::new(
        MessageId::new(payload["header"]["event_id"].as_str()?),
        Destination { chat, reply: Some(ReplyHandle::new(handle)) },
        Sender::person(UserId::new(event["operator"]["open_id"].as_str()?), None),
        value["command"].as_str().map_or_else(|| value.to_string(), str::to_owned),
    ))
}

/// A person's message, which may or may not be meant for us.
#[derive(Deserialize)]
pub struct Received {
    sender: Author,
    message: Message,
    #[serde(skip)]
    is_colleague: bool,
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
            Content::read(&message.message_type, &message.content, self.all_mentions(), me)
                .of_message(&message.message_id);
        let is_bundle = message.message_type == "merge_forward";
        let kind = if self.is_direct() { ChatKind::Direct } else { ChatKind::Group };
        let thread = present(&message.thread_id).map(ThreadId::new);
        let origin = Destination {
            chat: Chat { thread, ..Chat::new(kind, &message.chat_id) },
            reply: Some(ReplyHandle::new(Handle {
                message_id: message.message_id.clone(),
                root_id: present(&message.root_id).map(str::to_owned),
                is_bundle,
                is_colleague: self.is_colleague,
            })),
        };
        let sender = Sender::person(UserId::new(&self.sender.sender_id.open_id), None);
        let quoted = self.quoted_id().map(str::to_owned);
        Inbound {
            quote: (is_bundle || quoted.is_some())
                .then(|| Quote { id: quoted, ..Quote::default() }),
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
                Reading::Press(press) => {
                    let value: Value = serde_json::from_str(&press.text).unwrap();
                    assert_eq!(
                        &json!({"operator_open_id": press.sender.id, "value": value}),
                        expect
                    );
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
