//! Feishu's REST API, and its events by encrypted webhook or long connection.

mod cards;
mod rest;
mod socket;

use std::collections::{BTreeMap, HashMap, HashSet};

use aes::cipher::{BlockModeEncrypt, KeyIvInit, block_padding::Pkcs7};
use async_trait::async_trait;
use axum::{Router, routing::get};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    FakePlatform, Journal, Shared, SocketLink, Webhook,
    loopback::{items, serve, text},
};

pub const APP_ID: &str = "cli_80f08bde5f77607e";
pub const APP_SECRET: &str = "dummy-feishu-app-secret";
pub const BOT_OPEN_ID: &str = "ou_dfc09ea1cbdd673fc56cd62ac609c333";
const VERIFICATION_TOKEN: &str = "dummy-feishu-verification";
const ENCRYPT_KEY: &str = "dummy-feishu-encrypt-key";

type Refusal = (i64, &'static str);

#[derive(Clone)]
pub struct FakeFeishu {
    pub url: String,
    by_socket: bool,
    pub link: Shared<SocketLink>,
    journal: Journal,
    webhook: Webhook,
    state: Shared<Tenant>,
}

#[derive(Default)]
struct Tenant {
    token: Option<String>,
    /// By id: the chat, the thread and the sender's id.
    messages: HashMap<String, (String, Option<String>, String)>,
    /// By id, as `GET` gives them.
    fetchable: HashMap<String, Value>,
    cards: HashMap<String, cards::Card>,
    /// By token: who may read each, and its text.
    pages: HashMap<String, (String, String)>,
    uuids: HashSet<String>,
    /// Events for the long connection, by their transport id, until they are acknowledged.
    unacknowledged: BTreeMap<u64, String>,
}

impl FakeFeishu {
    pub async fn by_webhook() -> Self {
        Self::start(false).await
    }

    pub async fn by_socket() -> Self {
        Self::start(true).await
    }

    async fn start(by_socket: bool) -> Self {
        serve(|url| {
            let (link, journal, webhook, state) = Default::default();
            let fake = Self { url, by_socket, link, journal, webhook, state };
            (
                fake.clone(),
                Router::new()
                    .route("/ws/v2", get(socket::connect))
                    .fallback(rest::call)
                    .with_state(fake),
            )
        })
        .await
    }

    pub fn expire_token(&self) {
        self.state.lock().token = None;
    }

    /// The `event` of a message. In a group it mentions the bot, under a nickname.
    pub fn message(&self, user: u32, group: Option<u32>, words: &str) -> Value {
        let mut message = json!({
            "message_id": format!("om_{}", self.journal.serial()),
            "create_time": "1790000000000",
            "chat_id": self.direct_chat(user),
            "chat_type": "p2p",
            "message_type": "text",
            "content": json!({"text": words}).to_string(),
        });
        if let Some(group) = group {
            message["chat_id"] = json!(self.group_chat(group));
            message["chat_type"] = json!("group");
            message["content"] = json!(json!({"text": format!("@_user_1 {words}")}).to_string());
            message["mentions"] =
                json!([{"key": "@_user_1", "id": {"open_id": BOT_OPEN_ID}, "name": "小助手"}]);
        }
        json!({"sender": {"sender_id": {"open_id": self.user_id(user), "user_id": null}, "sender_type": "user"}, "message": message})
    }

    /// Delivers the event, under a new event id each time. The events in its `forwards` are its bundle.
    pub async fn send(&self, event: &Value) {
        let message = &event["message"];
        let place = (
            text(&message["chat_id"]).into(),
            message["thread_id"].as_str().map(Into::into),
            "ou_someone".into(),
        );
        self.state.lock().messages.insert(text(&message["message_id"]).into(), place);
        let item = |event: &Value| {
            let message = &event["message"];
            json!({"message_id": message["message_id"], "msg_type": message["message_type"], "body": {"content": message["content"]}, "sender": {"id": event["sender"]["sender_id"]["open_id"]}})
        };
        let fetchable = [event].into_iter().chain(items(&event["forwards"])).map(item).collect();
        self.state.lock().fetchable.insert(text(&message["message_id"]).into(), fetchable);
        self.emit("im.message.receive_v1", event).await;
    }

    /// A document, and a wiki page with the same token.
    pub fn share_page(&self, token: &str, reader: u32, content: &str) {
        self.state.lock().pages.insert(token.into(), (self.user_id(reader), content.into()));
    }

    pub async fn emit(&self, event_type: &str, event: &Value) {
        let header = json!({"event_id": self.journal.serial().to_string(), "event_type": event_type, "token": VERIFICATION_TOKEN, "app_id": APP_ID});
        let plain = json!({"schema": "2.0", "header": header, "event": event}).to_string();
        if self.by_socket {
            return drop(self.state.lock().unacknowledged.insert(self.journal.serial(), plain));
        }
        let iv = [7; 16];
        let cipher = cbc::Encryptor::<aes::Aes256>::new(&Sha256::digest(ENCRYPT_KEY), &iv.into());
        let encrypted =
            [iv.to_vec(), cipher.encrypt_padded_vec::<Pkcs7>(plain.as_bytes())].concat();
        let body = json!({"encrypt": STANDARD.encode(encrypted)}).to_string();
        let signature = hex::encode(Sha256::digest(format!("1790000000nonce{ENCRYPT_KEY}{body}")));
        let sign = |request: reqwest::RequestBuilder| {
            let request = request
                .header("X-Lark-Request-Timestamp", "1790000000")
                .header("X-Lark-Request-Nonce", "nonce");
            request.header("X-Lark-Signature", &signature).body(body.clone())
        };
        self.webhook.deliver("", sign).await;
    }

    /// The id of a message that the bot sent.
    pub fn a_bot_message(&self) -> Option<String> {
        self.state
            .lock()
            .messages
            .iter()
            .find(|(_, (.., sender))| sender == APP_ID)
            .map(|(id, _)| id.clone())
    }
}

#[async_trait]
impl FakePlatform for FakeFeishu {
    fn name(&self) -> &'static str {
        "feishu"
    }

    fn keys(&self) -> String {
        let webhook = format!(
            "verification_token = \"{VERIFICATION_TOKEN}\"\nencrypt_key = \"{ENCRYPT_KEY}\"\n"
        );
        let transport = if self.by_socket { "" } else { &webhook };
        format!(
            "app_id = \"{APP_ID}\"\napp_secret = \"{APP_SECRET}\"\napi_base = \"{}\"\n{transport}",
            self.url
        )
    }

    fn journal(&self) -> &Journal {
        &self.journal
    }

    fn webhook(&self) -> &Webhook {
        &self.webhook
    }

    fn user_id(&self, user: u32) -> String {
        format!("ou_{user}")
    }

    fn direct_chat(&self, user: u32) -> String {
        format!("oc_p2p_{user}")
    }

    fn group_chat(&self, group: u32) -> Option<String> {
        Some(format!("oc_group_{group}"))
    }

    async fn say(&self, user: u32, group: Option<u32>, text: &str) {
        self.send(&self.message(user, group, text)).await;
    }

    async fn chat(&self, user: u32, group: u32, text: &str) -> bool {
        let mut event = self.message(user, None, text);
        (event["message"]["chat_id"], event["message"]["chat_type"]) =
            (json!(self.group_chat(group)), json!("group"));
        self.send(&event).await;
        true
    }

    async fn send_file(&self, user: u32, name: &str, bytes: &[u8]) {
        let mut event = self.message(user, None, "");
        let content = json!({"file_key": self.journal.stock(name, bytes), "file_name": name});
        (event["message"]["message_type"], event["message"]["content"]) =
            (json!("file"), json!(content.to_string()));
        self.send(&event).await;
    }

    /// On the latest card in that chat, with the value that the card gave the button.
    async fn press(&self, user: u32, group: Option<u32>, command: &str) {
        let chat = group.and_then(|group| self.group_chat(group)).unwrap_or(self.direct_chat(user));
        let shown = self
            .journal
            .shown()
            .into_iter()
            .rfind(|shown| shown.chat == chat && !shown.buttons.is_empty());
        let cards = self
            .journal
            .calls("send")
            .into_iter()
            .filter_map(|sent| serde_json::from_str::<Value>(text(&sent["content"])).ok());
        let mut values = cards
            .flat_map(|card| items(&card["body"]["elements"]).to_vec())
            .map(|button| button["behaviors"][0]["value"].clone());
        let value = values.find(|value| value["command"] == command);
        let context = json!({"open_message_id": shown.unwrap().id, "open_chat_id": chat});
        let event = json!({"operator": {"open_id": self.user_id(user)}, "action": {"tag": "button", "value": value}, "context": context});
        self.emit("card.action.trigger", &event).await;
    }
}
