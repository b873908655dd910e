//! Feishu and Lark, by event webhook.

mod api;
mod callback;
mod content;
mod event;
mod send;

use std::time::Duration;

use async_trait::async_trait;
use parlor_channel::{
    Ack, BadConfig, BaseUrl, Callback, Capabilities, Channel, ChannelConfig, Chat, ChatKind,
    Destination, Event, Fault, Host, Part, Refusal, Secret, Setup,
};
use serde::Deserialize;
use serde_json::json;

use crate::{
    api::Api,
    callback::{Verified, Verifier},
    event::{Reading, Received},
};

/// Feishu waits three seconds for the acknowledgement.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    app_id: String,
    app_secret: Secret,
    api_base: Option<BaseUrl>,
    #[serde(default)]
    mode: Mode,
    verification_token: Option<Secret>,
    encrypt_key: Option<Secret>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Mode {
    #[default]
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
        let Mode::Webhook = self.mode;
        let token =
            BadConfig::unless_set(self.verification_token, "verification_token", "webhook")?;
        let base = self.api_base.unwrap_or(BaseUrl::fixed(match setup.kind {
            "lark" => "https://open.larksuite.com",
            _ => "https://open.feishu.cn",
        }));
        Ok(Box::new(Feishu {
            api: Api::new(setup.http, base, self.app_id, self.app_secret),
            verifier: Verifier { token, encrypt_key: self.encrypt_key },
        }))
    }
}

struct Feishu {
    api: Api,
    verifier: Verifier,
}

impl Feishu {
    /// The message, if it is meant for us.
    async fn address_check(&self, received: Received) -> Result<Option<Event>, Fault> {
        let me = if received.has_mentions() { Some(self.api.own_open_id().await?) } else { None };
        let addressed = received.is_direct()
            || me.is_some_and(|me| received.mentions(me))
            || match received.quoted_id() {
                Some(quoted) => self.api.is_own_message(quoted).await?,
                None => false,
            };
        Ok(addressed.then(|| received.into_inbound(me).into()))
    }
}

#[async_trait]
impl Channel for Feishu {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            platform: "Feishu",
            shows: "Markdown",
            webhook: true,
            part_gap: Duration::from_millis(250),
        }
    }

    /// Proves the credentials once. API calls are metered, so an idle channel makes none.
    async fn run(&self, _: &Host) -> Result<(), Fault> {
        self.api.own_open_id().await.map(drop).map_err(Fault::worth_retrying)
    }

    async fn receive(&self, host: &Host, callback: Callback) -> Result<Ack, Refusal> {
        let payload = match self.verifier.verify(&callback).ok_or(Refusal::Unauthentic)? {
            Verified::Challenge(challenge) => {
                return Ok(Ack::Json(json!({"challenge": challenge})));
            }
            Verified::Event(payload) => payload,
        };
        let event = match event::read(&payload) {
            Some(Reading::Message(received)) => {
                tokio::time::timeout(LOOKUP_TIMEOUT, self.address_check(*received))
                    .await
                    .map_err(|_| Fault::Passing("Feishu's API is too slow".into()))??
            }
            Some(Reading::Press { by, data }) => Some(Event::Press { by, data }),
            None => None,
        };
        host.inbox.accept(Vec::from_iter(event), None).await?;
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
