//! A scripted model that speaks Anthropic Messages, and OpenAI Chat Completions and Responses.
//!
//! With no script it answers `re: <what the person said>`, `done` after tool results, and `a summary` when
//! asked for one.

mod anthropic;
mod cache;
mod chat;
mod request;
mod responses;
mod script;

use std::{collections::VecDeque, convert::Infallible, time::Duration};

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::State,
    http::{HeaderMap, HeaderName, Uri},
    response::{IntoResponse, Response},
    routing::post,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::StreamExt;
use serde_json::{Value, json};

use self::cache::{Cache, Mark};
pub use self::{
    cache::Usage,
    request::{Block, Request},
    script::{Ending, Gate, Step},
};
use crate::{
    Journal, Shared, eventually,
    loopback::{respond, serve, text},
};

pub const KEY: &str = "dummy-model-key-5821";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Api {
    #[default]
    Anthropic,
    Chat,
    Responses,
}

impl Api {
    pub const ALL: [Self; 3] = [Self::Anthropic, Self::Chat, Self::Responses];
}

/// A request that has passed its format's rules.
#[derive(Default)]
struct Reading {
    system: String,
    blocks: Vec<Block>,
    marks: Vec<Mark>,
}

#[derive(Clone)]
pub struct FakeModel {
    url: String,
    pub journal: Journal,
    state: Shared<Memory>,
}

type Test = Box<dyn Fn(&Request) -> bool + Send>;

#[derive(Default)]
struct Memory {
    scripts: Vec<(String, VecDeque<Step>)>,
    requests: Vec<Request>,
    context_bytes: Option<usize>,
    /// Requests for which the test holds get the step.
    rules: Vec<(Test, Step)>,
    cache: Cache,
}

impl FakeModel {
    pub async fn start() -> Self {
        serve(|url| {
            let fake = Self { url, journal: Journal::default(), state: Shared::default() };
            let routes = Router::new()
                .route("/v1/messages", post(complete))
                .route("/v1/chat/completions", post(complete))
                .route("/v1/responses", post(complete))
                .route("/v1/audio/transcriptions", post(transcribe));
            (fake.clone(), routes.with_state(fake))
        })
        .await
    }

    pub fn base_url(&self, api: Api) -> String {
        format!("{}{}", self.url, if api == Api::Anthropic { "" } else { "/v1" })
    }

    /// The keys that connect a model to this fake.
    pub fn keys(&self, api: Api) -> String {
        let name = ["anthropic", "openai", "openai-responses"][api as usize];
        format!("api = \"{name}\"\nbase_url = \"{}\"\napi_key = \"{KEY}\"\n", self.base_url(api))
    }

    /// The keys of a `[transcription]` that hears the text after an Ogg file's magic number.
    pub fn transcription_keys(&self) -> String {
        format!("base_url = \"{}/v1\"\napi_key = \"{KEY}\"\nmodel = \"whisper-1\"\n", self.url)
    }

    /// Requests whose last words hold `marker` get these steps, one each.
    pub fn script(&self, marker: &str, steps: impl IntoIterator<Item = Step>) {
        self.state.lock().scripts.push((marker.to_owned(), steps.into_iter().collect()));
    }

    /// From now on, requests for which `test` holds get this step. The latest rule counts first.
    pub fn whenever(&self, test: impl Fn(&Request) -> bool + Send + 'static, step: Step) {
        self.state.lock().rules.push((Box::new(test), step));
    }

    pub fn forget_rules(&self) {
        self.state.lock().rules.clear();
    }

