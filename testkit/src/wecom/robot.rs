//! Calls are named `response`, and `finish` for the end of a stream.

use std::{collections::HashMap, time::Duration};

use async_trait::async_trait;
use axum::{
    Json, Router,
    extract::{Path, State},
    response::Response,
    routing::{get, post},
};
use serde_json::{Value, json};

use super::{
    NONCE, as_press, attach, callback_keys, chat_of, robot_group, robot_message, robot_user, seal,
    show_extra, show_robots_answer, show_stream, sign, unseal,
};
use crate::{
    FakePlatform, Journal, Shared, Webhook,
    loopback::{respond, serve, text},
};

const POLL_EVERY: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct FakeWeComRobot {
    url: String,
    journal: Journal,
    webhook: Webhook,
    /// The chat of each `response_url` that is yet to be used.
    responses: Shared<HashMap<String, String>>,
}

impl FakeWeComRobot {
    pub async fn start() -> Self {
        serve(|url| {
            let (journal, webhook, responses) = Default::default();
            let fake = Self { url, journal, webhook, responses };
            let download = async |State(fake): State<Self>, Path(key): Path<String>| {
                fake.journal.serve_file(&key)
            };
            (
                fake.clone(),
                Router::new()
                    .route("/media/{key}", get(download))
                    .route("/response/{code}", post(response))
                    .with_state(fake),
            )
        })
        .await
    }

    pub fn message(&self, user: u32, group: Option<u32>, words: &str) -> Value {
        let id = format!("msg{}", self.journal.serial());
        let mut message = robot_message(&id, user, group, words);
        message["response_url"] = json!(format!("{}/response/{id}", self.url));
        self.responses.lock().insert(id, chat_of(&message).to_owned());
        message
    }

    /// Posts one callback, and returns the `stream` of its answer.
    pub async fn callback(&self, body: &Value) -> Value {
        let (encrypted, query) = seal(&body.to_string(), "");
        let response = self
            .webhook
            .deliver(&query, |request| request.json(&json!({"encrypt": encrypted})))
            .await;
        let Ok(answer) = response.json::<Value>().await else { return Value::Null };
        let encrypted = text(&answer["encrypt"]);
        assert_eq!(answer["nonce"], NONCE);
        assert_eq!(answer["msgsignature"], sign(&answer["timestamp"].to_string(), encrypted));
        let plain: Value = serde_json::from_str(&unseal(encrypted)).unwrap();
        let mut stream = plain["stream"].clone();
        match text(&plain["msgtype"]) {
            "stream_with_template_card" => stream["card"] = plain["template_card"].clone(),
            other => assert_eq!(other, "stream"),
        }
        stream
    }

    /// Delivers the message, and goes on polling its stream.
    pub async fn send(&self, message: Value) {
        let mut stream = self.callback(&message).await;
        let fake = self.clone();
        tokio::spawn(async move {
            let mut cards = 0;
            let mut show = |stream: &mut Value| {
                show_stream(&fake.journal, chat_of(&message), stream);
                if let Some(card) = stream.as_object_mut().and_then(|stream| stream.remove("card"))
                {
                    cards += 1;
                    let body = json!({"msgtype": "template_card", "template_card": card});
                    if cards > 1 || !show_extra(&fake.journal, chat_of(&message), &body) {
                        fake.journal.violation("a stream takes one card");
                    }
                }
            };
            show(&mut stream);
            while stream["finish"] == false {
                tokio::time::sleep(POLL_EVERY).await;
                let poll = json!({"msgid": message["msgid"], "from": message["from"], "msgtype": "stream", "stream": {"id": stream["id"]}});
                // A poll whose answer is cut off is simply made again.
                stream =
                    Some(fake.callback(&poll).await).filter(Value::is_object).unwrap_or(stream);
                show(&mut stream);
            }
            fake.journal.note("finish", &stream);
        });
    }
}

async fn response(
    State(fake): State<FakeWeComRobot>,
    Path(code): Path<String>,
    Json(body): Json<Value>,
) -> Response {
    if let Some(planned) = fake.journal.enter("response", &body).await {
        return planned;
    }
    let Some(chat) = fake.responses.lock().remove(&code).filter(|_| body["msgtype"] == "markdown")
    else {
        fake.journal.violation("a response_url takes one Markdown message");
        return respond(200, json!({"errcode": 40058, "errmsg": "invalid response code"}));
    };
    // The answer to the last poll may still be on its way, and shows first.
    tokio::time::sleep(POLL_EVERY * 5).await;
    show_robots_answer(&fake.journal, &chat, text(&body["markdown"]["content"]));
    respond(200, json!({"errcode": 0, "errmsg": "ok"}))
}

#[async_trait]
impl FakePlatform for FakeWeComRobot {
    fn name(&self) -> &'static str {
        "robot"
    }

    fn keys(&self) -> String {
        format!(
            "kind = \"wecom\"\nmode = \"webhook\"\nbot_name = \"Team Helper\"\n{}",
            callback_keys()
        )
    }

    fn journal(&self) -> &Journal {
        &self.journal
    }

    fn webhook(&self) -> &Webhook {
        &self.webhook
    }

    fn user_id(&self, user: u32) -> String {
        robot_user(user)
    }

    fn group_chat(&self, group: u32) -> Option<String> {
        Some(robot_group(group))
    }

    async fn say(&self, user: u32, group: Option<u32>, text: &str) {
        self.send(self.message(user, group, text)).await;
    }

    async fn press(&self, user: u32, group: Option<u32>, command: &str) {
        self.callback(&as_press(self.message(user, group, ""), command)).await;
    }

    async fn send_file(&self, user: u32, name: &str, bytes: &[u8]) {
        let mut message = self.message(user, None, "");
        attach(&self.journal, &mut message, &self.url, name, bytes).await;
        self.send(message).await;
    }
}
