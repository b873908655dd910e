//! Calls are named `token`, `send` and `media`.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use axum::{
    Router,
    body::Bytes,
    extract::{Query, State},
    http::HeaderMap,
    response::Response,
    routing::{get, post},
};
use serde_json::{Value, json};

use super::{callback_keys, seal, show_extra};
use crate::{
    FakePlatform, Journal, Shared, Webhook, body,
    loopback::{respond, serve, text},
};

pub const SECRET: &str = "dummy-wecom-app-secret";
const CORP_ID: &str = "wwed2fdde0aa98c65d";
const AGENT_ID: u32 = 1_000_002;

#[derive(Clone)]
pub struct FakeWeComApp {
    pub url: String,
    per_minute: usize,
    journal: Journal,
    webhook: Webhook,
    token: Shared<Option<String>>,
    sent: Shared<Vec<(String, Instant)>>,
}

impl FakeWeComApp {
    /// The real limit of 30 a minute would make a test of a long answer last minutes.
    pub async fn start() -> Self {
        Self::allowing(1000).await
    }

    pub async fn allowing(per_minute: usize) -> Self {
        serve(|url| {
            let (journal, webhook, token, sent) = Default::default();
            let fake = Self { url, per_minute, journal, webhook, token, sent };
            let routes = Router::new()
                .route("/cgi-bin/gettoken", get(get_token))
                .route("/cgi-bin/message/send", post(send))
                .route("/cgi-bin/media/get", get(media))
                .route("/cgi-bin/media/upload", post(media));
            (fake.clone(), routes.with_state(fake))
        })
        .await
    }

    pub fn expire_token(&self) {
        *self.token.lock() = None;
    }

    pub fn message(&self, user: u32, words: &str) -> String {
        format!(
            "<xml><ToUserName><![CDATA[{CORP_ID}]]></ToUserName><FromUserName><![CDATA[{}]]></FromUserName>\
             <CreateTime>1790000000</CreateTime><MsgType><![CDATA[text]]></MsgType>\
             <Content><![CDATA[{words}]]></Content><MsgId>{}</MsgId><AgentID>{AGENT_ID}</AgentID></xml>",
            self.user_id(user),
            7_363_332_152_128_244_148 + self.journal.serial(),
        )
    }

    pub async fn send(&self, xml: &str) {
        let (encrypted, query) = seal(xml, CORP_ID);
        let body = format!(
            "<xml><ToUserName>{CORP_ID}</ToUserName><Encrypt><![CDATA[{encrypted}]]></Encrypt></xml>"
        );
        self.webhook.deliver(&query, |request| request.body(body.clone())).await;
    }

    fn is_authorised(&self, query: &HashMap<String, String>) -> bool {
        self.token.lock().as_ref().is_some_and(|token| query.get("access_token") == Some(token))
    }

    /// What WeCom drops or truncates without an error counts as a violation too.
    fn check(&self, user: &str, body: &Value, content: &str) -> Result<(), (i64, &'static str)> {
        let mut sent = self.sent.lock();
        sent.retain(|(_, at)| at.elapsed() < Duration::from_secs(60));
        sent.push((user.to_owned(), Instant::now()));
        Err(match () {
            _ if body["agentid"] != AGENT_ID => (40056, "invalid agentid"),
            _ if !["text", "markdown"].contains(&text(&body["msgtype"])) => {
                (40008, "invalid message type")
            }
            _ if content.is_empty() => (44004, "empty content"),
            _ if content.len() > 2048 => (0, "the text would be truncated"),
            _ if user == "@all" || content.contains("<@") => (0, "an answer notified people"),
            _ if sent.iter().filter(|(to, _)| to == user).count() > self.per_minute => {
                (0, "the message would be dropped")
            }
            _ => return Ok(()),
        })
    }
}

fn answer(errcode: i64, errmsg: &str) -> Response {
    respond(200, json!({"errcode": errcode, "errmsg": errmsg, "invaliduser": ""}))
}

async fn get_token(
    State(fake): State<FakeWeComApp>,
    Query(query): Query<HashMap<String, String>>,
) -> Response {
    if let Some(planned) = fake.journal.enter("token", &json!(query)).await {
        return planned;
    }
    if json!(query) != json!({"corpid": CORP_ID, "corpsecret": SECRET}) {
        return answer(40001, "invalid credential");
    }
    let token = fake
        .token
        .lock()
        .get_or_insert_with(|| format!("token+/{}", fake.journal.serial()))
        .clone();
    respond(200, json!({"errcode": 0, "errmsg": "ok", "access_token": token, "expires_in": 7200}))
}

async fn media(
    State(fake): State<FakeWeComApp>,
    Query(query): Query<HashMap<String, String>>,
    headers: HeaderMap,
    bytes: Bytes,
) -> Response {
    fake.journal.note("media", &json!(query));
    match (query.get("media_id"), body::read(&headers, &bytes).await.1) {
        _ if !fake.is_authorised(&query) => answer(42001, "access_token expired"),
        (Some(id), _) => fake.journal.serve_file(id),
        (_, Some(file)) if file.field == "media" && query.contains_key("type") => respond(
            200,
            json!({"errcode": 0, "media_id": fake.journal.stock(&file.name, &file.bytes)}),
        ),
        _ => answer(44001, "empty media data"),
    }
}

async fn send(
    State(fake): State<FakeWeComApp>,
    Query(query): Query<HashMap<String, String>>,
    body: String,
) -> Response {
    // WeCom does not ask for a content type.
    let body: Value = serde_json::from_str(&body).unwrap_or_default();
    if let Some(planned) = fake.journal.enter("send", &body).await {
        return planned;
    }
    if !fake.is_authorised(&query) {
        return answer(42001, "access_token expired");
    }
    let (user, content) = (text(&body["touser"]), text(&body[text(&body["msgtype"])]["content"]));
    if show_extra(&fake.journal, user, &body) {
        return answer(0, "ok");
    }
    if let Err((errcode, problem)) = fake.check(user, &body, content) {
        fake.journal.violation(problem);
        return answer(errcode, problem);
    }
    fake.journal.show(user, None, content);
    answer(0, "ok")
}

#[async_trait]
impl FakePlatform for FakeWeComApp {
    fn name(&self) -> &'static str {
        "wecom"
    }

    fn keys(&self) -> String {
        let Self { url, per_minute, .. } = self;
        let app = format!(
            "corp_id = \"{CORP_ID}\"\nagent_id = {AGENT_ID}\nsecret = \"{SECRET}\"\napi_base = \"{url}\"\n"
        );
        format!("mode = \"app\"\n{app}messages_per_minute = {per_minute}\n{}", callback_keys())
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

    fn group_chat(&self, _: u32) -> Option<String> {
        None
    }

    async fn say(&self, user: u32, _: Option<u32>, text: &str) {
        self.send(&self.message(user, text)).await;
    }

    async fn send_file(&self, user: u32, name: &str, bytes: &[u8]) {
        let media =
            format!("file]]></MsgType><MediaId>{}</MediaId>", self.journal.stock(name, bytes));
        self.send(&self.message(user, "").replace("text]]></MsgType>", &media)).await;
    }

    async fn press(&self, user: u32, _: Option<u32>, command: &str) {
        let event = format!(
            "event]]></MsgType><Event>template_card_event</Event><EventKey>{command}</EventKey><TaskId>{}</TaskId>",
            self.journal.serial()
        );
        self.send(&self.message(user, "").replace("text]]></MsgType>", &event)).await;
    }
}
