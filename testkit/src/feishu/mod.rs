//! Feishu's REST API, and its events by encrypted webhook or long connection. Calls are named `token`,
//! `bot`, `get`, `send` and `endpoint`.

mod socket;

use std::collections::{BTreeMap, HashMap, HashSet};

use aes::cipher::{BlockModeEncrypt, KeyIvInit, block_padding::Pkcs7};
use async_trait::async_trait;
use axum::{
    Router,
    body::Bytes,
    extract::State,
    http::{HeaderMap, Method, Uri},
    response::Response,
    routing::get,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    FakePlatform, Journal, Shared, SocketLink, Webhook,
    loopback::{respond, serve, text},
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
                Router::new().route("/ws/v2", get(socket::connect)).fallback(call).with_state(fake),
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

    /// Delivers the event, under a new event id each time.
    pub async fn send(&self, event: &Value) {
        let message = &event["message"];
        let place = (
            text(&message["chat_id"]).into(),
            message["thread_id"].as_str().map(Into::into),
            "ou_someone".into(),
        );
        self.state.lock().messages.insert(text(&message["message_id"]).into(), place);
        self.emit("im.message.receive_v1", event).await;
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

    fn issue_token(&self, body: &Value) -> Value {
        if body["app_id"] != APP_ID || body["app_secret"] != APP_SECRET {
            return json!({"code": 10014, "msg": "app secret invalid"});
        }
        let mut tenant = self.state.lock();
        let token = tenant.token.get_or_insert_with(|| format!("t-{}", self.journal.serial()));
        json!({"code": 0, "msg": "ok", "tenant_access_token": token, "expire": 7200})
    }

    fn post(
        &self,
        reply_to: Option<&str>,
        query: &str,
        body: &Value,
        size: usize,
    ) -> Result<Value, Refusal> {
        let mut tenant = self.state.lock();
        let receiver = text(&body["receive_id"]);
        let (chat, thread) = match (reply_to, query) {
            (Some(id), _) => tenant
                .messages
                .get(id)
                .map(|(chat, thread, _)| (chat.clone(), thread.clone()))
                .ok_or((230_001, "no such message"))?,
            (None, "receive_id_type=chat_id") if receiver.starts_with("oc_") => {
                (receiver.to_owned(), None)
            }
            (None, "receive_id_type=open_id") if receiver.starts_with("ou_") => {
                (receiver.replace("ou_", "oc_p2p_"), None)
            }
            _ => return Err((230_001, "invalid receive_id")),
        };
        if body["reply_in_thread"] == true && thread.is_none() {
            return Err((230_071, "this would start a thread"));
        }
        let content: Value = serde_json::from_str(text(&body["content"]))
            .map_err(|_| (230_001, "content must be a JSON string"))?;
        let (shown, limit) = match text(&body["msg_type"]) {
            "post" if content["zh_cn"]["content"][0][0]["tag"] == "md" => {
                (text(&content["zh_cn"]["content"][0][0]["text"]), 30_000)
            }
            "text" => (text(&content["text"]), 150_000),
            _ => return Err((230_001, "invalid msg_type")),
        };
        let uuid = text(&body["uuid"]);
        match () {
            _ if size > limit => return Err((230_025, "the message is too long")),
            _ if shown.is_empty() || uuid.len() > 50 => {
                return Err((230_001, "invalid content or uuid"));
            }
            _ if shown.to_lowercase().contains("<at ") => {
                self.journal.violation("an answer notified people")
            }
            _ => {}
        }
        let id = format!("om_{}", self.journal.serial());
        if uuid.is_empty() || tenant.uuids.insert(uuid.to_owned()) {
            self.journal.show(&chat, thread.clone(), shown);
            tenant.messages.insert(id.clone(), (chat, thread, APP_ID.to_owned()));
        }
        Ok(json!({"code": 0, "msg": "success", "data": {"message_id": id}}))
    }
}

async fn call(
    State(fake): State<FakeFeishu>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    bytes: Bytes,
) -> Response {
    let body: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    let path: Vec<_> = uri.path().split('/').skip(1).collect();
    let (name, message_id) = match (method.as_str(), path.as_slice()) {
        ("POST", ["open-apis", "auth", "v3", "tenant_access_token", "internal"]) => ("token", None),
        ("POST", ["callback", "ws", "endpoint"]) => ("endpoint", None),
        ("GET", ["open-apis", "bot", "v3", "info"]) => ("bot", None),
        ("GET", ["open-apis", "im", "v1", "messages", id]) => ("get", Some(*id)),
        ("POST", ["open-apis", "im", "v1", "messages"]) => ("send", None),
        ("POST", ["open-apis", "im", "v1", "messages", id, "reply"]) => ("send", Some(*id)),
        _ => ("unknown", None),
    };
    if let Some(planned) = fake.journal.enter(name, &body).await {
        return planned;
    }
    let token = fake.state.lock().token.clone();
    let authorised = token
        .zip(headers.get("authorization"))
        .is_some_and(|(token, offered)| *offered == format!("Bearer {token}"));
    let result = match name {
        "token" => Ok(fake.issue_token(&body)),
        "endpoint" => Ok(socket::endpoint(&fake, &headers, &body)),
        _ if !authorised => {
            Ok(json!({"code": 99_991_663, "msg": "Invalid access token for authorization"}))
        }
        "bot" => Ok(
            json!({"code": 0, "msg": "ok", "bot": {"open_id": BOT_OPEN_ID, "app_name": "Helper"}}),
        ),
        "get" => {
            let sender = fake
                .state
                .lock()
                .messages
                .get(message_id.unwrap_or_default())
                .map(|(.., sender)| sender.clone());
            Ok(json!({"code": 0, "data": {"items": [{"sender": {"id": sender}}]}}))
        }
        "send" => fake.post(message_id, uri.query().unwrap_or_default(), &body, bytes.len()),
        _ => Err((404, "no such API")),
    };
    result.map(|body| respond(200, body)).unwrap_or_else(|(code, msg)| {
        fake.journal.violation(format!("{uri}: {msg}"));
        respond(400, json!({"code": code, "msg": msg}))
    })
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
}
