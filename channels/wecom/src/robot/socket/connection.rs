//! One socket carries callbacks in and requests out. Each request is answered under its `req_id`,
//! and has been sent only when that answer says so.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::{Duration, Instant},
};

use parlor_channel::{
    Fault, Host, ReplyHandle, Secret,
    socket::{Heard, Message, Watched},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot, watch};

use crate::{
    answer::Answer,
    robot::message::{self, Reading},
};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);
const CALLBACK_LIFETIME: Duration = Duration::from_secs(24 * 3600);
const NOT_SUBSCRIBED: i64 = 846_609;
const SUBSCRIPTION: &str = "subscribe";

pub struct Credentials {
    pub bot_id: String,
    pub secret: Secret,
}

pub struct Connection {
    pub http: reqwest::Client,
    url: String,
    credentials: Credentials,
    robot_name: Option<String>,
    ping_period: Duration,
    /// The way to the latest subscribed socket. It closes with that socket.
    requests: watch::Sender<Option<mpsc::UnboundedSender<Request>>>,
    ids: AtomicU64,
}

struct Request {
    id: String,
    frame: Message,
    answer: oneshot::Sender<Answer>,
}

fn frame(command: &str, id: &str, body: Option<Value>) -> Message {
    let mut frame = json!({"cmd": command, "headers": {"req_id": id}});
    if let Some(body) = body {
        frame["body"] = body;
    }
    Message::text(frame.to_string())
}

impl Connection {
    pub fn new(
        http: reqwest::Client,
        url: String,
        credentials: Credentials,
        robot_name: Option<String>,
        ping_period: Duration,
    ) -> Self {
        let ids = AtomicU64::new(jiff::Timestamp::now().as_microsecond().unsigned_abs());
        Self { http, url, credentials, robot_name, ping_period, requests: Default::default(), ids }
    }

    pub fn fresh_id(&self) -> String {
        format!("parlor_{}", self.ids.fetch_add(1, Ordering::Relaxed))
    }

    pub async fn request(&self, command: &str, id: String, body: Value) -> Result<Answer, Fault> {
        let (sender, answer) = oneshot::channel();
        let request = Request { frame: frame(command, &id, Some(body)), id, answer: sender };
        // With no socket to take it, the request is dropped, and its answer fails at once.
        let _ = self.requests.borrow().as_ref().map(|requests| requests.send(request));
        match tokio::time::timeout(ANSWER_TIMEOUT, answer).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(_)) => Err(Fault::Passing("not connected to WeCom".into())),
            Err(_) => Err(Fault::Passing("WeCom did not acknowledge the message".into())),
        }
    }

    pub async fn run(&self, host: &Host) -> Result<(), Fault> {
        let mut socket = Watched::connect(&self.http, &self.url, self.ping_period).await?;
        let Credentials { bot_id, secret } = &self.credentials;
        socket
            .send(frame(
                "aibot_subscribe",
                SUBSCRIPTION,
                Some(json!({"bot_id": bot_id, "secret": secret.expose()})),
            ))
            .await?;

        let (sender, mut requests) = mpsc::unbounded_channel::<Request>();
        let mut until_subscribed = Some(sender);
        // A message's frames share one id, so a late answer must go to the frame that it is for.
        let mut awaited = Vec::<(String, Instant, oneshot::Sender<Answer>)>::new();
        loop {
            let heard = tokio::select! {
                heard = socket.next() => heard?,
                Some(Request { id, frame, answer }) = requests.recv() => {
                    awaited.retain(|(_, sent_at, _)| sent_at.elapsed() < 2 * ANSWER_TIMEOUT);
                    // Its answer would be taken for the one that is overdue.
                    if awaited.iter().any(|(other, _, earlier)| *other == id && earlier.is_closed()) {
                        continue;
                    }
                    awaited.push((id, Instant::now(), answer));
                    socket.send(frame).await?;
                    continue;
                }
            };
            let received = match heard {
                Heard::Frame(bytes) => parse(&bytes),
                // Unanswered pings would hide that the subscription never was.
                Heard::TimeToPing if until_subscribed.is_some() => continue,
                Heard::TimeToPing => {
                    socket.send(frame("ping", &self.fresh_id(), None)).await?;
                    continue;
                }
            };
            let id = received["headers"]["req_id"].as_str().unwrap_or_default();
            match Answer::deserialize(&received) {
                Ok(answer) if id == SUBSCRIPTION => {
                    answer.success().map_err(Fault::worth_retrying)?;
                    self.requests.send_replace(until_subscribed.take());
                    host.health.up();
                }
                Ok(Answer { errcode: NOT_SUBSCRIBED, .. }) => {
                    return Err(Fault::Passing("WeCom dropped the subscription".into()));
                }
                Ok(answer) => {
                    let position = awaited.iter().position(|(other, ..)| other == id);
                    position.and_then(|position| awaited.remove(position).2.send(answer).ok());
                }
                Err(_) => self.take_callback(host, id, &received["body"]).await?,
            }
        }
    }

    async fn take_callback(&self, host: &Host, id: &str, body: &Value) -> Result<(), Fault> {
        if body["event"]["eventtype"] == "disconnected_event" {
            return Err(Fault::Displaced(
                "another program has connected as this robot: stop it".into(),
            ));
        }
        let handle = ReplyHandle::new(id).expiring(CALLBACK_LIFETIME);
        match message::read(body, self.robot_name.as_deref(), handle) {
            Some(Reading::Event(event)) => host.inbox.accept(vec![event], None).await,
            Some(Reading::Poll { .. }) | None => Ok(()),
        }
    }
}

/// WeCom leaves control characters unescaped in strings, which JSON forbids.
fn parse(bytes: &[u8]) -> Value {
    let text = String::from_utf8_lossy(bytes)
        .replace(|character| character < ' ' && !matches!(character, '\t' | '\n'), "");
    let escaped = || serde_json::from_str(&text.trim().replace('\n', "\\n").replace('\t', "\\t"));
    serde_json::from_str(&text).or_else(|_| escaped()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn raw_control_characters_do_not_lose_a_frame() {
        assert_eq!(parse(b"{\"a\":\"x\x01\ny\"}\n"), json!({"a": "x\ny"}));
        assert_eq!(parse(b"{\n\t\"a\": 1\r\n}"), json!({"a": 1}));
    }
}
