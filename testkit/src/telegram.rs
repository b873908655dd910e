//! The Bot API, with long polling or a webhook. Calls are named by their lower-case method.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use axum::{
    Router,
    body::Bytes,
    extract::{Path, State},
    http::HeaderMap,
    response::Response,
    routing::{get, post},
};
use serde_json::{Value, json};

use crate::{
    FakePlatform, Journal, Shared, Shown, Upload, Webhook, body,
    loopback::{TICK, items, respond, serve, text},
};

pub const TOKEN: &str = "7000000001:dummy-telegram-token";
pub const WEBHOOK_SECRET: &str = "dummy-telegram-webhook-secret";
pub const SECRET_HEADER: &str = "X-Telegram-Bot-Api-Secret-Token";
const TAGS: [&str; 12] =
    ["b", "strong", "i", "em", "u", "ins", "s", "strike", "del", "a", "code", "pre"];

#[derive(Clone)]
pub struct FakeTelegram {
    pub url: String,
    by_webhook: bool,
    journal: Journal,
    webhook: Webhook,
    /// Updates that polling has not confirmed.
    pending: Shared<Vec<Value>>,
}

pub fn bot() -> Value {
    json!({"id": 7_000_000_001_u64, "is_bot": true, "first_name": "Demo", "username": "demo_bot"})
}

pub fn refusal(code: u16, description: &str) -> Value {
    json!({"ok": false, "error_code": code, "description": description})
}

impl FakeTelegram {
    pub async fn polling() -> Self {
        Self::start(false).await
    }

    pub async fn by_webhook() -> Self {
        Self::start(true).await
    }

    async fn start(by_webhook: bool) -> Self {
        serve(|url| {
            let (journal, webhook, pending) = Default::default();
            let fake = Self { url, by_webhook, journal, webhook, pending };
            let download = async |State(fake): State<Self>, Path(key): Path<String>| {
                fake.journal.serve_file(&key)
            };
            let routes = Router::new().route("/{bot}/{method}", post(call));
            let routes = routes
                .without_v07_checks()
                .route(&format!("/file/bot{TOKEN}/files/{{key}}"), get(download));
            (fake.clone(), routes.with_state(fake))
        })
        .await
    }

    /// A message that mentions nobody.
    pub fn message(&self, user: u32, group: Option<u32>, text: &str) -> Value {
        let chat = match group {
            Some(group) => {
                json!({"id": -1000 - i64::from(group), "type": "supergroup", "title": "Team"})
            }
            None => json!({"id": user, "type": "private"}),
        };
        let from = json!({"id": user, "is_bot": false, "first_name": format!("User{user}")});
        json!({"message_id": self.journal.serial(), "from": from, "chat": chat, "date": 1_798_880_000, "text": text})
    }

    pub fn mention(&self, user: u32, group: u32, text: &str) -> Value {
        let mut message = self.message(user, Some(group), &format!("@demo_bot {text}"));
        message["entities"] = json!([{"type": "mention", "offset": 0, "length": 9}]);
        message
    }

    pub async fn send(&self, message: Value) {
        self.offer(json!({"message": message})).await;
    }

    /// Numbers the update, unless it has a number.
    pub async fn offer(&self, mut update: Value) {
        if update.get("update_id").is_none() {
            update["update_id"] = json!(self.journal.serial());
        }
        if self.by_webhook {
            let response = self
                .webhook
                .deliver("", |request| request.header(SECRET_HEADER, WEBHOOK_SECRET).json(&update))
                .await;
            assert_eq!(
                response.text().await.unwrap(),
                "",
                "Telegram would run this body as a call"
            );
        } else {
            self.pending.lock().push(update);
        }
    }

    pub fn unconfirmed(&self) -> usize {
        self.pending.lock().len()
    }

