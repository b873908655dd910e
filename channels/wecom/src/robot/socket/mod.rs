//! The robot on a long connection, which needs no public address and can speak first.

mod connection;

use std::time::Duration;

use async_trait::async_trait;
use parlor_channel::{
    BadConfig, Capabilities, Channel, Chat, ChatKind, Destination, Fault, Host, Part,
};
use serde_json::json;

use self::connection::{Connection, Credentials};
use crate::{Config, disarm_mentions};

const OFFICIAL_URL: &str = "wss://openws.work.weixin.qq.com";
/// The callback's id has expired, is not valid on this connection, or its stream has ended.
const NO_LONGER_ANSWERABLE: [i64; 3] = [846_604, 846_605, 846_608];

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
}

#[async_trait]
impl Channel for SocketRobot {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            platform: "WeCom",
            shows: "Markdown",
            webhook: false,
            part_gap: Duration::from_millis(500),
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
        let content = disarm_mentions(part.markdown);
        if let Some(callback_id) = to.handle() {
            let stream = json!({"id": part.idempotency_key, "finish": true, "content": content});
            let body = json!({"msgtype": "stream", "stream": stream});
            let answer = self.0.request("aibot_respond_msg", callback_id, body).await?;
            if !NO_LONGER_ANSWERABLE.contains(&answer.errcode) {
                return answer.success().map(drop);
            }
        }
        let chat_type = if to.chat.kind == ChatKind::Direct { 1 } else { 2 };
        let body = json!({"chatid": to.chat.id, "chat_type": chat_type, "msgtype": "markdown", "markdown": {"content": content}});
        self.0.request("aibot_send_msg", self.0.fresh_id(), body).await?.success().map(drop)
    }
}
