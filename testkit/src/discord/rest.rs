//! Calls are named as [`call`] shows.

use axum::{
    body::Bytes,
    extract::{Path, State},
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

use super::{BOT_ID, BOT_ROLE_ID, FakeDiscord, GUILD_ID, THREAD_ID, TOKEN, bot};
use crate::{
    FakePlatform, Shown, body,
    loopback::{items, respond, socket_url, text},
};

pub fn roles() -> Value {
    json!([{"id": GUILD_ID, "name": "@everyone"}, {"id": BOT_ROLE_ID, "name": "demo_bot", "managed": true, "tags": {"bot_id": BOT_ID}}])
}

pub async fn download(
    State(fake): State<FakeDiscord>,
    Path(key): Path<String>,
    headers: HeaderMap,
) -> Response {
    if headers.contains_key("authorization") {
        fake.journal.violation("the token was sent to an attachment's address");
    }
    fake.journal.serve_file(&key)
}

pub async fn call(
    State(fake): State<FakeDiscord>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    bytes: Bytes,
) -> Response {
    let (body, upload) = body::read(&headers, &bytes).await;
    let path: Vec<_> =
        uri.path().strip_prefix("/api/v10/").unwrap_or_default().split('/').collect();
    let (name, subject) = match (method.as_str(), path.as_slice()) {
        ("GET", ["gateway", "bot"]) => ("gateway", ""),
        ("GET", ["oauth2", "applications", "@me"]) => ("application", ""),
        ("PUT", ["applications", BOT_ID, "commands"]) => ("commands", ""),
        ("GET", ["guilds", GUILD_ID, "roles"]) => ("roles", ""),
        ("GET", ["channels", THREAD_ID]) => ("thread", ""),
        ("POST", ["users", "@me", "channels"]) => ("open", ""),
        ("GET", ["users", "@me"]) => ("me", ""),
        ("POST", ["channels", channel, "messages"]) if upload.is_some() => ("upload", *channel),
        ("PATCH", ["channels", _, "messages", id]) => ("change", *id),
        ("DELETE", ["channels", _, "messages", id]) => ("remove", *id),
        ("POST", ["channels", channel, "messages"]) => ("send", *channel),
        ("GET", ["channels", channel, "messages"]) => ("history", *channel),
        ("POST", ["channels", _, "typing"]) => ("typing", ""),
        ("POST", ["interactions", _, token, "callback"]) => ("callback", *token),
        ("PATCH", ["webhooks", BOT_ID, token, "messages", "@original"]) => ("edit", *token),
        ("DELETE", ["webhooks", BOT_ID, token, "messages", "@original"]) => ("delete", *token),
        ("POST", ["webhooks", BOT_ID, token]) => ("followup", *token),
        _ => ("unknown", ""),
    };
    if let Some(planned) = fake.journal.enter(name, &body).await {
        return planned;
    }
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    if header("authorization") != format!("Bot {TOKEN}") {
        return respond(401, json!({"code": 0, "message": "401: Unauthorized"}));
    }
    let agent = require(header("user-agent").starts_with("DiscordBot ("), "a bad User-Agent");
    let answer = || match name {
        "gateway" => Ok(endpoint(&headers)),
        "history" => fake.history_page(subject, uri.query().unwrap_or_default()),
        "upload" => {
            let described = body["payload_json"]["attachments"][0]["id"] == 0;
            fake.journal.show_file(
                upload
                    .filter(|file| described && file.field == "files[0]")
                    .ok_or("a bad upload")?,
            );
            Ok(respond(200, fake.plain_message(subject, bot(), "")))
        }
        _ => fake.perform(name, subject, &body),
    };
    agent.and_then(|()| answer()).unwrap_or_else(|problem| {
        fake.journal.violation(format!("{method} {uri}: {problem}"));
        respond(400, json!({"code": 50035, "message": "Invalid Form Body"}))
    })
}

fn require(holds: bool, problem: &'static str) -> Result<(), &'static str> {
    holds.then_some(()).ok_or(problem)
}

fn is_command(command: &Value) -> bool {
    let (name, description) = (text(&command["name"]), text(&command["description"]));
    let named =
        (1..=32).contains(&name.len()) && name == name.to_lowercase() && !name.contains(' ');
    named
        && (1..=100).contains(&description.chars().count())
        && items(&command["options"]).iter().all(is_command)
}

fn endpoint(headers: &HeaderMap) -> Response {
    let limit =
        json!({"total": 1000, "remaining": 999, "reset_after": 14_400_000, "max_concurrency": 1});
    respond(
        200,
        json!({"url": socket_url(headers, "/gateway/identify"), "shards": 1, "session_start_limit": limit}),
    )
}

impl FakeDiscord {
    /// The hundred after that id, newest first, and with no word of the guild.
    fn history_page(&self, channel: &str, query: &str) -> Result<Response, &'static str> {
        let after = query
            .strip_prefix("after=")
            .and_then(|rest| rest.strip_suffix("&limit=100"))
            .ok_or("a bad query")?;
        let history = self.history.lock();
        let later = history
            .iter()
            .filter(|message| message["channel_id"] == channel && text(&message["id"]) > after);
        let mut page: Vec<_> = later.take(100).cloned().collect();
        page.reverse();
        page.iter_mut()
            .filter_map(Value::as_object_mut)
            .for_each(|message| drop(message.remove("guild_id")));
        Ok(respond(200, json!(page)))
    }

    fn perform(&self, name: &str, subject: &str, body: &Value) -> Result<Response, &'static str> {
        let deferred_in = self.deferred.lock().get(subject).cloned();
        let answer = match (name, deferred_in) {
            ("me", _) => bot(),
            ("application", _) => json!({
                "id": BOT_ID, "name": "Demo", "description": "", "icon": null, "owner": self.person(1),
                "bot_public": false, "bot_require_code_grant": false, "verify_key": "",
            }),
            ("commands", _) => require(items(body).iter().all(is_command), "a bad command")
                .map(|()| body.clone())?,
            ("roles", _) => roles(),
            ("thread", _) => json!({"id": THREAD_ID, "type": 11, "parent_id": self.group_chat(1)}),
            ("open", _) => {
                json!({"id": self.direct_chat(text(&body["recipient_id"]).parse().map_err(|_| "a bad recipient")?)})
            }
            ("send", _) => self.post(subject, None, body)?,
            ("change", _) => {
                require(self.journal.edit(subject, appearance(body)?), "no such message")?;
                self.plain_message("1", bot(), text(&body["content"]))
            }
            ("edit", Some(_)) if self.journal.edit(subject, appearance(body)?) => json!({}),
            ("edit", Some(channel)) => self.post(&channel, Some(subject), body)?,
            ("followup", Some(channel)) => self.post(&channel, None, body)?,
            ("edit" | "followup" | "delete", None) => {
                return Ok(respond(404, json!({"code": 10015, "message": "Unknown Webhook"})));
            }
            ("typing", _) => return Ok(StatusCode::NO_CONTENT.into_response()),
            ("delete" | "remove", _) => {
                self.journal.delete(subject);
                return Ok(StatusCode::NO_CONTENT.into_response());
            }
            ("callback", _) => {
                let interaction = self
                    .gateway
                    .lock()
                    .dispatched
                    .iter()
                    .find(|frame| frame["d"]["token"] == subject)
                    .cloned();
                self.defer(
                    &interaction
                        .filter(|frame| body["type"] == if frame["d"]["type"] == 3 { 6 } else { 5 })
                        .ok_or("a bad callback")?["d"],
                );
                return Ok(StatusCode::NO_CONTENT.into_response());
            }
            _ => return Err("no such route"),
        };
        Ok(respond(200, answer))
    }

    /// The first answer to a slash command is known by the command's token.
    fn post(
        &self,
        channel: &str,
        token: Option<&str>,
        body: &Value,
    ) -> Result<Value, &'static str> {
        let (shown, nonce) = (appearance(body)?, text(&body["nonce"]));
        require(nonce.len() <= 25, "the nonce is too long")?;
        let message = self.plain_message(channel, bot(), &shown.text);
        if body["enforce_nonce"] != true || self.nonces.lock().insert(nonce.to_owned()) {
            let id = token.unwrap_or(text(&message["id"])).to_owned();
            self.journal.post(Shown { id, chat: channel.to_owned(), ..shown });
            // Discord echoes the bot's own messages.
            self.gateway.lock().add("MESSAGE_CREATE", &message);
        }
        Ok(message)
    }
}

fn appearance(body: &Value) -> Result<Shown, &'static str> {
    let (content, mentions) = (text(&body["content"]), &body["allowed_mentions"]);
    require(
        !content.trim().is_empty() && content.encode_utf16().count() <= 2000,
        "empty, or too long",
    )?;
    require(
        mentions["parse"] == json!([]) && items(&mentions["roles"]).is_empty(),
        "an answer could notify everyone",
    )?;
    let buttons = items(&body["components"][0]["components"]);
    require(
        buttons.len() <= 5
            && buttons
                .iter()
                .all(|button| button["type"] == 2 && text(&button["label"]).chars().count() <= 80),
        "a bad button",
    )?;
    let buttons = buttons.iter().map(|button| text(&button["custom_id"]).to_owned()).collect();
    Ok(Shown { text: content.to_owned(), buttons, ..Shown::default() })
}
