//! The robot in webhook mode.
//!
//! A message can be answered twice at most: once in a stream, which the platform polls for six
//! minutes, and once through its `response_url`, within an hour. The robot cannot speak first.

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use parlor_channel::{
    Ack, Attachment, Callback, Capabilities, Channel, Chat, Destination, Event, Fault, File, Host,
    Part, PreviewId, Refusal, ReplyHandle,
};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    message::{self, Reading},
    streams::{self, Streams},
};
use crate::{
    answer::Answer,
    crypto::Crypto,
    render::{buttons, disarm_mentions, with_typed_buttons},
};

const RESPONSE_URL_LIFETIME: Duration = Duration::from_secs(3600);

/// What is needed to answer a message.
#[derive(Serialize, Deserialize)]
struct Handle {
    /// The message's own id, so that a redelivery joins the same stream.
    stream_id: String,
    stream_ends_at: Timestamp,
    response_url: Option<String>,
}

fn handle_for(body: &Value) -> ReplyHandle {
    // A press opens no stream.
    let streams_for = if body["msgtype"] == "event" {
        Duration::ZERO
    } else {
        streams::LIFETIME - Duration::from_secs(30)
    };
    let handle = Handle {
        stream_id: body["msgid"].as_str().unwrap_or_default().to_owned(),
        stream_ends_at: Timestamp::now() + streams_for,
        response_url: body["response_url"].as_str().map(str::to_owned),
    };
    ReplyHandle::new(handle).expiring(RESPONSE_URL_LIFETIME)
}

pub struct WebhookRobot {
    crypto: Crypto,
    name: Option<String>,
    http: reqwest::Client,
    streams: Streams,
}

impl WebhookRobot {
    pub fn new(crypto: Crypto, name: Option<String>, http: reqwest::Client) -> Self {
        Self { crypto, name, http, streams: Streams::default() }
    }

    /// The stream as it stands, as the encrypted answer to a callback.
    fn stream_state(&self, callback: &Callback, id: &str) -> Result<Ack, Refusal> {
        let (content, finish) = self.streams.poll(id);
        let stream = json!({"id": id, "finish": finish, "content": content});
        let mut random = [0; 16];
        getrandom::fill(&mut random).map_err(|error| Fault::Passing(error.to_string()))?;
        let plain = match self.streams.take_card(id) {
            Some(card) => {
                json!({"msgtype": "stream_with_template_card", "stream": stream, "template_card": card})
            }
            None => json!({"msgtype": "stream", "stream": stream}),
        };
        let encrypted = self.crypto.encrypt(&plain.to_string(), random);
        let timestamp = Timestamp::now().as_second();
        let nonce = callback.parameter("nonce").unwrap_or_default();
        Ok(Ack::Json(json!({
            "msgsignature": self.crypto.sign(&timestamp.to_string(), &nonce, &encrypted),
            "encrypt": encrypted,
            "timestamp": timestamp,
            "nonce": nonce,
        })))
    }
}

#[async_trait]
impl Channel for WebhookRobot {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            platform: "WeCom",
            shows: "Markdown",
            webhook: true,
            part_gap: Duration::ZERO,
            live: Some(super::LIVE),
        }
    }

    async fn run(&self, _: &Host) -> Result<(), Fault> {
        Ok(())
    }

    async fn receive(&self, host: &Host, callback: Callback) -> Result<Ack, Refusal> {
        if callback.method == Method::GET {
            return self.crypto.echo(&callback);
        }
        let body: Value = serde_json::from_slice(&callback.body).unwrap_or_default();
        let plain = self.crypto.open(&callback, body["encrypt"].as_str())?;
        let body: Value = serde_json::from_str(&plain).unwrap_or_default();
        match message::read(&body, self.name.as_deref(), handle_for(&body)) {
            Some(Reading::Poll { stream_id }) => self.stream_state(&callback, &stream_id),
            Some(Reading::Event(Event::Message(message))) => {
                let stream_id = message.id.to_string();
                host.inbox.accept(vec![Event::Message(message)], None).await?;
                self.stream_state(&callback, &stream_id)
            }
            Some(Reading::Event(event)) => {
                host.inbox.accept(vec![event], None).await?;
                Ok(Ack::Empty)
            }
            None => Ok(Ack::Empty),
        }
    }

    fn address(&self, _: &str) -> Result<Chat, &'static str> {
        Err("a WeCom robot in webhook mode can only answer, not speak first")
    }

    fn fits(&self, markdown: &str) -> bool {
        super::fits(markdown)
    }

    async fn send(&self, to: &Destination, part: Part<'_>) -> Result<(), Fault> {
        let used_up = || Fault::Rejected("WeCom takes no more answers to this message".into());
        let Handle { stream_id, stream_ends_at, response_url } = to.handle().ok_or_else(used_up)?;
        let mut content = disarm_mentions(part.markdown);
        self.show_buttons(to, part).await;
        if part.index == 0
            && Timestamp::now() < stream_ends_at
            && self.streams.offer(&stream_id, &content).await
        {
            return Ok(());
        }
        let unused = part.index < 2 && !self.streams.has_responded(&stream_id);
        let response_url = response_url.filter(|_| unused).ok_or_else(used_up)?;
        content.extend(part.if_cut_short.map(|line| format!("\n\n{line}")));
        let body = json!({"msgtype": "markdown", "markdown": {"content": content}});
        Answer::to(self.http.post(response_url).json(&body)).await?.success()?;
        self.streams.note_response(&stream_id);
        Ok(())
    }

    async fn show_buttons(&self, to: &Destination, part: Part<'_>) {
        if let (Some(Handle { stream_id, .. }), Some(mut message)) = (to.handle(), buttons(part)) {
            self.streams.attach_card(&stream_id, message["template_card"].take());
        }
    }

    async fn send_file(&self, _: &Destination, _: &File, _: &str) -> Result<(), Fault> {
        Err(Fault::Rejected("a WeCom robot sends files only on a long connection".into()))
    }

    async fn fetch(&self, attachment: &Attachment) -> Result<File, Fault> {
        super::download(&self.http, &attachment.key, Some(self.crypto.key)).await
    }

    async fn open_preview(&self, to: &Destination, part: Part<'_>) -> Result<PreviewId, Fault> {
        let handle = to.handle().filter(|handle: &Handle| Timestamp::now() < handle.stream_ends_at);
        let shown =
            PreviewId::new(handle.ok_or(Fault::Rejected("the stream has ended".into()))?.stream_id);
        self.update_preview(to, &shown, part).await.and(Ok(shown))
    }

    async fn update_preview(
        &self,
        _: &Destination,
        shown: &PreviewId,
        part: Part<'_>,
    ) -> Result<(), Fault> {
        self.streams.draft(shown.as_str(), disarm_mentions(&with_typed_buttons(part)));
        Ok(())
    }

    async fn finish_preview(
        &self,
        to: &Destination,
        _: &PreviewId,
        part: Part<'_>,
    ) -> Result<(), Fault> {
        self.send(to, part).await
    }

    async fn retract_preview(
        &self,
        _: &Destination,
        shown: &PreviewId,
        last_words: &str,
    ) -> Result<(), Fault> {
        self.streams.finish(shown.as_str(), last_words, None);
        Ok(())
    }

    async fn dismiss(&self, to: &Destination) {
        if let Some(Handle { stream_id, .. }) = to.handle() {
            self.streams.close_if_open(&stream_id);
        }
    }
}
