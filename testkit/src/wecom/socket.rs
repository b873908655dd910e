//! Calls are named `connect`, and by each frame's `cmd`. A planned refusal's body is its answer.

use std::collections::{HashMap, VecDeque};

use async_trait::async_trait;
use axum::{
    Router,
    extract::{
        State, WebSocketUpgrade,
        ws::{Message, WebSocket},
    },
    response::Response,
    routing::get,
};
use serde_json::{Value, json};

use super::{chat_of, robot_group, robot_message, robot_user, show_robots_answer};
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
}

impl FakeWeComSocket {
    pub async fn start() -> Self {
        serve(|url| {
            let (link, journal, webhook, callbacks) = Default::default();
            let fake =
                Self { url: url.replacen("http", "ws", 1), link, journal, webhook, callbacks };
            (fake.clone(), Router::new().route("/", get(connect)).with_state(fake))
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
                conversation.chats.insert(id.clone(), chat_of(&body).to_owned());
                outgoing.push(json!({"cmd": cmd, "headers": {"req_id": id}, "body": body}));
            }
            for frame in outgoing {
                socket.send(Message::text(frame.to_string())).await.ok()?;
            }
        }
        None
    }

    /// Returns the `errcode`.
    fn perform(&self, frame: &Value, conversation: &mut Conversation) -> i64 {
        let body = &frame["body"];
        let (chat, content) = match (text(&frame["cmd"]), text(&body["msgtype"])) {
            ("aibot_subscribe", _) => {
                conversation.subscribed = body["bot_id"] == BOT_ID && body["secret"] == BOT_SECRET;
                return if conversation.subscribed { 0 } else { 853_000 };
            }
            _ if !conversation.subscribed => return 846_609,
            ("ping", _) => return 0,
            ("aibot_respond_msg", "stream") if body["stream"]["id"].is_string() => {
                let Some(chat) = conversation.chats.get(text(&frame["headers"]["req_id"])) else {
                    return 846_605;
                };
                (chat.as_str(), &body["stream"]["content"])
            }
            ("aibot_send_msg", "markdown")
                if body["chat_type"]
                    != if text(&body["chatid"]).starts_with("wr") { 1 } else { 2 } =>
            {
                (text(&body["chatid"]), &body["markdown"]["content"])
            }
            _ => {
                self.journal.violation(format!("an unexpected frame: {frame}"));
                return 40008;
            }
        };
        if body["stream"]["finish"] != false {
            show_robots_answer(&self.journal, chat, text(content));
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
}
