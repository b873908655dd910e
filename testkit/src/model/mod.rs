//! A scripted model that speaks Anthropic Messages and OpenAI Chat Completions.
//!
//! With no script it answers `re: <what the person said>`, and `done` after tool results.

mod anthropic;
mod chat;
mod script;

use std::{collections::VecDeque, convert::Infallible};

use axum::{
    Json, Router,
    body::Body,
    extract::State,
    http::{HeaderMap, Uri},
    response::{IntoResponse, Response},
    routing::post,
};
use futures_util::StreamExt;
use serde_json::{Value, json};

pub use self::script::{Ending, Gate, Step};
use crate::{
    Journal, Shared, eventually,
    loopback::{items, respond, serve},
};

pub const KEY: &str = "dummy-model-key-5821";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Api {
    #[default]
    Anthropic,
    Chat,
}

/// A request, in either format.
#[derive(Clone, Debug)]
pub struct Request {
    pub body: Value,
    pub system: String,
    pub blocks: Vec<Block>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Block {
    User(String),
    Assistant(String),
    Call { name: String, arguments: Value },
    Result(String),
}

impl Request {
    /// What the person said last, without the `[12:00 …]` before it.
    pub fn words(&self) -> &str {
        let last = self.blocks.iter().rev().find_map(|block| match block {
            Block::User(text) => Some(text.as_str()),
            _ => None,
        });
        let last = last.unwrap_or_default();
        let is_header = |start: &usize| last.as_bytes().get(start + 3) == Some(&b':');
        let header = last.match_indices('[').map(|(start, _)| start).rfind(is_header).unwrap_or(0);
        last[header..].split_once("] ").map_or("", |(_, words)| words)
    }

    /// The results since the person last spoke.
    pub fn results(&self) -> Vec<&str> {
        let turn =
            self.blocks.rsplit(|block| matches!(block, Block::User(_))).next().unwrap_or_default();
        turn.iter()
            .filter_map(
                |block| if let Block::Result(text) = block { Some(text.as_str()) } else { None },
            )
            .collect()
    }

    pub fn mentions(&self, text: &str) -> usize {
        self.body.to_string().matches(text).count()
    }
}

#[derive(Clone)]
pub struct FakeModel {
    url: String,
    pub journal: Journal,
    state: Shared<Memory>,
}

#[derive(Default)]
struct Memory {
    scripts: Vec<(String, VecDeque<Step>)>,
    requests: Vec<Request>,
    context_bytes: Option<usize>,
}

impl FakeModel {
    pub async fn start() -> Self {
        serve(|url| {
            let fake = Self { url, journal: Journal::default(), state: Shared::default() };
            let routes = Router::new()
                .route("/v1/messages", post(complete))
                .route("/v1/chat/completions", post(complete));
            (fake.clone(), routes.with_state(fake))
        })
        .await
    }

    pub fn base_url(&self, api: Api) -> String {
        format!("{}{}", self.url, if api == Api::Chat { "/v1" } else { "" })
    }

    /// The keys that connect a model to this fake.
    pub fn keys(&self, api: Api) -> String {
        let name = if api == Api::Chat { "openai" } else { "anthropic" };
        format!("api = \"{name}\"\nbase_url = \"{}\"\napi_key = \"{KEY}\"\n", self.base_url(api))
    }

    /// Requests whose last words hold `marker` get these steps, one each.
    pub fn script(&self, marker: &str, steps: impl IntoIterator<Item = Step>) {
        self.state.lock().scripts.push((marker.to_owned(), steps.into_iter().collect()));
    }

    /// Refuses requests whose messages are longer.
    pub fn limit_context(&self, bytes: usize) {
        self.state.lock().context_bytes = Some(bytes);
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().requests.clone()
    }

    pub fn last_request(&self) -> Request {
        self.state.lock().requests.last().cloned().expect("the model was not called")
    }

