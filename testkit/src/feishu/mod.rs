//! Feishu's REST API, and its events by encrypted webhook or long connection. Calls are named as
//! [`call`] shows.

mod cards;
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
    FakePlatform, Journal, Shared, Shown, SocketLink, Webhook, body,
    loopback::{items, respond, serve, text},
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
        let (id, plain) = (format!("om_{}", self.journal.serial()), |words| Shown {
            text: text(words).into(),
            ..Shown::default()
        });
        let sent = json!({"code": 0, "msg": "success", "data": {"message_id": id}});
        let (shown, limit) = match text(&body["msg_type"]) {
            "post" if content["zh_cn"]["content"][0][0]["tag"] == "md" => {
                (plain(&content["zh_cn"]["content"][0][0]["text"]), 30_000)
            }
            "text" => (plain(&content["text"]), 150_000),
            "interactive" => match tenant.cards.get_mut(text(&content["data"]["card_id"])) {
                Some(card) if card.message_id.is_some() => {
                    return Err((230_099, "a card is sent only once"));
                }
                Some(card) => {
                    card.message_id = Some(id.clone());
                    (cards::appearance(&card.json)?, 30_000)
                }
                None => (cards::appearance(&content)?, 30_000),
            },
            kind @ ("file" | "image") => {
                let file = self.journal.stocked(text(&content[format!("{kind}_key")]));
                self.journal.show_file(file.ok_or((230_001, "invalid key"))?);
                return Ok(sent);
            }
            _ => return Err((230_001, "invalid msg_type")),
        };
        let (uuid, lower) = (text(&body["uuid"]), shown.text.to_lowercase());
        match () {
            _ if size > limit => return Err((230_025, "the message is too long")),
            _ if lower.is_empty() || uuid.len() > 50 => {
                return Err((230_001, "invalid content or uuid"));
            }
            _ if lower
                .split("<at ")
                .skip(1)
                .any(|tag| !tag.starts_with("user_id=\"ou_") && !tag.starts_with("id=ou_")) =>
            {
                self.journal.violation("an answer notified everyone")
            }
            _ => {}
        }
        if uuid.is_empty() || tenant.uuids.insert(uuid.to_owned()) {
            self.journal.post(Shown {
                id: id.clone(),
                chat: chat.clone(),
                thread: thread.clone(),
                ..shown
            });
            tenant.fetchable.insert(id.clone(), json!([{"sender": {"id": APP_ID}}]));
            tenant.messages.insert(id, (chat, thread, APP_ID.to_owned()));
        }
        Ok(sent)
    }

    fn look_up(&self, call: &str, subject: &str, query: &str) -> Value {
        let tenant = self.state.lock();
        let page = tenant.pages.get(subject);
        let data = match call {
            "get" => tenant.fetchable.get(subject).map(|items| json!({"items": items})),
            "user" => Some(json!({"user": {"name": format!("Name of {subject}")}})),
            "sharing" => page.map(|_| json!({"permission_public": {"link_share_entity": "closed"}})),
            "readers" => page.map(|(reader, _)| json!({"items": [{"member_type": "openid", "member_id": reader, "perm": "view"}]})),
            "node" => query.strip_prefix("token=").map(|token| json!({"node": {"obj_type": "docx", "obj_token": token}})),
            _ => page.map(|(_, content)| json!({"content": content})),
        };
        data.map_or(
            json!({"code": 230_001, "msg": "not found"}),
            |data| json!({"code": 0, "data": data}),
        )
    }
}

async fn call(
    State(fake): State<FakeFeishu>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    bytes: Bytes,
) -> Response {
    let (body, upload) = body::read(&headers, &bytes).await;
    let path: Vec<_> = uri.path().split('/').skip(1).collect();
    let (name, id) = match (method.as_str(), path.as_slice()) {
        ("POST", ["open-apis", "auth", "v3", "tenant_access_token", "internal"]) => ("token", None),
        ("POST", ["callback", "ws", "endpoint"]) => ("endpoint", None),
        ("GET", ["open-apis", "bot", "v3", "info"]) => ("bot", None),
        ("GET", ["open-apis", "im", "v1", "messages", id]) => ("get", Some(*id)),
        ("POST", ["open-apis", "im", "v1", "messages"]) => ("send", None),
        ("POST", ["open-apis", "im", "v1", "messages", id, "reply"]) => ("send", Some(*id)),
        ("DELETE", ["open-apis", "im", "v1", "messages", id]) => ("recall", Some(*id)),
        ("POST", ["open-apis", "im", "v1", "messages", _, "reactions"]) => ("react", None),
        ("DELETE", ["open-apis", "im", "v1", "messages", _, "reactions", "typing"]) => {
            ("unreact", None)
        }
        ("GET", ["open-apis", "im", "v1", "messages", id, "resources", key])
            if id.starts_with("om_") =>
        {
            ("download", Some(*key))
        }
        ("POST", ["open-apis", "im", "v1", kind @ ("files" | "images")]) => ("upload", Some(*kind)),
        ("POST", ["open-apis", "cardkit", "v1", "cards"]) => ("card", None),
        ("PUT", ["open-apis", "cardkit", "v1", "cards", id, "elements", "text", "content"]) => {
            ("stream", Some(*id))
        }
        ("PATCH", ["open-apis", "cardkit", "v1", "cards", id, "settings"]) => {
            ("settings", Some(*id))
        }
        ("DELETE", ["open-apis", "cardkit", "v1", "cards", id, "elements", "button0"]) => {
            ("unbutton", Some(*id))
        }
        ("GET", ["open-apis", "contact", "v3", "users", id]) => ("user", Some(*id)),
        ("GET", ["open-apis", "drive", "v2", "permissions", token, "public"]) => {
            ("sharing", Some(*token))
        }
        ("GET", ["open-apis", "drive", "v1", "permissions", token, "members"]) => {
            ("readers", Some(*token))
        }
        ("GET", ["open-apis", "wiki", "v2", "spaces", "get_node"]) => ("node", None),
        ("GET", ["open-apis", "docx", "v1", "documents", token, "raw_content"]) => {
            ("page", Some(*token))
        }
        _ => ("unknown", None),
    };
    let subject = id.unwrap_or_default();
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
        "get" | "user" | "sharing" | "readers" | "node" | "page" => {
            Ok(fake.look_up(name, subject, uri.query().unwrap_or_default()))
        }
        "download" => return fake.journal.serve_file(subject),
        "upload" => match upload.filter(|file| subject.starts_with(&file.field)) {
            Some(file) => {
                let key = fake
                    .journal
                    .stock(body["file_name"].as_str().unwrap_or(&file.name), &file.bytes);
                Ok(json!({"code": 0, "data": {format!("{}_key", file.field): key}}))
            }
            None => Err((234_001, "no file")),
        },
        "card" => fake.create_card(&body),
        "stream" | "settings" | "unbutton" => fake.change_card(name, subject, &body),
        "react" | "unreact" => Ok(json!({"code": 0, "data": {"reaction_id": "typing"}})),
        "recall" => {
            fake.journal.delete(subject);
            Ok(json!({"code": 0}))
        }
        "send" => fake.post(id, uri.query().unwrap_or_default(), &body, bytes.len()),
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
