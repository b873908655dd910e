//! The robot on a long connection, which needs no public address and can speak first.

mod connection;

use std::time::Duration;

use async_trait::async_trait;
use base64::{Engine, engine::general_purpose::STANDARD};
use md5::{Digest, Md5};
use parlor_channel::{
    Attachment, BadConfig, Capabilities, Channel, Chat, ChatKind, Destination, Fault, File, Host,
    Part, PreviewId,
};
use serde_json::{Value, json};

use self::connection::{Connection, Credentials};
use crate::{
    Config,
    crypto::Key,
    render::{buttons, disarm_mentions, with_typed_buttons},
};

const OFFICIAL_URL: &str = "wss://openws.work.weixin.qq.com";
/// The callback's id has expired, is not valid on this connection, or its stream has ended.
const NO_LONGER_ANSWERABLE: [i64; 3] = [846_604, 846_605, 846_608];
const CHUNK_BYTES: usize = 512 << 10;

pub struct SocketRobot(Connection);

impl SocketRobot {
    pub fn new(config: Config, http: reqwest::Client) -> Result<Self, BadConfig> {
        let url = config.socket_url.unwrap_or(OFFICIAL_URL.into());
        if !url.starts_with("ws://") && !url.starts_with("wss://") {
            return Err(BadConfig::new("socket_url", "must start with ws:// or wss://"));
        }
        let credentials = Credentials {
            bot_id: BadConfig::unless_set(config.bot_id, "bot_id", "socket")?,
            secret: BadConfig::unless_set(config.secret, "secret", "socket")?,
        };
        let ping_period =
            Duration::from_secs(config.ping_seconds.map_or(30, |seconds| seconds.get().into()));
        Ok(Self(Connection::new(http, url, credentials, config.bot_name, ping_period)))
    }

    /// Returns whether the message could still be answered so.
    async fn stream(
        &self,
        to: &Destination,
        id: &str,
        markdown: &str,
        finish: bool,
    ) -> Result<bool, Fault> {
        let Some(callback_id) = to.handle() else { return Ok(false) };
        let stream = json!({"id": id, "finish": finish, "content": disarm_mentions(markdown)});
        let body = json!({"msgtype": "stream", "stream": stream});
        match self.0.request("aibot_respond_msg", callback_id, body).await? {
            answer if NO_LONGER_ANSWERABLE.contains(&answer.errcode) => Ok(false),
            answer => answer.success().and(Ok(true)),
        }
    }

    async fn post(&self, to: &Destination, mut body: Value) -> Result<(), Fault> {
        let chat_type = if to.chat.kind == ChatKind::Direct { 1 } else { 2 };
        (body["chatid"], body["chat_type"]) = (json!(to.chat.id), json!(chat_type));
        self.call("aibot_send_msg", body).await.map(drop)
    }

    async fn call(&self, command: &str, body: Value) -> Result<Value, Fault> {
        Ok(*self.0.request(command, self.0.fresh_id(), body).await?.success()?.body)
    }
}

#[async_trait]
impl Channel for SocketRobot {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            platform: "WeCom",
            shows: "Markdown",
            webhook: false,
            part_gap: Duration::from_millis(500),
            live: Some(super::LIVE),
        }
    }

    async fn run(&self, host: &Host) -> Result<(), Fault> {
        self.0.run(host).await
    }

    fn address(&self, to: &str) -> Result<Chat, &'static str> {
        match to.split_once(':') {
            Some(("user", id)) => Ok(Chat::new(ChatKind::Direct, id)),
            Some(("group", id)) => Ok(Chat::new(ChatKind::Group, id)),
            _ => Err("expected user:<id> or group:<id>"),
        }
    }

    fn fits(&self, markdown: &str) -> bool {
        super::fits(markdown)
    }

    async fn send(&self, to: &Destination, part: Part<'_>) -> Result<(), Fault> {
        if !self.stream(to, part.idempotency_key, part.markdown, true).await? {
            let content = disarm_mentions(part.markdown);
            self.post(to, json!({"msgtype": "markdown", "markdown": {"content": content}})).await?;
        }
        self.show_buttons(to, part).await;
        Ok(())
    }

    async fn show_buttons(&self, to: &Destination, part: Part<'_>) {
        if let Some(card) = buttons(part)
            && let Err(fault) = self.post(to, card).await
        {
            tracing::warn!(%fault, "could not show buttons");
        }
    }

    async fn send_file(&self, to: &Destination, file: &File, _: &str) -> Result<(), Fault> {
        let kind = if file.is_picture() { "image" } else { "file" };
        let chunks = file.bytes.chunks(CHUNK_BYTES);
        let outline = json!({
            "type": kind,
            "filename": file.name,
            "total_size": file.bytes.len(),
            "total_chunks": chunks.len(),
            "md5": hex::encode(Md5::digest(&file.bytes)),
        });
        let id = self.call("aibot_upload_media_init", outline).await?["upload_id"].take();
        for (index, chunk) in chunks.enumerate() {
            let chunk = json!({"upload_id": id, "chunk_index": index, "base64_data": STANDARD.encode(chunk)});
            self.call("aibot_upload_media_chunk", chunk).await?;
        }
        let uploaded = self.call("aibot_upload_media_finish", json!({"upload_id": id})).await?;
        self.post(to, json!({"msgtype": kind, kind: {"media_id": uploaded["media_id"]}})).await
    }

    async fn fetch(&self, Attachment { key, access, .. }: &Attachment) -> Result<File, Fault> {
        super::download(&self.0.http, key, access.as_deref().and_then(Key::from_base64)).await
    }

    async fn open_preview(&self, to: &Destination, part: Part<'_>) -> Result<PreviewId, Fault> {
        let shown = PreviewId::new(part.idempotency_key);
        self.update_preview(to, &shown, part).await.and(Ok(shown))
    }

    async fn update_preview(
        &self,
        to: &Destination,
        shown: &PreviewId,
        part: Part<'_>,
    ) -> Result<(), Fault> {
        still_open(self.stream(to, shown.as_str(), &with_typed_buttons(part), false).await?)
    }

    async fn finish_preview(
        &self,
        to: &Destination,
        shown: &PreviewId,
        part: Part<'_>,
    ) -> Result<(), Fault> {
        self.retract_preview(to, shown, part.markdown).await?;
        self.show_buttons(to, part).await;
        Ok(())
    }

    async fn retract_preview(
        &self,
        to: &Destination,
        shown: &PreviewId,
        last_words: &str,
    ) -> Result<(), Fault> {
        still_open(self.stream(to, shown.as_str(), last_words, true).await?)
    }
}

fn still_open(was_taken: bool) -> Result<(), Fault> {
    was_taken.then_some(()).ok_or_else(|| Fault::Rejected("the stream has ended".into()))
}
