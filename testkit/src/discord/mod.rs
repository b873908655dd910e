//! Discord's Gateway, REST API and interactions webhook.

mod gateway;
mod rest;

use std::collections::{HashMap, HashSet};

use async_trait::async_trait;
use axum::{Router, routing::get};
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};

pub use self::gateway::GatewayState;
use crate::{
    FakePlatform, Journal, Shared, Webhook, eventually,
    loopback::{serve, text},
};

pub const TOKEN: &str = "dummy.discord.token";
pub const BOT_ID: &str = "1300000000000000001";
pub const GUILD_ID: &str = "1456000000000000021";
pub const BOT_ROLE_ID: &str = "1456000000000000025";
/// A thread in the channel of group 1.
pub const THREAD_ID: &str = "1456000000000000023";

#[derive(Clone)]
pub struct FakeDiscord {
    pub url: String,
    /// People use slash commands over the webhook, and not messages.
    by_interactions: bool,
    journal: Journal,
    webhook: Webhook,
    pub gateway: Shared<GatewayState>,
    /// The channel of each interaction that has been deferred, by its token.
    deferred: Shared<HashMap<String, String>>,
    nonces: Shared<HashSet<String>>,
    /// Every message, oldest first.
    history: Shared<Vec<Value>>,
}

fn keys() -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(&[3; 32]).unwrap()
}

fn bot() -> Value {
    json!({"id": BOT_ID, "username": "demo_bot", "discriminator": "0", "avatar": null, "bot": true})
}

impl FakeDiscord {
    pub async fn by_gateway() -> Self {
        Self::start(false).await
    }

    pub async fn by_interactions() -> Self {
        Self::start(true).await
    }

    async fn start(by_interactions: bool) -> Self {
        serve(|url| {
            let (journal, webhook, gateway, deferred, nonces, history) = Default::default();
            let fake =
                Self { url, by_interactions, journal, webhook, gateway, deferred, nonces, history };
            let routes = Router::new()
                .route("/gateway/{door}/", get(gateway::connect))
                .route("/attachments/{key}", get(rest::download))
                .fallback(rest::call);
            (fake.clone(), routes.with_state(fake))
        })
        .await
    }

    fn person(&self, user: u32) -> Value {
        json!({"id": self.user_id(user), "username": format!("user{user}"), "discriminator": "0", "avatar": null, "global_name": null})
    }

    fn snowflake(&self) -> String {
        (1_456_000_000_000_100_000 + self.journal.serial()).to_string()
    }

    fn plain_message(&self, channel: &str, author: Value, content: &str) -> Value {
        json!({
            "id": self.snowflake(), "type": 0, "channel_id": channel, "author": author, "content": content,
            "timestamp": "2027-01-02T08:53:20.000000+00:00", "edited_timestamp": null, "tts": false, "pinned": false,
            "mention_everyone": false, "mentions": [], "mention_roles": [], "attachments": [], "embeds": [],
        })
    }

    /// A message that, in a group, mentions the bot.
    pub fn message(&self, user: u32, group: Option<u32>, words: &str) -> Value {
        let mut message = self.plain_message(&self.direct_chat(user), self.person(user), words);
        message["channel_type"] = json!(1);
        if let Some(group) = group {
            message["guild_id"] = json!(GUILD_ID);
            message["channel_id"] = json!(self.group_chat(group));
            message["channel_type"] = json!(0);
            message["content"] = json!(format!("<@{BOT_ID}> {words}"));
            message["mentions"] = json!([bot()]);
        }
        message
    }

    /// Waits for a session first, since Discord keeps nothing for a bot that has none.
    pub async fn dispatch(&self, name: &str, data: Value) {
        if name == "MESSAGE_CREATE" {
            self.miss(data.clone());
        }
        eventually("a Gateway session", || self.gateway.lock().add(name, &data).then_some(()))
            .await;
    }

    /// A message that the Gateway never sends.
    pub fn miss(&self, message: Value) {
        self.history.lock().push(message);
    }

