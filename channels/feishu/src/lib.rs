//! Feishu and Lark, by long connection or by event webhook.

mod api;
mod callback;
mod content;
mod event;
mod frame;
mod intake;
mod send;
mod socket;

use std::time::Duration;

use async_trait::async_trait;
use parlor_channel::{
    Ack, BadConfig, BaseUrl, Callback, Capabilities, Channel, ChannelConfig, Chat, ChatKind,
    Destination, Fault, Host, Part, Refusal, Secret, Setup,
};
use serde::Deserialize;
use serde_json::json;

use crate::{
    api::Api,
    callback::{Verified, Verifier},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    app_id: String,
    app_secret: Secret,
    api_base: Option<BaseUrl>,
    mode: Option<Mode>,
    verification_token: Option<Secret>,
    encrypt_key: Option<Secret>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Mode {
    Socket,
    Webhook,
}

impl ChannelConfig for Config {
    const ENVIRONMENT: &[(&str, &str)] = &[
        ("FEISHU_APP_ID", "app_id"),
        ("FEISHU_APP_SECRET", "app_secret"),
        ("FEISHU_API_BASE", "api_base"),
        ("FEISHU_VERIFICATION_TOKEN", "verification_token"),
        ("FEISHU_ENCRYPT_KEY", "encrypt_key"),
    ];

    fn build(self, setup: Setup) -> Result<Box<dyn Channel>, BadConfig> {
        let implied = if self.verification_token.is_some() { Mode::Webhook } else { Mode::Socket };
        let verifier = match self.mode.unwrap_or(implied) {
            Mode::Socket => None,
            Mode::Webhook => {
                let token = BadConfig::unless_set(
                    self.verification_token,
                    "verification_token",
                    "webhook",
                )?;
                Some(Verifier { token, encrypt_key: self.encrypt_key })
            }
        };
        let base = self.api_base.unwrap_or(BaseUrl::fixed(match setup.kind {
            "lark" => "https://open.larksuite.com",
            _ => "https://open.feishu.cn",
        }));
        Ok(Box::new(Feishu {
            api: Api::new(setup.http, base, self.app_id, self.app_secret),
            verifier,
        }))
    }
}

struct Feishu {
    api: Api,
    /// `None` on a long connection.
    verifier: Option<Verifier>,
}

#[async_trait]
impl Channel for Feishu {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            platform: "Feishu",
            shows: "Markdown",
            webhook: self.verifier.is_some(),
            part_gap: Duration::from_millis(250),
        }
    }

    /// For a webhook this proves the credentials, once: API calls are metered.
    async fn run(&self, host: &Host) -> Result<(), Fault> {
        self.api.own_open_id().await.map_err(Fault::worth_retrying)?;
        match self.verifier {
            Some(_) => Ok(()),
            None => socket::run(&self.api, host).await.map_err(Fault::worth_retrying),
        }
    }

    async fn receive(&self, host: &Host, callback: Callback) -> Result<Ack, Refusal> {
        let verifier = self.verifier.as_ref().ok_or(Refusal::NoWebhook)?;
        let payload = match verifier.verify(&callback).ok_or(Refusal::Unauthentic)? {
            Verified::Challenge(challenge) => {
                return Ok(Ack::Json(json!({"challenge": challenge})));
            }
            Verified::Event(payload) => payload,
        };
        intake::take(&self.api, host, &payload).await?;
        Ok(Ack::Json(json!({})))
    }

    fn address(&self, to: &str) -> Result<Chat, &'static str> {
        match to.trim_start_matches("user:").trim_start_matches("chat:") {
            id if id.starts_with("ou_") => Ok(Chat::new(ChatKind::Direct, id)),
            id if id.starts_with("oc_") => Ok(Chat::new(ChatKind::Group, id)),
            _ => Err("expected a chat id (oc_…) or a person's open id (ou_…)"),
        }
    }

    fn fits(&self, markdown: &str) -> bool {
        send::fits(markdown)
    }

    async fn send(&self, to: &Destination, part: Part<'_>) -> Result<(), Fault> {
        send::message(&self.api, to, part).await
    }
}
