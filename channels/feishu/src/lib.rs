//! Feishu and Lark, by long connection or by event webhook.

mod api;
mod callback;
mod content;
mod document;
mod event;
mod frame;
mod intake;
mod live;
mod lookup;
mod render;
mod send;
mod socket;

use std::time::Duration;

use async_trait::async_trait;
use parlor_channel::{
    Ack, Attachment, AttachmentKind, BadConfig, BaseUrl, Callback, Capabilities, Channel,
    ChannelConfig, Chat, ChatKind, Destination, Fault, File, Host, Inbound, Live, Page, Part,
    PreviewId, Refusal, Secret, Setup, UserId,
};
use serde::Deserialize;
use serde_json::json;

use crate::{
    api::Api,
    callback::{Verified, Verifier},
    live::{Card, Reactions},
    lookup::{Names, Threads},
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
            names: Names::default(),
            threads: Threads::default(),
            reactions: Reactions::default(),
        }))
    }
}

struct Feishu {
    api: Api,
    /// `None` on a long connection.
    verifier: Option<Verifier>,
    names: Names,
    threads: Threads,
    reactions: Reactions,
}

#[async_trait]
impl Channel for Feishu {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            platform: "Feishu",
            shows: "Markdown",
            webhook: self.verifier.is_some(),
            part_gap: Duration::from_millis(250),
            // A card stops streaming by itself after ten minutes.
            live: Some(Live {
                every: Duration::from_secs(1),
                lifetime: Duration::from_secs(540),
                is_placeholder: false,
            }),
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
        render::fits(markdown)
    }

    async fn send(&self, to: &Destination, part: Part<'_>) -> Result<(), Fault> {
        send::message(&self.api, to, part).await?;
        self.dismiss(to).await;
        Ok(())
    }

    async fn send_file(&self, to: &Destination, file: &File, key: &str) -> Result<(), Fault> {
        send::file(&self.api, to, file, key).await
    }

    async fn fetch(
        &self,
        Attachment { kind, key, access, .. }: &Attachment,
    ) -> Result<File, Fault> {
        let message = access.as_deref().unwrap_or_default();
        let kind = if *kind == AttachmentKind::Image { "image" } else { "file" };
        self.api.download(&format!("/im/v1/messages/{message}/resources/{key}?type={kind}")).await
    }

    async fn complete(&self, message: &mut Inbound) -> Vec<Page> {
        self.threads.quote_opener(message);
        if let Err(fault) = lookup::fill_in_quote(&self.api, &self.names, message).await {
            tracing::warn!(%fault, "could not look up a quoted message");
        }
        document::linked(&self.api, message).await
    }

    async fn name_of(&self, person: &UserId) -> Option<String> {
        self.names.of(&self.api, person.as_str()).await
    }

    async fn open_preview(&self, to: &Destination, part: Part<'_>) -> Result<PreviewId, Fault> {
        Card::open(&self.api, to, part).await
    }

    async fn update_preview(
        &self,
        _: &Destination,
        shown: &PreviewId,
        part: Part<'_>,
    ) -> Result<(), Fault> {
        Card::of(shown).write(&self.api, part.markdown).await
    }

    async fn finish_preview(
        &self,
        to: &Destination,
        shown: &PreviewId,
        part: Part<'_>,
    ) -> Result<(), Fault> {
        self.update_preview(to, shown, part).await?;
        self.dismiss(to).await;
        Card::of(shown).finish(&self.api).await
    }

    async fn retract_preview(
        &self,
        _: &Destination,
        shown: &PreviewId,
        last_words: &str,
    ) -> Result<(), Fault> {
        let card = Card::of(shown);
        // An admin may limit recalls.
        if card.recall(&self.api).await.is_err() {
            let _ = card.write(&self.api, last_words).await;
            card.finish(&self.api).await?;
        }
        Ok(())
    }

    async fn typing(&self, to: &Destination) {
        self.reactions.add(&self.api, to).await;
    }

    async fn dismiss(&self, to: &Destination) {
        self.reactions.remove(&self.api, to).await;
    }
}
