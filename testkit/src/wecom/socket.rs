//! Calls are named `connect`, and by each frame's `cmd`. A planned refusal's body is its answer.

use std::collections::{HashMap, VecDeque};

use async_trait::async_trait;
use axum::{
    Router,
    extract::{
        Path, State, WebSocketUpgrade,
        ws::{Message, WebSocket},
    },
    response::Response,
    routing::get,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use md5::{Digest, Md5};
use serde_json::{Value, json};

use super::{
    KEY, as_press, attach, chat_of, robot_group, robot_message, robot_user, show_extra,
    show_robots_answer, show_stream,
};
use crate::{
    FakePlatform, Journal, Shared, SocketLink, Webhook,
    loopback::{TICK, serve, text},
};

pub const BOT_ID: &str = "aib-dummy";
pub const BOT_SECRET: &str = "dummy-wecom-bot-secret";

#[derive(Clone)]
pub struct FakeWeComSocket {
    pub url: String,
    pub link: Shared<SocketLink>,
    journal: Journal,
    webhook: Webhook,
    /// For the next subscribed connection.
    callbacks: Shared<VecDeque<(&'static str, Value)>>,
}

/// What one connection has been through. A callback can be answered only where it was delivered.
#[derive(Default)]
struct Conversation {
    subscribed: bool,
    chats: HashMap<String, String>,
    /// What was announced, and the chunks so far.
    upload: (Value, Vec<Vec<u8>>),
}

impl FakeWeComSocket {
    pub async fn start() -> Self {
        serve(|url| {
            let (link, journal, webhook, callbacks) = Default::default();
            let fake =
                Self { url: url.replacen("http", "ws", 1), link, journal, webhook, callbacks };
            let download = async |State(fake): State<Self>, Path(key): Path<String>| {
                fake.journal.serve_file(&key)
            };
            (
                fake.clone(),
                Router::new()
                    .route("/media/{key}", get(download))
                    .route("/", get(connect))
                    .with_state(fake),
            )
        })
        .await
    }

    pub fn send_event(&self, eventtype: &str) {
        let event = json!({"msgid": format!("event{}", self.journal.serial()), "msgtype": "event", "event": {"eventtype": eventtype}});
        self.callbacks.lock().push_back(("aibot_event_callback", event));
    }

    async fn converse(&self, socket: &mut WebSocket) -> Option<()> {
        let mut conversation = Conversation::default();
        while !std::mem::take(&mut self.link.lock().drop_now) {
            let mut outgoing = Vec::new();
            if let Ok(received) = tokio::time::timeout(TICK, socket.recv()).await {
                let frame: Value = serde_json::from_slice(&received?.ok()?.into_data()).ok()?;
                let mut answer = match self.journal.enter(text(&frame["cmd"]), &frame["body"]).await
                {
                    Some(planned) => serde_json::from_slice(
                        &axum::body::to_bytes(planned.into_body(), usize::MAX).await.ok()?,
                    )
                    .ok()?,
                    None if text(&frame["cmd"]).starts_with("aibot_upload") => {
                        self.upload(&frame, &mut conversation)
                    }
                    None => {
                        json!({"errcode": self.perform(&frame, &mut conversation), "errmsg": "ok"})
                    }
                };
                answer["headers"] = frame["headers"].clone();
                outgoing.push(answer);
            }
            if self.link.lock().deaf {
                continue;
            }
            // A connection whose server is dead may not have noticed yet, and would swallow these.
            let is_live = conversation.subscribed && self.webhook.is_up();
            for (cmd, body) in
                if is_live { std::mem::take(&mut *self.callbacks.lock()) } else { VecDeque::new() }
            {
                let id = format!("callback{}", self.journal.serial());
                conversation.chats.extend(
                    (cmd == "aibot_msg_callback").then(|| (id.clone(), chat_of(&body).to_owned())),
                );
                outgoing.push(json!({"cmd": cmd, "headers": {"req_id": id}, "body": body}));
            }
            for frame in outgoing {
                socket.send(Message::text(frame.to_string())).await.ok()?;
            }
        }
        None
    }

    fn upload(
        &self,
        frame: &Value,
        Conversation { upload: (outline, chunks), .. }: &mut Conversation,
    ) -> Value {
        let body = &frame["body"];
        match text(&frame["cmd"]) {
            "aibot_upload_media_init" => (*outline, *chunks) = (body.clone(), Vec::new()),
            "aibot_upload_media_chunk" if body["chunk_index"] == chunks.len() => chunks.extend(
                STANDARD
                    .decode(text(&body["base64_data"]))
                    .ok()
                    .filter(|chunk| chunk.len() <= 512 << 10),
            ),
            _ if outline["total_chunks"] == chunks.len()
                && outline["md5"] == hex::encode(Md5::digest(chunks.concat())) =>
            {
                return json!({"errcode": 0, "body": {"media_id": self.journal.stock(text(&outline["filename"]), &chunks.concat())}});
            }
            _ => self.journal.violation("a broken upload"),
        }
        json!({"errcode": 0, "body": {"upload_id": "upload"}})
    }

    /// Returns the `errcode`.
    fn perform(&self, frame: &Value, conversation: &mut Conversation) -> i64 {
        let body = &frame["body"];
        match (text(&frame["cmd"]), text(&body["msgtype"])) {
            ("aibot_subscribe", _) => {
                conversation.subscribed = body["bot_id"] == BOT_ID && body["secret"] == BOT_SECRET;
                return if conversation.subscribed { 0 } else { 853_000 };
            }
            _ if !conversation.subscribed => return 846_609,
            ("ping", _) => {}
            ("aibot_respond_msg", "stream") if body["stream"]["id"].is_string() => {
                let Some(chat) = conversation.chats.get(text(&frame["headers"]["req_id"])) else {
                    return 846_605;
                };
                if body["stream"]["content"] == "" {
                    self.journal.violation("a stream needs visible text");
                }
                show_stream(&self.journal, chat, &body["stream"]);
            }
            ("aibot_send_msg", "markdown")
                if body["chat_type"]
                    != if text(&body["chatid"]).starts_with("wr") { 1 } else { 2 } =>
            {
                show_robots_answer(
                    &self.journal,
                    text(&body["chatid"]),
                    text(&body["markdown"]["content"]),
                );
            }
            ("aibot_send_msg", _) if show_extra(&self.journal, text(&body["chatid"]), body) => {}
            _ => {
                self.journal.violation(format!("an unexpected frame: {frame}"));
                return 40008;
            }
        }
        0
    }
}

async fn connect(State(fake): State<FakeWeComSocket>, upgrade: WebSocketUpgrade) -> Response {
    if let Some(planned) = fake.journal.enter("connect", &Value::Null).await {
        return planned;
    }
    upgrade.on_upgrade(async move |mut socket| {
        fake.link.lock().connections += 1;
        fake.converse(&mut socket).await;
        fake.link.lock().connections -= 1;
    })
}

#[async_trait]
impl FakePlatform for FakeWeComSocket {
    fn name(&self) -> &'static str {
        "wecom"
    }

    fn keys(&self) -> String {
        format!(
            "bot_id = \"{BOT_ID}\"\nsecret = \"{BOT_SECRET}\"\nsocket_url = \"{}\"\nbot_name = \"Team Helper\"\nping_seconds = 1\n",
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
        robot_user(user)
    }

    fn group_chat(&self, group: u32) -> Option<String> {
        Some(robot_group(group))
    }

    async fn say(&self, user: u32, group: Option<u32>, text: &str) {
        let message = robot_message(&format!("msg{}", self.journal.serial()), user, group, text);
        self.callbacks.lock().push_back(("aibot_msg_callback", message));
    }

    async fn send_file(&self, user: u32, name: &str, bytes: &[u8]) {
        let mut message = robot_message(&format!("msg{}", self.journal.serial()), user, None, "");
        attach(&self.journal, &mut message, &self.url.replacen("ws", "http", 1), name, bytes).await;
        message["file"]["aeskey"] = json!(STANDARD.encode(KEY));
        self.callbacks.lock().push_back(("aibot_msg_callback", message));
    }

    async fn press(&self, user: u32, group: Option<u32>, command: &str) {
        let press = as_press(
            robot_message(&format!("event{}", self.journal.serial()), user, group, ""),
            command,
        );
        self.callbacks.lock().push_back(("aibot_event_callback", press));
    }
}