    async fn get_updates(&self, body: &Value) -> Result<Value, String> {
        let offset = body["offset"].as_i64().unwrap_or(0);
        self.pending.lock().retain(|update| update["update_id"].as_i64() >= Some(offset));
        let deadline =
            Instant::now() + Duration::from_secs(body["timeout"].as_u64().unwrap_or(0).min(50));
        while self.unconfirmed() == 0 && Instant::now() < deadline {
            tokio::time::sleep(TICK).await;
        }
        Ok(self.pending.lock().iter().take(100).cloned().collect())
    }

    /// Or edits it, if the body has its id.
    fn send_message(&self, body: &Value) -> Result<Value, String> {
        let raw = text(&body["text"]);
        let shown = if body["parse_mode"] == "HTML" { parse_html(raw)? } else { raw.to_owned() };
        if shown.trim().is_empty() {
            return Err("message text is empty".into());
        }
        if shown.encode_utf16().count() > 4096 || raw.len() > 32_768 {
            return Err("message is too long".into());
        }
        if body["message_thread_id"] == 1 {
            return Err("message thread not found".into());
        }
        let rows = items(&body["reply_markup"]["inline_keyboard"]).iter();
        let buttons: Vec<String> =
            rows.flat_map(items).map(|button| text(&button["callback_data"]).into()).collect();
        if buttons.iter().any(|data| !(1..=64).contains(&data.len())) {
            return Err("BUTTON_DATA_INVALID".into());
        }
        let mut sent = self.own_message(body)?;
        sent["text"] = json!(shown);
        let message = Shown {
            id: sent["message_id"].to_string(),
            chat: sent["chat"]["id"].to_string(),
            thread: body.get("message_thread_id").map(Value::to_string),
            text: shown,
            buttons,
            growing: false,
        };
        match body.get("message_id") {
            Some(id) if !self.journal.edit(&id.to_string(), message.clone()) => {
                return Err("message to edit not found".into());
            }
            Some(_) => {}
            None => self.journal.post(message),
        }
        Ok(sent)
    }

    fn take_upload(
        &self,
        body: &Value,
        field: &str,
        upload: Option<Upload>,
    ) -> Result<Value, String> {
        let is_meant = |upload: &Upload| {
            upload.field == field || body[field] == format!("attach://{}", upload.field)
        };
        self.journal.show_file(upload.filter(is_meant).ok_or("there is no file in the request")?);
        self.own_message(body)
    }

    fn own_message(&self, body: &Value) -> Result<Value, String> {
        let chat = body["chat_id"].as_i64().ok_or("chat not found")?;
        let chat = json!({"id": chat, "type": if chat < 0 { "supergroup" } else { "private" }});
        Ok(
            json!({"message_id": self.journal.serial(), "from": bot(), "chat": chat, "date": 1_798_880_000}),
        )
    }
}

async fn call(
    State(fake): State<FakeTelegram>,
    Path((token, method)): Path<(String, String)>,
    headers: HeaderMap,
    bytes: Bytes,
) -> Response {
    let (body, upload) = body::read(&headers, &bytes).await;
    let method = method.to_lowercase();
    if let Some(planned) = fake.journal.enter(&method, &body).await {
        return planned;
    }
    if token != format!("bot{TOKEN}") {
        return respond(401, refusal(401, "Unauthorized"));
    }
    let result = match method.as_str() {
        "getme" => Ok(bot()),
        "getupdates" if fake.by_webhook => {
            Err("can't use getUpdates method while webhook is active".into())
        }
        "getupdates" => fake.get_updates(&body).await,
        "sendmessage" => fake.send_message(&body),
        "editmessagetext" => fake.send_message(&body),
        "deletemessage" => {
            fake.journal.delete(&body["message_id"].to_string());
            Ok(json!(true))
        }
        "senddocument" | "sendphoto" => fake.take_upload(&body, &method["send".len()..], upload),
        "getfile" => match fake.journal.stocked(text(&body["file_id"])) {
            Some(file) if file.bytes.len() > 20 << 20 => {
                return respond(400, refusal(400, "Bad Request: file is too big"));
            }
            Some(_) => Ok(
                json!({"file_id": body["file_id"], "file_unique_id": "u", "file_path": format!("files/{}", text(&body["file_id"]))}),
            ),
            None => return respond(400, refusal(400, "Bad Request: invalid file_id")),
        },
        "sendchataction" | "answercallbackquery" => Ok(json!(true)),
        "setwebhook" if text(&body["url"]).starts_with("https://") => Ok(json!(true)),
        "setmycommands" if items(&body["commands"]).iter().all(is_menu_entry) => Ok(json!(true)),
        _ => Err(format!("bad call of {method}")),
    };
    match result {
        Ok(result) => respond(200, json!({"ok": true, "result": result})),
        Err(problem) => {
            fake.journal.violation(&problem);
            respond(400, refusal(400, &format!("Bad Request: {problem}")))
        }
    }
}

