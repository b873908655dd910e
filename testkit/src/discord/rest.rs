//! Calls are named as [`call`] shows.

use axum::{
    body::Bytes,
    extract::State,
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

use super::{BOT_ID, BOT_ROLE_ID, FakeDiscord, GUILD_ID, THREAD_ID, TOKEN, bot};
use crate::{
    FakePlatform,
    loopback::{items, respond, socket_url, text},
};

pub fn roles() -> Value {
    json!([{"id": GUILD_ID, "name": "@everyone"}, {"id": BOT_ROLE_ID, "name": "demo_bot", "managed": true, "tags": {"bot_id": BOT_ID}}])
}

pub async fn call(
    State(fake): State<FakeDiscord>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    bytes: Bytes,
) -> Response {
    let body: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    let path: Vec<_> =
        uri.path().strip_prefix("/api/v10/").unwrap_or_default().split('/').collect();
    let (name, subject) = match (method.as_str(), path.as_slice()) {
        ("GET", ["gateway", "bot"]) => ("gateway", ""),
        ("GET", ["oauth2", "applications", "@me"]) => ("application", ""),
        ("PUT", ["applications", BOT_ID, "commands"]) => ("commands", ""),
        ("GET", ["guilds", GUILD_ID, "roles"]) => ("roles", ""),
        ("GET", ["channels", THREAD_ID]) => ("thread", ""),
        ("POST", ["users", "@me", "channels"]) => ("open", ""),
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
        && (1..=100).contains(&description.len())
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
            ("application", _) => json!({"id": BOT_ID}),
            ("commands", _) => require(items(body).iter().all(is_command), "a bad command")
                .map(|()| body.clone())?,
            ("roles", _) => roles(),
            ("thread", _) => json!({"id": THREAD_ID, "type": 11, "parent_id": self.group_chat(1)}),
            ("open", _) => {
                json!({"id": self.direct_chat(text(&body["recipient_id"]).parse().map_err(|_| "a bad recipient")?)})
            }
            ("send", _) => self.post(subject, body)?,
            ("edit" | "followup", Some(channel)) => self.post(&channel, body)?,
            ("edit" | "followup" | "delete", None) => {
                return Ok(respond(404, json!({"code": 10015, "message": "Unknown Webhook"})));
            }
            ("typing" | "delete", _) => return Ok(StatusCode::NO_CONTENT.into_response()),
            ("callback", _) => {
                let interaction = self
                    .gateway
                    .lock()
                    .dispatched
                    .iter()
                    .find(|frame| frame["d"]["token"] == subject)
                    .cloned();
                self.defer(
                    &interaction.filter(|_| body["type"] == 5).ok_or("a bad callback")?["d"],
                );
                return Ok(StatusCode::NO_CONTENT.into_response());
            }
            _ => return Err("no such route"),
        };
        Ok(respond(200, answer))
    }

    fn post(&self, channel: &str, body: &Value) -> Result<Value, &'static str> {
        let (content, nonce, mentions) =
            (text(&body["content"]), text(&body["nonce"]), &body["allowed_mentions"]);
        require(
            !content.trim().is_empty() && content.encode_utf16().count() <= 2000,
            "empty, or too long",
        )?;
        require(nonce.len() <= 25, "the nonce is too long")?;
        require(
            mentions["parse"] == json!([]) && items(&mentions["roles"]).is_empty(),
            "an answer could notify people",
        )?;
        let message = json!({"id": self.snowflake(), "type": 0, "channel_id": channel, "author": bot(), "content": content});
        if body["enforce_nonce"] != true || self.nonces.lock().insert(nonce.to_owned()) {
            self.journal.show(channel, None, content);
            // Discord echoes the bot's own messages.
            self.gateway.lock().add("MESSAGE_CREATE", &message);
        }
        Ok(message)
    }
}
