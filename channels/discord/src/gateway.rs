//! The Gateway connection: hello, identify or resume, heartbeats, and dispatches in order.
//!
//! Discord keeps no queue and takes no acknowledgement. What protects a message is resuming, from
//! a sequence number that moves past it only once it is stored. Where the session is lost, the
//! channels that we know are read from history.

use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use parlor_channel::{
    Event, Fault, Host, http,
    socket::{self, Message, Socket},
};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};
use serenity::model::{gateway::GatewayIntents, id::UserId};
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep_until, timeout};

use crate::{
    directory::Directory,
    dispatch::{Dispatched, Reader},
    known::KnownChannels,
    message::User,
    rest::{BAD_TOKEN, Rest, fetch, perform},
};

const DISPATCH: u8 = 0;
const HEARTBEAT: u8 = 1;
const IDENTIFY: u8 = 2;
const RESUME: u8 = 6;
const RECONNECT: u8 = 7;
const INVALID_SESSION: u8 = 9;
const HELLO: u8 = 10;
const HEARTBEAT_ACK: u8 = 11;

const MAX_FAILED_RESUMES: u32 = 3;
/// Discord keeps a session for a few minutes, and its address may not outlast it.
const SESSION_LIFETIME: Duration = Duration::from_secs(600);
const CATCH_UP_PAUSE: Duration = Duration::from_millis(50);
const CATCH_UP_RETRY: Duration = Duration::from_secs(10);
/// Discord resets the token of a bot that uses up its daily identifies.
const SPARE_IDENTIFIES: u64 = 20;

#[derive(Deserialize)]
struct Endpoint {
    url: String,
    session_start_limit: Option<StartLimit>,
}

#[derive(Deserialize)]
struct StartLimit {
    remaining: u64,
    /// In milliseconds.
    reset_after: f64,
}

async fn discover(rest: &Rest) -> Result<Endpoint, Fault> {
    fetch(rest.request(Method::GET, "/gateway/bot")).await.map_err(|error| match error.fault {
        // Repeating a bad token gets the server's address banned.
        Fault::Misconfigured(reason) => Fault::Rejected(reason),
        Fault::Rejected(reason) => Fault::Passing(reason),
        other => other,
    })
}

pub struct Gateway {
    rest: Rest,
    intents: GatewayIntents,
    session: Option<Session>,
    known: KnownChannels,
    /// The two above as the inbox has them. With `None`, they are to be read from there.
    stored_cursor: Option<String>,
    failed_resumes: u32,
    /// When we first failed to get back into the session.
    resuming_since: Option<Instant>,
    directory: Directory,
}

/// Stored in the channel's cursor, so that a restart can resume too.
#[derive(Serialize, Deserialize)]
struct Session {
    session_id: String,
    resume_gateway_url: String,
    user_id: UserId,
    seq: u64,
}

#[derive(Deserialize)]
struct Frame {
    op: u8,
    d: Option<Box<RawValue>>,
    s: Option<u64>,
    t: Option<String>,
}

impl Frame {
    fn data(&self) -> &str {
        self.d.as_deref().map_or("null", RawValue::get)
    }
}

impl Gateway {
    pub fn new(rest: Rest) -> Self {
        let intents = GatewayIntents::GUILDS
            | GatewayIntents::GUILD_MESSAGES
            | GatewayIntents::DIRECT_MESSAGES
            | GatewayIntents::MESSAGE_CONTENT;
        let directory = Directory::default();
        Self {
            rest,
            intents,
            session: None,
            known: KnownChannels::default(),
            stored_cursor: None,
            failed_resumes: 0,
            resuming_since: None,
            directory,
        }
    }