fn is_menu_entry(entry: &Value) -> bool {
    let (name, description) = (text(&entry["command"]), text(&entry["description"]));
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
    (1..=32).contains(&name.len())
        && name.chars().all(allowed)
        && (1..=256).contains(&description.len())
}

/// The text that people see.
fn parse_html(html: &str) -> Result<String, String> {
    let unescape = |text: &str| {
        text.replace("&lt;", "<").replace("&gt;", ">").replace("&quot;", "\"").replace("&amp;", "&")
    };
    let bad = |problem: &str| format!("can't parse entities: {problem}");
    let mut pieces = html.split('<');
    let (mut shown, mut open) = (unescape(pieces.next().unwrap_or_default()), Vec::new());
    for piece in pieces {
        let (tag, after) = piece.split_once('>').ok_or_else(|| bad("unclosed tag"))?;
        if let Some(name) = tag.strip_prefix('/') {
            open.pop().filter(|opened| *opened == name).ok_or_else(|| bad("unmatched end tag"))?;
        } else {
            let name = tag.split(' ').next().unwrap_or_default();
            let allowed = match open.last().copied() {
                Some("code") => false,
                Some("pre") => name == "code",
                _ => TAGS.contains(&name) || (name == "blockquote" && !open.contains(&name)),
            };
            allowed
                .then(|| open.push(name))
                .ok_or_else(|| bad(&format!("unsupported start tag {name}")))?;
        }
        shown += &unescape(after);
    }
    if open.is_empty() { Ok(shown) } else { Err(bad("can't find end tag")) }
}

#[async_trait]
impl FakePlatform for FakeTelegram {
    fn name(&self) -> &'static str {
        "telegram"
    }

    fn keys(&self) -> String {
        let mode = if self.by_webhook {
            &format!("mode = \"webhook\"\nwebhook_secret = \"{WEBHOOK_SECRET}\"")
        } else {
            "poll_seconds = 1"
        };
        format!("token = \"{TOKEN}\"\napi_base = \"{}\"\n{mode}\n", self.url)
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

    fn group_chat(&self, group: u32) -> Option<String> {
        Some((-1000 - i64::from(group)).to_string())
    }

    async fn say(&self, user: u32, group: Option<u32>, text: &str) {
        self.send(group.map_or_else(
            || self.message(user, None, text),
            |group| self.mention(user, group, text),
        ))
        .await;
    }

    async fn chat(&self, user: u32, group: u32, text: &str) -> bool {
        self.send(self.message(user, Some(group), text)).await;
        true
    }

    async fn send_file(&self, user: u32, name: &str, bytes: &[u8]) {
        let mut message = self.message(user, None, "");
        message["document"] = json!({"file_id": self.journal.stock(name, bytes), "file_name": name, "mime_type": "image/webp"});
        self.send(message).await;
    }

    async fn press(&self, user: u32, group: Option<u32>, command: &str) {
        let mut message = self.message(user, group, "");
        let from = std::mem::replace(&mut message["from"], bot());
        let id = self.journal.serial().to_string();
        self.offer(json!({"callback_query": {"id": id, "from": from, "message": message, "data": command}})).await;
    }
}
