//! Calls are named `connect` and `ping`. An event goes again on each connection until it is
//! acknowledged with 200, and always in two parts, the second first.

use std::collections::HashSet;

use axum::{
    extract::{
        State, WebSocketUpgrade,
        ws::{Message, WebSocket},
    },
    http::HeaderMap,
    response::Response,
};
use prost::Message as _;
use serde_json::{Value, json};

use super::{APP_ID, APP_SECRET, FakeFeishu};
use crate::loopback::{TICK, socket_url};

const SERVICE: i32 = 33_554_540;

/// All is optional here, so that a required field that is missing can be seen.
#[derive(Clone, PartialEq, prost::Message)]
struct Frame {
    #[prost(uint64, optional, tag = "1")]
    seq_id: Option<u64>,
    #[prost(uint64, optional, tag = "2")]
    log_id: Option<u64>,
    #[prost(int32, optional, tag = "3")]
    service: Option<i32>,
    #[prost(int32, optional, tag = "4")]
    method: Option<i32>,
    #[prost(message, repeated, tag = "5")]
    headers: Vec<Pair>,
    #[prost(bytes = "vec", optional, tag = "8")]
    payload: Option<Vec<u8>>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Pair(#[prost(string, tag = "1")] String, #[prost(string, tag = "2")] String);

fn frame(id: u64, method: i32, headers: &[(&str, &str)], payload: &[u8]) -> Message {
    let headers =
        headers.iter().map(|(key, value)| Pair(key.to_string(), value.to_string())).collect();
    let frame = Frame {
        seq_id: Some(id),
        log_id: Some(u64::MAX - id),
        service: Some(SERVICE),
        method: Some(method),
        headers,
        payload: Some(payload.into()),
    };
    Message::binary(frame.encode_to_vec())
}

fn client_config() -> Value {
    json!({"ReconnectCount": -1, "ReconnectInterval": 120, "ReconnectNonce": 30, "PingInterval": 1})
}

pub fn endpoint(fake: &FakeFeishu, headers: &HeaderMap, body: &Value) -> Value {
    if body["AppID"] != APP_ID || body["AppSecret"] != APP_SECRET {
        return json!({"code": 1_000_040_345, "msg": "app_id or app_secret is invalid"});
    }
    let url = socket_url(
        headers,
        &format!("/ws/v2?device_id={}&service_id={SERVICE}", fake.journal.serial()),
    );
    json!({"code": 0, "msg": "", "data": {"URL": url, "ClientConfig": client_config()}})
}

pub async fn connect(State(fake): State<FakeFeishu>, upgrade: WebSocketUpgrade) -> Response {
    if let Some(planned) = fake.journal.enter("connect", &Value::Null).await {
        return planned;
    }
    upgrade.on_upgrade(async move |mut socket| {
        fake.link.lock().connections += 1;
        converse(&fake, &mut socket).await;
        fake.link.lock().connections -= 1;
    })
}

async fn converse(fake: &FakeFeishu, socket: &mut WebSocket) -> Option<()> {
    let mut sent = HashSet::new();
    while !std::mem::take(&mut fake.link.lock().drop_now) {
        let mut outgoing = match tokio::time::timeout(TICK, socket.recv()).await {
            Ok(received) => Vec::from_iter(answer(
                fake,
                &Frame::decode(received?.ok()?.into_data()).ok()?,
                &mut sent,
            )),
            Err(_) => Vec::new(),
        };
        if fake.link.lock().deaf {
            continue;
        }
        for (id, event) in
            fake.state.lock().unacknowledged.iter().filter(|(id, _)| sent.insert(**id))
        {
            let (first, second) = event.as_bytes().split_at(event.len() / 2);
            for (seq, part) in [("1", second), ("0", first)] {
                let headers = [
                    ("type", "event"),
                    ("message_id", &id.to_string()),
                    ("sum", "2"),
                    ("seq", seq),
                    ("trace_id", "t"),
                ];
                outgoing.push(frame(*id, 1, &headers, part));
            }
        }
        for message in outgoing {
            socket.send(message).await.ok()?;
        }
    }
    None
}

fn answer(fake: &FakeFeishu, received: &Frame, sent: &mut HashSet<u64>) -> Option<Message> {
    let has = |key: &str| received.headers.iter().any(|Pair(other, _)| other == key);
    match *received {
        Frame {
            seq_id: Some(0), log_id: Some(0), service: Some(SERVICE), method: Some(0), ..
        } => {
            fake.journal.note("ping", &Value::Null);
            return Some(frame(0, 0, &[("type", "pong")], client_config().to_string().as_bytes()));
        }
        Frame { seq_id: Some(id), log_id: Some(log), method: Some(1), .. }
            if log == u64::MAX - id && has("biz_rt") =>
        {
            let code =
                serde_json::from_slice::<Value>(received.payload()).unwrap_or_default()["code"]
                    .as_u64();
            if code == Some(200) {
                fake.state.lock().unacknowledged.remove(&id);
            }
            sent.remove(&id);
        }
        _ => fake.journal.violation(format!("an unexpected frame: {received:?}")),
    }
    None
}
