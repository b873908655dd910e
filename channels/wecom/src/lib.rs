//! WeCom, as a self-built app (direct chats only) or as an intelligent robot (groups too).

mod answer;
mod app;
mod crypto;
mod render;
mod robot;

use std::num::{NonZeroU16, NonZeroUsize};

use parlor_channel::{BadConfig, BaseUrl, Channel, ChannelConfig, Id, Secret, Setup};
use serde::Deserialize;

use crate::{
    app::App,
    crypto::Crypto,
    robot::{SocketRobot, WebhookRobot},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    mode: Option<Mode>,
    token: Option<Secret>,
    encoding_aes_key: Option<Secret>,
    corp_id: Option<String>,
    agent_id: Option<Id>,
    secret: Option<Secret>,
    api_base: Option<BaseUrl>,
    markdown: Option<bool>,
    messages_per_minute: Option<NonZeroUsize>,
    bot_name: Option<String>,
    bot_id: Option<String>,
    socket_url: Option<String>,
    ping_seconds: Option<NonZeroU16>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Mode {
    App,
    Webhook,
    Socket,
}

impl ChannelConfig for Config {
    const ENVIRONMENT: &[(&str, &str)] = &[
        ("WECOM_BOT_ID", "bot_id"),
        ("WECOM_TOKEN", "token"),
        ("WECOM_ENCODING_AES_KEY", "encoding_aes_key"),
        ("WECOM_CORP_ID", "corp_id"),
        ("WECOM_AGENT_ID", "agent_id"),
        ("WECOM_SECRET", "secret"),
        ("WECOM_API_BASE", "api_base"),
        ("WECOM_BOT_NAME", "bot_name"),
        ("WECOM_SOCKET_URL", "socket_url"),
    ];

    fn build(self, setup: Setup) -> Result<Box<dyn Channel>, BadConfig> {
        let implied = match (&self.bot_id, &self.corp_id) {
            (Some(_), _) => Mode::Socket,
            (None, Some(_)) => Mode::App,
            (None, None) => Mode::Webhook,
        };
        Ok(match self.mode.unwrap_or(implied) {
            Mode::App => Box::new(App::new(self, setup.http)?),
            Mode::Webhook => {
                Box::new(WebhookRobot::new(self.crypto("webhook", "")?, self.bot_name, setup.http))
            }
            Mode::Socket => Box::new(SocketRobot::new(self, setup.http)?),
        })
    }
}

impl Config {
    fn crypto(&self, mode: &str, receive_id: &str) -> Result<Crypto, BadConfig> {
        let token = BadConfig::unless_set(self.token.clone(), "token", mode)?;
        let key = BadConfig::unless_set(self.encoding_aes_key.as_ref(), "encoding_aes_key", mode)?;
        Crypto::new(token, key, receive_id)
    }
}

#[cfg(test)]
fn vectors() -> serde_json::Value {
    serde_json::from_str(include_str!("../vectors.json")).unwrap()
}