    /// Moves the cache's clock.
    pub fn advance(&self, by: Duration) {
        self.state.lock().cache.now += by;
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

    fn next_step(&self, body: &Value, reading: Reading) -> (Step, Usage) {
        let mut state = self.state.lock();
        let (system, blocks) = (reading.system.clone(), reading.blocks.clone());
        let mut request = Request { body: body.clone(), system, blocks, usage: Usage::default() };
        let step = state.step_for(&request);
        if step.refusal.is_none() {
            request.usage =
                state.cache.serve(&format!("{}{}", body["model"], body["tools"]), &reading);
        }
        let usage = request.usage;
        state.requests.push(request);
        (step, usage)
    }
}

impl Memory {
    fn step_for(&mut self, request: &Request) -> Step {
        if self.context_bytes.is_some_and(|limit| format!("{:?}", request.blocks).len() > limit) {
            return Step::status(400, "prompt is too long: 213462 tokens > 200000 maximum");
        }
        if let Some((_, step)) = self.rules.iter().rfind(|(test, _)| test(request)) {
            return step.clone();
        }
        if request.asks_for_summary() {
            return Step::say("a summary");
        }
        let words = request.words();
        let mut scripts = self.scripts.iter_mut().filter(|(marker, _)| words.contains(marker));
        scripts.find_map(|(_, steps)| steps.pop_front()).unwrap_or_else(|| {
            match request.blocks.last() {
                Some(Block::Result(_) | Block::Image { .. }) => Step::say("done"),
                _ => Step::say(&format!("re: {words}")),
            }
        })
    }
}

async fn transcribe(headers: HeaderMap, bytes: Bytes) -> Response {
    let (body, upload) = crate::body::read(&headers, &bytes).await;
    let is_valid = headers["authorization"] == format!("Bearer {KEY}") && body["model"].is_string();
    match upload.filter(|audio| is_valid && audio.field == "file" && audio.name.ends_with(".ogg")) {
        Some(audio) => respond(200, json!({"text": String::from_utf8_lossy(&audio.bytes[4..])})),
        None => respond(400, json!({"error": {"message": "Invalid file format"}})),
    }
}

async fn complete(
    State(fake): State<FakeModel>,
    uri: Uri,
    headers: HeaderMap,
    Json(body): Json<Value>,
) -> Response {
    let (api, reading) = match uri.path() {
        "/v1/messages" => (Api::Anthropic, anthropic::read(&headers, &body)),
        "/v1/responses" => (Api::Responses, responses::read(&headers, &body)),
        _ => (Api::Chat, chat::read(&headers, &body)),
    };
    let refuse = |status, message: &str| {
        let error = json!({"type": if status == 400 { "invalid_request_error" } else { "api_error" }, "message": message});
        respond(
            status,
            if api == Api::Anthropic {
                json!({"type": "error", "error": error})
            } else {
                json!({"error": error})
            },
        )
    };
    let (step, usage) =
        match reading.and_then(|reading| check_common(&body, &reading).map(|()| reading)) {
            Ok(reading) => fake.next_step(&body, reading),
            Err(problem) => {
                fake.journal.violation(&problem);
                return refuse(400, &problem);
            }
        };
    if let Some(gate) = &step.gate {
        gate.pass().await;
    }
    if let Some((status, message)) = &step.refusal {
        let mut response = refuse(*status, message);
        response.headers_mut().extend(
            step.headers
                .iter()
                .map(|(name, value)| (name.parse::<HeaderName>().unwrap(), value.parse().unwrap())),
        );
        return response;
    }

    let ids: Vec<_> =
        step.calls.iter().map(|_| format!("call_{}", fake.journal.serial())).collect();
    let stream = match api {
        Api::Anthropic => anthropic::stream(&step, &ids, &body, usage),
        Api::Chat => chat::stream(&step, &ids, &body, usage),
        Api::Responses => responses::stream(&step, &ids, &body, usage),
    };
    let chunks: Vec<_> = stream
        .as_bytes()
        .chunks(if step.bytewise {
            1
        } else if step.pause.is_some() {
            256
        } else {
            1 << 16
        })
        .map(Vec::from)
        .collect();
    let chunks = futures_util::stream::iter(chunks).then(move |chunk| async move {
        match step.pause {
            Some(pause) => tokio::time::sleep(pause).await,
            None => tokio::task::yield_now().await,
        }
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
fn check_common(body: &Value, reading: &Reading) -> Result<(), String> {
    for key in ["temperature", "top_p", "stop", "n", "tool_choice", "thinking"] {
        require(body.get(key).is_none(), &format!("{key} is not supported"))?;
    }
    require(
        body.as_object().is_some_and(|body| !body.values().any(Value::is_null)),
        "null is not allowed",
    )?;
    require(body["model"].is_string() && body["stream"] == true, "model and stream are required")?;
    require(
        !matches!(reading.blocks.last(), None | Some(Block::Assistant(_))),
        "the conversation must end with a user message",
    )
}

fn image(media_type: &str, base64: &str) -> Result<Block, String> {
    let bytes = STANDARD.decode(base64).map_err(|_| "invalid base64")?;
    let is_whole = match media_type {
        "image/png" => bytes.starts_with(b"\x89PNG") && bytes.ends_with(b"IEND\xaeB`\x82"),
        "image/jpeg" => bytes.starts_with(b"\xff\xd8") && bytes.ends_with(b"\xff\xd9"),
        _ => false,
    };
    require(is_whole && base64.len() <= 5 << 20, "Could not process image")?;
    Ok(Block::Image { media_type: media_type.to_owned(), bytes })
}

fn image_at(url: &Value) -> Result<Block, String> {
    let (media_type, base64) =
        text(url).trim_start_matches("data:").split_once(";base64,").ok_or("not a data URL")?;
    image(media_type, base64)
}

/// Short pieces, so that a token such as `NO_REPLY` never arrives whole.
fn pieces(text: &str) -> Vec<String> {
    let characters: Vec<_> = text.chars().collect();
    characters.chunks(2.max(characters.len() / 40)).map(String::from_iter).collect()
}