    /// Runs one connection. It is dropped without a close frame, which would end the session.
    pub async fn run(&mut self, host: &Host) -> Result<(), Fault> {
        if self.stored_cursor.is_none() {
            let cursor = self.stored_cursor.insert(host.inbox.cursor().await?.unwrap_or_default());
            (self.session, self.known) = serde_json::from_str(cursor).unwrap_or_default();
        }
        let (url, opening) = self.opening().await?;
        let url = format!("{}/?v=10&encoding=json", url.trim_end_matches('/'));
        let mut socket = socket::connect(&self.rest.http, &url).await?;
        let period = self.hello(&mut socket).await?;
        self.failed_resumes += u32::from(opening["op"] == RESUME);
        send(&mut socket, opening).await?;

        let mut beats = interval_at(Instant::now() + period.mul_f64(fastrand::f64()), period);
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut acknowledged, mut catch_up_at) = (true, Instant::now());
        loop {
            tokio::select! {
                // An acknowledgement may be waiting behind dispatches.
                biased;
                frame = self.next_frame(&mut socket) => match frame? {
                    frame @ Frame { op: DISPATCH, .. } => self.dispatch(host, &frame).await?,
                    Frame { op: HEARTBEAT, .. } => send(&mut socket, self.heartbeat()).await?,
                    Frame { op: HEARTBEAT_ACK, .. } => acknowledged = true,
                    Frame { op: RECONNECT, .. } => return Err(passing("Discord asked to reconnect")),
                    frame @ Frame { op: INVALID_SESSION, .. } => {
                        self.session.take_if(|_| frame.data() != "true");
                        return Err(passing("Discord ended the session"));
                    }
                    Frame { op, .. } => tracing::info!(op, "skipped a frame of an unknown kind"),
                },
                _ = beats.tick() => {
                    if !std::mem::take(&mut acknowledged) {
                        return Err(passing("Discord stopped answering heartbeats"));
                    }
                    send(&mut socket, self.heartbeat()).await?;
                    self.commit(host, Vec::new()).await?;
                }
                () = sleep_until(catch_up_at), if self.session.is_some() && self.known.behind().next().is_some() => {
                    catch_up_at = Instant::now() + self.catch_up(host).await?;
                }
            }
        }
    }

    /// Where to connect, and the first frame to send there.
    async fn opening(&mut self) -> Result<(String, Value), Fault> {
        let forgotten =
            self.resuming_since.get_or_insert_with(Instant::now).elapsed() > SESSION_LIFETIME;
        self.session.take_if(|_| forgotten || self.failed_resumes >= MAX_FAILED_RESUMES);
        let token = self.rest.token.expose();
        if let Some(Session { session_id, resume_gateway_url, seq, .. }) = &self.session {
            let resume = json!({"token": token, "session_id": session_id, "seq": seq});
            return Ok((resume_gateway_url.clone(), json!({"op": RESUME, "d": resume})));
        }
        let endpoint = discover(&self.rest).await?;
        if let Some(limit) = endpoint.session_start_limit
            && limit.remaining <= SPARE_IDENTIFIES
        {
            return Err(Fault::throttled(limit.reset_after / 1000.0));
        }
        let properties =
            json!({"os": std::env::consts::OS, "browser": "parlor", "device": "parlor"});
        let identify =
            json!({"token": token, "intents": self.intents.bits(), "properties": properties});
        Ok((endpoint.url, json!({"op": IDENTIFY, "d": identify})))
    }

    /// The heartbeat's period.
    async fn hello(&mut self, socket: &mut Socket) -> Result<Duration, Fault> {
        let no_hello = || passing("Discord did not say hello");
        let frame =
            timeout(http::TIMEOUT, self.next_frame(socket)).await.map_err(|_| no_hello())??;
        let data: Value = serde_json::from_str(frame.data()).unwrap_or_default();
        let period = data["heartbeat_interval"].as_u64().filter(|ms| frame.op == HELLO && *ms > 0);
        period.map(Duration::from_millis).ok_or_else(no_hello)
    }

    fn heartbeat(&self) -> Value {
        json!({"op": HEARTBEAT, "d": self.session.as_ref().map(|session| session.seq)})
    }

    async fn next_frame(&mut self, socket: &mut Socket) -> Result<Frame, Fault> {
        loop {
            match socket.next().await.transpose()? {
                Some(Message::Text(text)) => match serde_json::from_str(&text) {
                    Ok(frame) => return Ok(frame),
                    Err(error) => tracing::warn!(%error, "skipped an unreadable frame"),
                },
                Some(Message::Close(Some(close))) => return Err(self.closed(close.code.into())),
                Some(Message::Close(None)) | None => {
                    return Err(passing("Discord closed the socket"));
                }
                Some(_) => {}
            }
        }
    }

    fn closed(&mut self, code: u16) -> Fault {
        let stop = |advice: &str| Fault::Rejected(format!("{advice} (close code {code})"));
        match code {
            4014 if self.intents.contains(GatewayIntents::MESSAGE_CONTENT) => {
                self.intents.remove(GatewayIntents::MESSAGE_CONTENT);
                self.session = None;
                passing("the Message Content intent is off, so only mentions and DMs can be read")
            }
            4004 => stop(BAD_TOKEN),
            4013 | 4014 => {
                stop("Discord refused the bot's intents: check them in the developer portal")
            }
            4010..=4012 => stop("Discord wants sharding or another API version"),
            _ => {
                self.session.take_if(|_| matches!(code, 4003 | 4007 | 4009));
                Fault::Passing(format!("Discord closed the socket with code {code}"))
            }
        }
    }

    async fn dispatch(&mut self, host: &Host, frame: &Frame) -> Result<(), Fault> {
        let name = frame.t.as_deref().unwrap_or_default();
        if name == "READY" {
            self.session = Some(ready(frame)?);
            self.known.fall_behind();
        }
        let Some(mut reader) = self.reader() else { return Ok(()) };
        let Dispatched { events, response } =
            reader.dispatch(name, frame.data()).await.unwrap_or_default();
        if let (Some(session), Some(seq)) = (&mut self.session, frame.s) {
            session.seq = seq;
        }
        if matches!(name, "READY" | "RESUMED") {
            self.commit(host, events).await?;
            (self.failed_resumes, self.resuming_since) = (0, None);
            host.health.up();
        } else if events.iter().all(|event| matches!(event, Event::Overheard(_))) {
            // Chatter is not worth a write: the next heartbeat stores how far we have come.
            host.inbox.accept(events, None).await.inspect_err(|_| self.stored_cursor = None)?;
        } else {
            self.commit(host, events).await?;
        }
        if let Some((path, body)) = response {
            let request = self.rest.request(Method::POST, &path).json(&body);
            tokio::spawn(async move {
                if let Err(error) = perform(request).await {
                    tracing::warn!(fault = %error.fault, "could not acknowledge an interaction");
                }
            });
        }
        Ok(())
    }

    /// Reads one page of one channel, and returns how long to wait before the next.
    async fn catch_up(&mut self, host: &Host) -> Result<Duration, Fault> {
        let channel = self.known.behind().next();
        let Some((mut reader, channel)) = self.reader().zip(channel) else {
            return Ok(CATCH_UP_RETRY);
        };
        match reader.catch_up(channel).await {
            Ok(events) => self.commit(host, events).await.map(|()| CATCH_UP_PAUSE),
            Err(Fault::Throttled(wait)) => Ok(wait),
            Err(fault) => {
                tracing::warn!(%fault, "could not catch up yet");
                Ok(CATCH_UP_RETRY)
            }
        }
    }

    fn reader(&mut self) -> Option<Reader<'_>> {
        let me = self.session.as_ref()?.user_id;
        Some(Reader {
            me,
            rest: &self.rest,
            directory: &mut self.directory,
            known: &mut self.known,
        })
    }

    /// Stores the events, and with them how far we have come. If that fails, the next connection
    /// starts from what was stored before.
    async fn commit(&mut self, host: &Host, events: Vec<Event>) -> Result<(), Fault> {
        let cursor = Some(json!((&self.session, &self.known)).to_string());
        if self.stored_cursor.take() != cursor || !events.is_empty() {
            host.inbox.accept(events, cursor.clone()).await?;
        }
        self.stored_cursor = cursor;
        Ok(())
    }
}

fn ready(frame: &Frame) -> Result<Session, Fault> {
    #[derive(Deserialize)]
    struct Ready {
        session_id: String,
        resume_gateway_url: String,
        user: User,
    }
    let Ready { session_id, resume_gateway_url, user } = serde_json::from_str(frame.data())
        .map_err(|error| Fault::Passing(format!("unreadable READY: {error}")))?;
    Ok(Session { session_id, resume_gateway_url, user_id: user.id, seq: 0 })
}

async fn send(socket: &mut Socket, frame: Value) -> Result<(), Fault> {
    Ok(socket.send(Message::text(frame.to_string())).await?)
}

fn passing(reason: &str) -> Fault {
    Fault::Passing(reason.to_owned())
}
