//! Calls are named `connect`, `identify`, `resume` and `heartbeat`.

use axum::{
    extract::{
        Path, RawQuery, State, WebSocketUpgrade,
        ws::{CloseFrame, Message, WebSocket},
    },
    http::HeaderMap,
    response::Response,
};
use serde_json::{Value, json};

use super::{BOT_ID, FakeDiscord, GUILD_ID, TOKEN, bot, rest::roles};
use crate::loopback::{TICK, socket_url};

const MESSAGE_CONTENT: u64 = 1 << 15;

/// The session, and the ways in which a test can make the Gateway misbehave.
#[derive(Default)]
pub struct GatewayState {
    session_id: Option<String>,
    resume_url: String,
    /// The session's dispatches. A frame's sequence number is its position, from 1.
    pub(super) dispatched: Vec<Value>,
    pub connections: usize,
    /// Heartbeats go unanswered.
    pub deaf: bool,
    /// Each open connection is closed with this code.
    pub close_now: Option<u16>,
    pub close_on_resume: Option<u16>,
    pub close_on_identify: Option<u16>,
    pub content_intent_off: bool,
}

impl GatewayState {
    pub fn forget_session(&mut self) {
        self.session_id = None;
    }

    pub(super) fn add(&mut self, name: &str, data: &Value) -> bool {
        if self.session_id.is_some() {
            self.dispatched
                .push(json!({"op": 0, "s": self.dispatched.len() + 1, "t": name, "d": data}));
        }
        self.session_id.is_some()
    }
}

pub async fn connect(
    State(fake): State<FakeDiscord>,
    Path(door): Path<String>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    upgrade: WebSocketUpgrade,
) -> Response {
    if let Some(planned) = fake.journal.enter("connect", &json!(door)).await {
        return planned;
    }
    if !query.is_some_and(|query| query.starts_with("v=10&encoding=json")) {
        fake.journal.violation("the Gateway needs a version and an encoding");
    }
    upgrade.on_upgrade(async move |mut socket| {
        fake.gateway.lock().connections += 1;
        fake.gateway.lock().resume_url = socket_url(&headers, "/gateway/resume");
        if let Some(code) = converse(&fake, &mut socket, &door).await {
            let _ = socket.send(Message::Close(Some(CloseFrame { code, reason: "".into() }))).await;
            while let Some(Ok(_)) = socket.recv().await {}
        }
        fake.gateway.lock().connections -= 1;
    })
}

/// Returns the code to close with, unless the client has gone.
async fn converse(fake: &FakeDiscord, socket: &mut WebSocket, door: &str) -> Option<u16> {
    let mut outgoing =
        vec![json!({"op": 10, "d": {"heartbeat_interval": 1500}, "s": null, "t": null})];
    // How many dispatches the client has, once it has identified or resumed.
    let mut delivered = None;
    loop {
        for frame in outgoing.drain(..) {
            socket.send(Message::text(frame.to_string())).await.ok()?;
        }
        let received = tokio::time::timeout(TICK, socket.recv()).await;
        let mut state = fake.gateway.lock();
        match received {
            Ok(Some(Ok(Message::Text(text)))) => {
                let frame: Value = serde_json::from_str(&text).unwrap();
                match answer(fake, &mut state, &frame, door, &mut delivered) {
                    Ok(frame) => outgoing.extend(frame),
                    Err(code) => return Some(code),
                }
            }
            Ok(Some(Ok(Message::Close(Some(CloseFrame { code: 1000 | 1001, .. }))))) => {
                return state.session_id.take().and(None);
            }
            Ok(_) => return None,
            Err(_) => {}
        }
        if let Some(code) = state.close_now.take() {
            return Some(code);
        }
        if let Some(delivered) = delivered.as_mut().filter(|_| !state.deaf) {
            outgoing.extend_from_slice(&state.dispatched[*delivered..]);
            *delivered = state.dispatched.len();
        }
    }
}

fn answer(
    fake: &FakeDiscord,
    state: &mut GatewayState,
    frame: &Value,
    door: &str,
    delivered: &mut Option<usize>,
) -> Result<Option<Value>, u16> {
    let data = &frame["d"];
    match frame["op"].as_u64() {
        Some(1) => {
            fake.journal.note("heartbeat", data);
            return Ok((!state.deaf).then(|| json!({"op": 11})));
        }
        Some(2 | 6) if data["token"] != TOKEN => return Err(4004),
        Some(2 | 6) if delivered.is_some() => return Err(4005),
        Some(2) => {
            fake.journal.note("identify", data);
            let intents = data["intents"]
                .as_u64()
                .filter(|_| data["properties"].is_object())
                .ok_or(4013_u16)?;
            let forbidden =
                (state.content_intent_off && intents & MESSAGE_CONTENT != 0).then_some(4014);
            state.close_on_identify.or(forbidden).map_or(Ok(()), Err)?;
            let session_id =
                state.session_id.insert(format!("session-{}", fake.journal.serial())).clone();
            state.dispatched.clear();
            let ready = json!({"v": 10, "user": bot(), "application": {"id": BOT_ID, "flags": 0}, "guilds": [{"id": GUILD_ID, "unavailable": true}], "session_id": session_id, "resume_gateway_url": state.resume_url});
            state.add("READY", &ready);
            state.add("GUILD_CREATE", &json!({"id": GUILD_ID, "roles": roles(), "threads": []}));
            *delivered = Some(0);
        }
        Some(6) => {
            fake.journal.note("resume", data);
            state.close_on_resume.map_or(Ok(()), Err)?;
            if door != "resume" || data["session_id"] != json!(state.session_id) {
                return Ok(Some(json!({"op": 9, "d": false})));
            }
            let seq = data["seq"].as_u64().map(|seq| seq as usize);
            *delivered = Some(seq.filter(|seq| *seq <= state.dispatched.len()).ok_or(4007_u16)?);
            state.add("RESUMED", &json!({}));
        }
        _ => return Err(4001),
    }
    Ok(None)
}
