//! WeCom, as a self-built app (direct chats only) or as an intelligent robot (groups too).

mod answer;
mod app;
mod crypto;
mod robot;

use std::num::NonZeroUsize;

use parlor_channel::{BadConfig, BaseUrl, Channel, ChannelConfig, Id, Secret, Setup};
use serde::Deserialize;

use crate::{app::App, crypto::Crypto, robot::Robot};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    mode: Option<Mode>,
    token: Secret,
    encoding_aes_key: Secret,
    corp_id: Option<String>,
    agent_id: Option<Id>,
    secret: Option<Secret>,
    api_base: Option<BaseUrl>,
    markdown: Option<bool>,
    messages_per_minute: Option<NonZeroUsize>,
    bot_name: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Mode {
    App,
    Webhook,
}

impl ChannelConfig for Config {
    const ENVIRONMENT: &[(&str, &str)] = &[
        ("WECOM_TOKEN", "token"),
        ("WECOM_ENCODING_AES_KEY", "encoding_aes_key"),
        ("WECOM_CORP_ID", "corp_id"),
        ("WECOM_AGENT_ID", "agent_id"),
        ("WECOM_SECRET", "secret"),
        ("WECOM_API_BASE", "api_base"),
        ("WECOM_BOT_NAME", "bot_name"),
    ];

    fn build(self, setup: Setup) -> Result<Box<dyn Channel>, BadConfig> {
        let implied = if self.corp_id.is_some() { Mode::App } else { Mode::Webhook };
        Ok(match self.mode.unwrap_or(implied) {
            Mode::App => Box::new(App::new(self, setup.http)?),
            Mode::Webhook => {
                let crypto = Crypto::new(self.token, &self.encoding_aes_key, "")?;
                Box::new(Robot::new(crypto, self.bot_name, setup.http))
            }
        })
    }
}

/// `<@all>` and `<@userid>` may notify people, and have no escape but a zero-width space.
fn disarm_mentions(text: &str) -> String {
    text.replace("<@", "<\u{200b}@")
}

#[cfg(test)]
fn vectors() -> serde_json::Value {
    serde_json::from_str(include_str!("../vectors.json")).unwrap()
}
