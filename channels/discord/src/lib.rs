//! Discord: the Gateway for mentions and direct messages, and slash commands by either the
//! Gateway or the signed interactions webhook.

mod commands;
mod directory;
mod dispatch;
mod gateway;
mod interaction;
mod known;
mod message;
mod rest;
mod send;

use std::{sync::Once, time::Duration};

use async_trait::async_trait;
use parlor_channel::{
    Ack, Attachment, BadConfig, BaseUrl, Callback, Capabilities, Channel, ChannelConfig, Chat,
    ChatKind, CommandInfo, Destination, Fault, File, Host, Live, Part, PreviewId, Refusal, Secret,
    Setup, http,
};
use serde::Deserialize;

use crate::{gateway::Gateway, interaction::PublicKey, rest::Rest};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    token: Secret,
    public_key: Option<String>,
    api_base: Option<BaseUrl>,
}

impl ChannelConfig for Config {
    const ENVIRONMENT: &[(&str, &str)] = &[
        ("DISCORD_BOT_TOKEN", "token"),
        ("DISCORD_PUBLIC_KEY", "public_key"),
        ("DISCORD_API_BASE", "api_base"),
    ];

    fn build(self, setup: Setup) -> Result<Box<dyn Channel>, BadConfig> {
        let base = self.api_base.unwrap_or(BaseUrl::fixed("https://discord.com"));
        let rest = Rest { http: setup.http, base, token: self.token };
        Ok(Box::new(Discord {
            public_key: self.public_key.as_deref().map(PublicKey::from_hex).transpose()?,
            gateway: Gateway::new(rest.clone()).into(),
            rest,
            commands: setup.commands,
            commands_published: Once::new(),
        }))
    }
}

struct Discord {
    rest: Rest,
    public_key: Option<PublicKey>,
    gateway: tokio::sync::Mutex<Gateway>,
    commands: &'static [CommandInfo],
    commands_published: Once,
}

#[async_trait]
impl Channel for Discord {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            platform: "Discord",
            shows: "Markdown, narrow tables",
            webhook: self.public_key.is_some(),
            part_gap: Duration::from_secs(1),
            // A slash command's answer can be changed for fifteen minutes.
            live: Some(Live {
                every: Duration::from_millis(1200),
                lifetime: Duration::from_secs(780),
                is_placeholder: false,
            }),
        }
    }

    async fn run(&self, host: &Host) -> Result<(), Fault> {
        self.commands_published.call_once(|| {
            tokio::spawn(commands::publish(self.rest.clone(), self.commands));
        });
        self.gateway.lock().await.run(host).await
    }

    async fn receive(&self, host: &Host, callback: Callback) -> Result<Ack, Refusal> {
        self.public_key.as_ref().ok_or(Refusal::NoWebhook)?.verify(&callback)?;
        let Some(reading) = interaction::read(&callback.body) else { return Ok(Ack::Empty) };
        host.inbox.accept(Vec::from_iter(reading.event), None).await?;
        Ok(Ack::Json(reading.response))
    }

    fn address(&self, to: &str) -> Result<Chat, &'static str> {
        let (kind, id) = match to.strip_prefix("user:") {
            Some(id) => (ChatKind::Direct, id),
            None => (ChatKind::Group, to.trim_start_matches("channel:")),
        };
        let id: u64 = id.parse().map_err(|_| "expected channel:<id> or user:<id>")?;
        Ok(Chat::new(kind, id))
    }

    fn fits(&self, markdown: &str) -> bool {
        send::fits(markdown)
    }

    async fn send(&self, to: &Destination, part: Part<'_>) -> Result<(), Fault> {
        send::message(&self.rest, to, part).await.map(drop)
    }

    async fn send_file(&self, to: &Destination, file: &File, key: &str) -> Result<(), Fault> {
        send::file(&self.rest, to, file, key).await
    }

    /// The address is signed, and must not be sent the bot's token.
    async fn fetch(&self, attachment: &Attachment) -> Result<File, Fault> {
        File::download(
            self.rest.http.get(&attachment.key).timeout(http::FILE_TIMEOUT).send().await?,
        )
        .await
    }

    async fn open_preview(&self, to: &Destination, part: Part<'_>) -> Result<PreviewId, Fault> {
        send::message(&self.rest, to, part).await
    }

    async fn update_preview(
        &self,
        to: &Destination,
        shown: &PreviewId,
        part: Part<'_>,
    ) -> Result<(), Fault> {
        send::edit(&self.rest, to, shown, part).await
    }

    async fn retract_preview(
        &self,
        to: &Destination,
        shown: &PreviewId,
        _: &str,
    ) -> Result<(), Fault> {
        send::delete(&self.rest, to, shown).await
    }

    async fn typing(&self, to: &Destination) {
        if let Err(fault) = send::typing(&self.rest, to).await {
            tracing::debug!(%fault, "could not show typing");
        }
    }

    async fn dismiss(&self, to: &Destination) {
        if let Err(fault) = send::withdraw_deferral(&self.rest, to).await {
            tracing::warn!(%fault, "could not clear a command's \"thinking\" message");
        }
    }
}

#[cfg(test)]
fn vectors() -> serde_json::Value {
    serde_json::from_str(include_str!("../vectors.json")).unwrap()
}
