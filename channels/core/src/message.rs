//! What adapters hand over. These types are stored, so a change to them is a format change.

use std::{fmt, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

macro_rules! opaque_ids {
    ($($(#[$doc:meta])* $name:ident),+ $(,)?) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub struct $name(String);

        impl $name {
            pub fn new(id: impl ToString) -> Self {
                Self(id.to_string())
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    )+};
}

opaque_ids! {
    ChatId,
    ThreadId,
    /// Stable for a person, and never a name that they can change.
    UserId,
    /// Unique within a channel, and the same each time the platform delivers the message.
    MessageId,
    /// A message of the bot's that is still growing. Only its adapter reads it.
    PreviewId,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// A person spoke to the bot. Edits and other bots' messages are not handed over.
    Message(Box<Inbound>),
    /// A person spoke in a group, and not to the bot.
    Overheard(Box<Inbound>),
    /// The platform gave a group a new id.
    ChatMoved { from: ChatId, to: ChatId },
    /// Someone pressed a [`Button`]. The text is its command.
    Press(Box<Inbound>),
}

impl Event {
    pub fn said(message: Inbound, to_the_bot: bool) -> Self {
        if to_the_bot { message.into() } else { Self::Overheard(Box::new(message)) }
    }
}

/// Pressing it is the same as typing its command, so it carries no rights.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Button {
    /// At most 80 bytes.
    pub label: String,
    /// At most 64 bytes.
    pub command: String,
}

impl From<Inbound> for Event {
    fn from(message: Inbound) -> Self {
        Self::Message(Box::new(message))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inbound {
    pub id: MessageId,
    pub origin: Destination,
    /// Larger places that hold the chat, such as a thread's channel. Admitting one admits it.
    pub within: Vec<ChatId>,
    pub sender: Sender,
    /// As typed, without the mentions of the bot. A command reads `/name arguments`.
    pub text: String,
    pub quote: Option<Quote>,
    pub attachments: Vec<Attachment>,
    /// The same for messages that were sent as one.
    pub album: Option<String>,
}

impl Inbound {
    /// A message of text alone.
    pub fn new(id: MessageId, origin: Destination, sender: Sender, text: String) -> Self {
        let (within, quote, attachments, album) = Default::default();
        Self { id, origin, within, sender, text, quote, attachments, album }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sender {
    pub id: UserId,
    pub name: Option<String>,
    /// The id stands for several people, so it carries no rights of its own.
    pub anonymous: bool,
}

impl Sender {
    pub fn person(id: UserId, name: Option<String>) -> Self {
        Self { id, name, anonymous: false }
    }
}

/// A message that the sender replied to or forwarded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Quote {
    /// The platform's id for it.
    pub id: Option<String>,
    pub author: Option<String>,
    pub text: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    pub kind: AttachmentKind,
    /// The platform's id or address for it.
    pub key: String,
    /// Whatever else the adapter needs to fetch it.
    pub access: Option<String>,
    pub name: Option<String>,
}

impl Attachment {
    pub fn new(kind: AttachmentKind, key: impl Into<String>, name: Option<String>) -> Self {
        Self { kind, key: key.into(), access: None, name }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AttachmentKind {
    Image,
    Audio,
    Video,
    File,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Chat {
    pub kind: ChatKind,
    pub id: ChatId,
    /// A topic or thread, which counts as a chat of its own.
    pub thread: Option<ThreadId>,
}

impl Chat {
    pub fn new(kind: ChatKind, id: impl ToString) -> Self {
        Self { kind, id: ChatId::new(id), thread: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChatKind {
    Direct,
    Group,
}

/// Where an answer goes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Destination {
    pub chat: Chat,
    /// Absent when the bot speaks first.
    pub reply: Option<ReplyHandle>,
}

impl Destination {
    /// The data of the reply handle, unless it has expired.
    pub fn handle<T: DeserializeOwned>(&self) -> Option<T> {
        let handle = self.reply.as_ref()?;
        let alive = handle.expires_at.is_none_or(|expiry| Timestamp::now() < expiry);
        alive.then(|| T::deserialize(&handle.data).ok())?
    }
}

/// What an adapter needs to answer one message. Only that adapter reads it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ReplyHandle {
    data: serde_json::Value,
    expires_at: Option<Timestamp>,
}

impl ReplyHandle {
    pub fn new(data: impl Serialize) -> Self {
        Self { data: serde_json::json!(data), expires_at: None }
    }

    pub fn expiring(self, lifetime: Duration) -> Self {
        Self { expires_at: Some(Timestamp::now() + lifetime), ..self }
    }
}

/// Some handles are credentials.
impl fmt::Debug for ReplyHandle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("ReplyHandle").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handle_is_readable_until_it_expires() {
        let lasting = |lifetime| Destination {
            chat: Chat::new(ChatKind::Direct, 1),
            reply: Some(ReplyHandle::new(7).expiring(lifetime)),
        };
        assert_eq!(lasting(Duration::from_secs(60)).handle(), Some(7));
        assert_eq!(lasting(Duration::ZERO).handle::<u8>(), None);
    }
}
