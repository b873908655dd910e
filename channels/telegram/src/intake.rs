//! Polling and the webhook. In both, an update is stored before Telegram may forget it.

use std::time::Duration;

use parlor_channel::{Ack, Callback, CommandInfo, Fault, Host, Link, Refusal, Secret};
use reqwest::Url;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use teloxide_core::{
    payloads::{AnswerCallbackQuery, GetMe, GetUpdates, SetMyCommands, SetWebhook},
    types::{AllowedUpdate, BotCommand, CallbackQueryId},
};
use tokio::sync::OnceCell;

use crate::{api::Api, config::Transport, message::Me, update};

/// How long past its own timeout a poll may stay silent.
const POLL_GRACE: Duration = Duration::from_secs(5);
/// Telegram remembers the list between calls, so it is always sent.
const WANTED: [AllowedUpdate; 2] = [AllowedUpdate::Message, AllowedUpdate::CallbackQuery];

pub struct Intake {
    api: Api,
    transport: Transport,
    commands: &'static [CommandInfo],
    me: OnceCell<Me>,
}

impl Intake {
    pub fn new(api: Api, transport: Transport, commands: &'static [CommandInfo]) -> Self {
        Self { api, transport, commands, me: OnceCell::new() }
    }

    pub fn takes_webhooks(&self) -> bool {
        matches!(self.transport, Transport::Webhook { .. })
    }

    pub async fn run(&self, host: &Host) -> Result<(), Fault> {
        // No refusal is final here: a new DNS name, for one, is refused until it has spread.
        self.connect(host).await.map_err(Fault::worth_retrying)
    }

    async fn connect(&self, host: &Host) -> Result<(), Fault> {
        let me = self.me().await?;
        match &self.transport {
            Transport::Polling { seconds } => self.poll(host, me, *seconds).await,
            Transport::Webhook { secret, register: Some(url) } => self.register(url, secret).await,
            Transport::Webhook { register: None, .. } => Ok(()),
        }
    }

    pub async fn receive(&self, host: &Host, callback: &Callback) -> Result<Ack, Refusal> {
        let Transport::Webhook { secret, .. } = &self.transport else {
            return Err(Refusal::NoWebhook);
        };
        let offered = callback.header("x-telegram-bot-api-secret-token");
        if !offered.is_some_and(|offered| secret.matches(offered)) {
            return Err(Refusal::Unauthentic);
        }
        let events = Vec::from_iter(update::read(&callback.body, self.me().await?));
        host.inbox.accept(events, None).await?;
        self.acknowledge_press(&callback.body);
        // Telegram would run a body as an API call.
        Ok(Ack::Empty)
    }

    fn acknowledge_press(&self, update: &[u8]) {
        if let Some(id) = update::press_id(update) {
            let (api, answer) = (self.api.clone(), AnswerCallbackQuery::new(CallbackQueryId(id)));
            tokio::spawn(async move { api.call::<_, IgnoredAny>(&answer).await.ok() });
        }
    }

    /// No update can be read before this is known, as any mention might be ours.
    async fn me(&self) -> Result<&Me, Fault> {
        self.me
            .get_or_try_init(|| async {
                let me: Me = self.api.call(&GetMe::new()).await?;
                if !me.can_read_all_group_messages {
                    tracing::info!(
                        "privacy mode hides plain @mentions in groups: use /ask, or turn it off \
                         with /setprivacy in @BotFather and add the bot to the group again"
                    );
                }
                tokio::spawn(publish_menu(self.api.clone(), self.commands));
                Ok(me)
            })
            .await
    }

    /// The offset is never stored: after a quiet week Telegram restarts its numbering at random,
    /// and an old offset could then confirm updates unseen. The inbox drops what comes twice.
    async fn poll(&self, host: &Host, me: &Me, seconds: u32) -> Result<(), Fault> {
        let allowed_updates = Some(WANTED.into());
        // The first poll does not wait, so that health is known at once.
        let mut request = GetUpdates { allowed_updates, ..GetUpdates::new() };
        let mut proven = host.health.link() == Link::Connecting;
        loop {
            let timeout = Duration::from_secs(seconds.into()) + POLL_GRACE;
            let updates: Vec<Box<RawValue>> = self.api.call_within(timeout, &request).await?;
            let updates = || updates.iter().map(|update| update.get().as_bytes());
            let events = updates().filter_map(|update| update::read(update, me)).collect();
            host.inbox.accept(events, None).await?;
            updates().for_each(|update| self.acknowledge_press(update));
            // After a failure, only a poll that waited shows that long polls get through.
            if std::mem::replace(&mut proven, true) {
                host.health.up();
            }
            request.offset = updates().filter_map(update::id).max().map(|id| id.saturating_add(1));
            request.timeout = Some(seconds);
        }
    }

    async fn register(&self, url: &Url, secret: &Secret) -> Result<(), Fault> {
        let request = SetWebhook {
            secret_token: Some(secret.expose().to_owned()),
            allowed_updates: Some(WANTED.into()),
            ..SetWebhook::new(url.clone())
        };
        Ok(self.api.call(&request).await.map(|IgnoredAny| ())?)
    }
}

/// Chat works without the menu, so a failure is only logged.
async fn publish_menu(api: Api, commands: &[CommandInfo]) {
    let menu = commands.iter().map(|command| BotCommand::new(command.name, command.description));
    if let Err(error) = api.call::<_, IgnoredAny>(&SetMyCommands::new(menu)).await {
        tracing::warn!(fault = %Fault::from(error), "could not set Telegram's command menu");
    }
}
