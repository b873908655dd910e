use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use reqwest::{Method, header::HeaderMap};

use crate::{
    Attachment, Button, Chat, Destination, Event, Fault, File, Health, Inbound, PreviewId, UserId,
};

/// One configured connection to a chat platform.
#[async_trait]
pub trait Channel: Send + Sync {
    fn capabilities(&self) -> Capabilities;

    /// Holds the polling loop or socket until it fails; [`supervise`](crate::supervise) then
    /// calls it again. A channel that only takes webhooks does its set-up and returns `Ok`.
    async fn run(&self, host: &Host) -> Result<(), Fault>;

    /// Verifies one request to the channel's webhook. Whatever it carries must be accepted by
    /// the inbox before this returns `Ok`, since the platform will not send it again.
    async fn receive(&self, _host: &Host, _callback: Callback) -> Result<Ack, Refusal> {
        Err(Refusal::NoWebhook)
    }

    /// Reads a destination as an operator writes it, or says what is wrong with it. For a direct
    /// chat, the id is the person's.
    fn address(&self, to: &str) -> Result<Chat, &'static str>;

    /// Whether this Markdown, once rendered, is within the platform's limit for one message.
    fn fits(&self, markdown: &str) -> bool;

    /// Renders and sends one message. The outbox retries, so this does not.
    async fn send(&self, to: &Destination, part: Part<'_>) -> Result<(), Fault>;

    /// The key is as [`Part::idempotency_key`].
    async fn send_file(&self, to: &Destination, file: &File, key: &str) -> Result<(), Fault>;

    async fn fetch(&self, attachment: &Attachment) -> Result<File, Fault>;

    /// Looks up what the platform's event left out of a message, and the pages that it links to.
    /// Best effort, and only for a message that the agent will read.
    async fn complete(&self, _message: &mut Inbound) -> Vec<Page> {
        Vec::new()
    }

    /// For a platform whose events carry no names.
    async fn name_of(&self, _person: &UserId) -> Option<String> {
        None
    }

    /// Sends a message that can be changed. This and the next three need [`Capabilities::live`].
    async fn open_preview(&self, _to: &Destination, _part: Part<'_>) -> Result<PreviewId, Fault> {
        Err(no_previews())
    }

    async fn update_preview(
        &self,
        _to: &Destination,
        _: &PreviewId,
        _: Part<'_>,
    ) -> Result<(), Fault> {
        Err(no_previews())
    }

    /// Makes the preview the first part of the answer.
    async fn finish_preview(
        &self,
        to: &Destination,
        shown: &PreviewId,
        part: Part<'_>,
    ) -> Result<(), Fault> {
        self.update_preview(to, shown, part).await
    }

    /// Removes the preview, or where that cannot be done, ends it with these words.
    async fn retract_preview(
        &self,
        _to: &Destination,
        _: &PreviewId,
        _last_words: &str,
    ) -> Result<(), Fault> {
        Ok(())
    }

    /// Shows the part's buttons apart from any text, where a preview cannot hold them. They stay
    /// in the chat, so this is only for a long task. Best effort.
    async fn show_buttons(&self, _to: &Destination, _part: Part<'_>) {}

    /// Shows for a few seconds that an answer is being written. Best effort.
    async fn typing(&self, _to: &Destination) {}

    /// No answer will come: clears any placeholder that intake left in the chat. Best effort.
    async fn dismiss(&self, _to: &Destination) {}
}

fn no_previews() -> Fault {
    Fault::Rejected("this platform shows no previews".into())
}

/// What the rest of the server needs to know about a platform.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// The platform's name, as told to the model.
    pub platform: &'static str,
    /// What its chats can show, as told to the model.
    pub shows: &'static str,
    /// Whether [`Channel::receive`] is served.
    pub webhook: bool,
    /// The pause between the parts of one answer.
    pub part_gap: Duration,
    pub live: Option<Live>,
}

/// The terms on which a message may grow.
#[derive(Clone, Copy, Debug)]
pub struct Live {
    /// The least time between two changes in one direct chat.
    pub every: Duration,
    /// From the request until the preview must have ended.
    pub lifetime: Duration,
    /// It is the platform's own placeholder for the answer. So it opens even with nothing to show,
    /// and becomes the answer even if that asks something.
    pub is_placeholder: bool,
}

/// A document of the platform's own.
pub struct Page {
    pub name: String,
    /// `None` if the sender may not read it, or it could not be had.
    pub text: Option<String>,
}

/// One message of an answer.
#[derive(Clone, Copy, Debug)]
pub struct Part<'a> {
    /// Text for which [`Channel::fits`] holds.
    pub markdown: &'a str,
    /// How many parts have gone to this destination before it.
    pub index: usize,
    /// At most 25 letters and digits: the same on every attempt, and unique to this part.
    pub idempotency_key: &'a str,
    /// Set when more parts follow: a line of under 200 bytes, to append if the platform will take
    /// nothing after this one.
    pub if_cut_short: Option<&'a str>,
    /// At most five. The text says what to type instead, so a platform may leave them out.
    pub buttons: &'a [Button],
}

impl<'a> Part<'a> {
    /// With none before or after it.
    pub fn single(markdown: &'a str, idempotency_key: &'a str, buttons: &'a [Button]) -> Self {
        Self { markdown, index: 0, idempotency_key, if_cut_short: None, buttons }
    }
}

/// The server, as one channel sees it.
#[derive(Clone)]
pub struct Host {
    pub inbox: Arc<dyn Inbox>,
    pub health: Arc<Health>,
}

/// The durable way in.
#[async_trait]
pub trait Inbox: Send + Sync {
    /// Stores the events and the cursor in one write. Repeats of a message are dropped.
    async fn accept(&self, events: Vec<Event>, cursor: Option<String>) -> Result<(), Fault>;

    /// The last cursor that was accepted, from this run of the server or an earlier one.
    async fn cursor(&self) -> Result<Option<String>, Fault>;
}

/// A request to a channel's webhook: complete, within the size limit, and not yet verified.
pub struct Callback {
    pub method: Method,
    /// Still percent-encoded.
    pub query: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Callback {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn parameter(&self, name: &str) -> Option<String> {
        url::form_urlencoded::parse(self.query.as_bytes())
            .find_map(|(key, value)| (key == name).then(|| value.into_owned()))
    }
}

/// The body of a 200 answer to a [`Callback`].
#[derive(Debug, PartialEq)]
pub enum Ack {
    Empty,
    Text(String),
    Json(serde_json::Value),
}

#[derive(Debug, PartialEq)]
pub enum Refusal {
    NoWebhook,
    /// Gives no reason, so that a caller learns nothing about which check failed.
    Unauthentic,
    /// Nothing was stored; the platform should send it again.
    TryLater(Fault),
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        Self::TryLater(fault)
    }
}