    /// `/ask words`, unless the words are a command themselves.
    pub fn command(&self, user: u32, group: Option<u32>, words: &str) -> Value {
        let (name, argument) = words
            .strip_prefix('/')
            .map_or(("ask", words), |rest| rest.split_once(' ').unwrap_or((rest, "")));
        let options = Vec::from_iter(
            (!argument.is_empty()).then(|| json!({"name": "text", "type": 3, "value": argument})),
        );
        let id = self.snowflake();
        let mut interaction = json!({
            "id": id, "application_id": BOT_ID, "token": format!("token-{id}"), "type": 2, "version": 1,
            "data": {"name": name, "type": 1, "options": options},
            "channel_id": group.and_then(|group| self.group_chat(group)).unwrap_or(self.direct_chat(user)),
        });
        if group.is_some() {
            interaction["guild_id"] = json!(GUILD_ID);
            interaction["member"] = json!({"user": self.person(user)});
        } else {
            interaction["user"] = self.person(user);
        }
        interaction
    }

    pub async fn interact(&self, interaction: &Value) {
        let body = interaction.to_string();
        let signature = hex::encode(keys().sign(format!("1798880000{body}").as_bytes()));
        let sign = |request: reqwest::RequestBuilder| {
            request
                .header("X-Signature-Ed25519", &signature)
                .header("X-Signature-Timestamp", "1798880000")
                .body(body.clone())
        };
        let response: Value = self.webhook.deliver("", sign).await.json().await.unwrap();
        assert_eq!(response, json!({"type": if interaction["type"] == 3 { 6 } else { 5 }}));
        self.defer(interaction);
    }

    fn defer(&self, interaction: &Value) {
        self.deferred
            .lock()
            .insert(text(&interaction["token"]).into(), text(&interaction["channel_id"]).into());
    }

    pub fn expire_interactions(&self) {
        self.deferred.lock().clear();
    }
}

#[async_trait]
impl FakePlatform for FakeDiscord {
    fn name(&self) -> &'static str {
        "discord"
    }

    fn keys(&self) -> String {
        let public_key = self
            .by_interactions
            .then(|| format!("public_key = \"{}\"\n", hex::encode(keys().public_key())));
        format!(
            "token = \"{TOKEN}\"\napi_base = \"{}\"\n{}",
            self.url,
            public_key.unwrap_or_default()
        )
    }

    fn journal(&self) -> &Journal {
        &self.journal
    }

    fn webhook(&self) -> &Webhook {
        &self.webhook
    }

    fn user_id(&self, user: u32) -> String {
        user.to_string()
    }

    fn direct_chat(&self, user: u32) -> String {
        (5000 + user).to_string()
    }

    fn group_chat(&self, group: u32) -> Option<String> {
        Some((9000 + group).to_string())
    }

    async fn say(&self, user: u32, group: Option<u32>, text: &str) {
        if self.by_interactions {
            self.interact(&self.command(user, group, text)).await;
        } else {
            self.dispatch("MESSAGE_CREATE", self.message(user, group, text)).await;
        }
    }

    async fn chat(&self, user: u32, group: u32, text: &str) -> bool {
        let mut message = self.message(user, Some(group), "");
        (message["content"], message["mentions"]) = (json!(text), json!([]));
        self.dispatch("MESSAGE_CREATE", message).await;
        // It would race a command that comes by webhook.
        !self.by_interactions
    }

    async fn send_file(&self, user: u32, name: &str, bytes: &[u8]) {
        let (mut message, key) = (self.message(user, None, ""), self.journal.stock(name, bytes));
        message["attachments"] =
            json!([{"filename": name, "url": format!("{}/attachments/{key}?ex=1", self.url)}]);
        self.dispatch("MESSAGE_CREATE", message).await;
    }

    async fn press(&self, user: u32, group: Option<u32>, command: &str) {
        let mut press = self.command(user, group, "");
        (press["type"], press["message"]) = (json!(3), json!({"id": self.snowflake()}));
        press["data"] = json!({"custom_id": command, "component_type": 2});
        match self.by_interactions {
            true => self.interact(&press).await,
            false => self.dispatch("INTERACTION_CREATE", press).await,
        }
    }
}
