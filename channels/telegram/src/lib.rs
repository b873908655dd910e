//! Telegram, by long polling or by webhook.

mod api;
mod config;
mod files;
mod html;
mod intake;
mod message;
mod send;
mod update;

use std::time::Duration;

use async_trait::async_trait;
use parlor_channel::{
    Ack, Attachment, BadConfig, Callback, Capabilities, Channel, ChannelConfig, Chat, ChatKind,
    Destination, Fault, File, Host, Live, Part, PreviewId, Refusal, Setup, ThreadId,
};

pub use crate::config::Config;
use crate::{api::Api, intake::Intake};

struct Telegram {
    api: Api,
    intake: Intake,
}

impl ChannelConfig for Config {
    const ENVIRONMENT: &[(&str, &str)] = &[
        ("TELEGRAM_BOT_TOKEN", "token"),
        ("TELEGRAM_API_BASE", "api_base"),
        ("TELEGRAM_WEBHOOK_SECRET", "webhook_secret"),
    ];

    fn build(self, setup: Setup) -> Result<Box<dyn Channel>, BadConfig> {
        let transport = self.transport(setup.webhook_url)?;
        let api = Api::new(setup.http, &self.api_base, &self.token);
        Ok(Box::new(Telegram { intake: Intake::new(api.clone(), transport, setup.commands), api }))
    }
}

#[async_trait]
impl Channel for Telegram {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            platform: "Telegram",
            shows: "Markdown, narrow tables",
            webhook: self.intake.takes_webhooks(),
            part_gap: Duration::from_secs(1),
            live: Some(Live {
                every: Duration::from_millis(1200),
                lifetime: Duration::from_secs(86_400),
                is_placeholder: false,
            }),
        }
    }

    async fn run(&self, host: &Host) -> Result<(), Fault> {
        self.intake.run(host).await
    }

    async fn receive(&self, host: &Host, callback: Callback) -> Result<Ack, Refusal> {
        self.intake.receive(host, &callback).await
    }

    fn address(&self, to: &str) -> Result<Chat, &'static str> {
        let malformed = |_| "expected a chat id such as 42, -100123 or -100123:topic:7";
        let (id, topic) = to.split_once(":topic:").map_or((to, None), |(id, t)| (id, Some(t)));
        let id: i64 = id.trim_start_matches("user:").parse().map_err(malformed)?;
        let topic = topic.map(str::parse::<i32>).transpose().map_err(malformed)?;
        let kind = if id < 0 { ChatKind::Group } else { ChatKind::Direct };
        Ok(Chat { thread: topic.map(ThreadId::new), ..Chat::new(kind, id) })
    }

    fn fits(&self, markdown: &str) -> bool {
        html::render(markdown).fits()
    }

    async fn send(&self, to: &Destination, part: Part<'_>) -> Result<(), Fault> {
        send::message(&self.api, to, part).await.map(drop)
    }

    async fn send_file(&self, to: &Destination, file: &File, _: &str) -> Result<(), Fault> {
        files::send(&self.api, to, file).await
    }

    async fn fetch(&self, attachment: &Attachment) -> Result<File, Fault> {
        files::fetch(&self.api, &attachment.key).await
    }

    async fn open_preview(&self, to: &Destination, part: Part<'_>) -> Result<PreviewId, Fault> {
        send::message(&self.api, to, part).await
    }

    async fn update_preview(
        &self,
        to: &Destination,
        shown: &PreviewId,
        part: Part<'_>,
    ) -> Result<(), Fault> {
        send::edit(&self.api, &to.chat, shown, part).await
    }

    async fn retract_preview(
        &self,
        to: &Destination,
        shown: &PreviewId,
        _: &str,
    ) -> Result<(), Fault> {
        send::delete(&self.api, &to.chat, shown).await
    }

    async fn typing(&self, to: &Destination) {
        if let Err(fault) = send::typing(&self.api, &to.chat).await {
            tracing::debug!(%fault, "could not show typing");
        }
    }
}