    /// The latest request whose last words hold `marker`, once there is one.
    pub async fn request_for(&self, marker: &str) -> Request {
        let find = || {
            self.state
                .lock()
                .requests
                .iter()
                .rfind(|request| request.words().contains(marker))
                .cloned()
        };
        eventually(&format!("a request with {marker}"), find).await
    }

    fn next_step(&self, request: Request) -> Step {
        let mut state = self.state.lock();
        let (words, length) = (request.words(), request.body["messages"].to_string().len());
        let step = if state.context_bytes.is_some_and(|limit| length > limit) {
            Step::status(400, "prompt is too long: 213462 tokens > 200000 maximum")
        } else {
            let mut scripts = state.scripts.iter_mut().filter(|(marker, _)| words.contains(marker));
            scripts.find_map(|(_, steps)| steps.pop_front()).unwrap_or_else(|| {
                match request.blocks.last() {
                    Some(Block::Result(_)) => Step::say("done"),
                    _ => Step::say(&format!("re: {words}")),
                }
            })
        };
        state.requests.push(request);
        step
    }
}

async fn complete(
    State(fake): State<FakeModel>,
    uri: Uri,
    headers: HeaderMap,
    Json(body): Json<Value>,
) -> Response {
    let api = if uri.path().ends_with("/messages") { Api::Anthropic } else { Api::Chat };
    let refuse = |status, message: &str| {
        let error = json!({"type": if status == 400 { "invalid_request_error" } else { "api_error" }, "message": message});
        respond(
            status,
            if api == Api::Chat {
                json!({"error": error})
            } else {
                json!({"type": "error", "error": error})
            },
        )
    };
    let read = check_common(&body).and_then(|()| match api {
        Api::Anthropic => anthropic::read(&headers, &body),
        Api::Chat => chat::read(&headers, &body),
    });
    let step = match read {
        Ok((system, blocks)) => fake.next_step(Request { body: body.clone(), system, blocks }),
        Err(problem) => {
            fake.journal.violation(&problem);
            return refuse(400, &problem);
        }
    };
    if let Some(gate) = &step.gate {
        gate.pass().await;
    }
    if let Some((status, message)) = &step.refusal {
        return refuse(*status, message);
    }

    let ids: Vec<_> =
        step.calls.iter().map(|_| format!("call_{}", fake.journal.serial())).collect();
    let stream = match api {
        Api::Anthropic => anthropic::stream(&step, &ids, &body),
        Api::Chat => chat::stream(&step, &ids),
    };
    let chunks: Vec<_> =
        stream.as_bytes().chunks(if step.bytewise { 1 } else { 1 << 16 }).map(Vec::from).collect();
    let chunks = futures_util::stream::iter(chunks).then(|chunk| async {
        tokio::task::yield_now().await;
        Ok::<_, Infallible>(chunk)
    });
    let body = match step.ending {
        Ending::Silence => Body::from_stream(chunks.chain(futures_util::stream::pending())),
        _ => Body::from_stream(chunks),
    };
    ([("content-type", "text/event-stream")], body).into_response()
}

fn require(holds: bool, rule: &str) -> Result<(), String> {
    holds.then_some(()).ok_or_else(|| rule.to_owned())
}

fn is_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}

/// Each of these is refused by some current model.
fn check_common(body: &Value) -> Result<(), String> {
    for key in ["temperature", "top_p", "stop", "n", "tool_choice", "thinking"] {
        require(body.get(key).is_none(), &format!("{key} is not supported"))?;
    }
    require(
        body.as_object().is_some_and(|body| !body.values().any(Value::is_null)),
        "null is not allowed",
    )?;
    require(body["model"].is_string() && body["stream"] == true, "model and stream are required")?;
    let last = items(&body["messages"]).last();
    require(
        last.is_some_and(|last| last["role"] != "assistant"),
        "the conversation must end with a user message",
    )
}

/// Short pieces, so that a token such as `NO_REPLY` never arrives whole.
fn pieces(text: &str) -> Vec<String> {
    let characters: Vec<_> = text.chars().collect();
    characters.chunks(2.max(characters.len() / 40)).map(String::from_iter).collect()
}
