//! Calls are named as [`call`] shows.

use axum::{
    body::Bytes,
    extract::State,
    http::{HeaderMap, Method, Uri},
    response::Response,
};
use serde_json::{Value, json};

use super::{APP_ID, APP_SECRET, BOT_OPEN_ID, FakeFeishu, Refusal, cards, socket};
use crate::{
    Shown, body,
    loopback::{respond, text},
};

impl FakeFeishu {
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

pub async fn call(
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
