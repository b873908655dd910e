//! Anthropic's Messages API.

use std::{borrow::Cow, collections::BTreeMap};

use reqwest::RequestBuilder;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::{Assembler, Conversation, Message, ModelError, Reply, ToolCall};
use crate::config::ModelConfig;

pub fn request(
    http: &reqwest::Client,
    config: &ModelConfig,
    conversation: &Conversation<'_>,
) -> RequestBuilder {
    let mut system = vec![Block::text(conversation.shared_prompt).marked()];
    system
        .extend(Some(conversation.private_prompt).filter(|text| !text.is_empty()).map(Block::text));
    let tools = conversation.tools.iter();
    let body = Body {
        model: config.name(),
        max_tokens: config.max_tokens.get(),
        stream: true,
        output_config: config.reasoning_effort().map(|effort| json!({"effort": effort})),
        tools: tools
            .map(|tool| Tool {
                name: tool.name,
                description: tool.description,
                input_schema: &tool.parameters,
            })
            .collect(),
        system,
        messages: turns(&conversation.messages),
    };
    let url = format!("{}/v1/messages", config.base_url().as_str().trim_end_matches("/v1"));
    let request = http.post(url).header("anthropic-version", "2023-06-01").json(&body);
    match &config.api_key {
        Some(key) => request.header("x-api-key", key.expose()),
        None => request,
    }
}

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    max_tokens: usize,
    stream: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    output_config: Option<Value>,
    tools: Vec<Tool<'a>>,
    system: Vec<Block<'a>>,
    messages: Vec<Turn<'a>>,
}

#[derive(Serialize)]
struct Tool<'a> {
    name: &'a str,
    description: &'a str,
    input_schema: &'a RawValue,
}

#[derive(Serialize)]
struct Turn<'a> {
    role: &'static str,
    content: Vec<Block<'a>>,
}

#[derive(Serialize)]
struct Block<'a> {
    #[serde(flatten)]
    content: Content<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_control: Option<Value>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Content<'a> {
    Text {
        text: &'a str,
    },
    ToolUse {
        id: Cow<'a, str>,
        name: &'a str,
        input: Option<&'a RawValue>,
    },
    ToolResult {
        tool_use_id: Cow<'a, str>,
        content: &'a str,
        is_error: bool,
    },
    #[serde(untagged)]
    Verbatim(&'a Value),
}

impl<'a> Block<'a> {
    fn new(content: Content<'a>) -> Self {
        Self { content, cache_control: None }
    }

    fn text(text: &'a str) -> Self {
        Self::new(Content::Text { text })
    }

    /// Nothing is cached except up to such a marker.
    fn marked(self) -> Self {
        Self { cache_control: Some(json!({"type": "ephemeral"})), ..self }
    }
}

fn turns<'a>(messages: &[Message<'a>]) -> Vec<Turn<'a>> {
    let mut turns: Vec<Turn<'_>> = Vec::new();
    for message in messages {
        let (role, content) = match *message {
            Message::User(text) => ("user", vec![Block::text(text)]),
            Message::Assistant(reply) => ("assistant", assistant_blocks(reply)),
            Message::ToolResult { call_id, output, failed } => {
                let result = Content::ToolResult {
                    tool_use_id: valid_id(call_id),
                    content: output,
                    is_error: failed,
                };
                ("user", vec![Block::new(result)])
            }
        };
        match turns.last_mut() {
            Some(last) if last.role == role => last.content.extend(content),
            _ => turns.push(Turn { role, content }),
        }
    }
    // The end of this request, and of the one before it.
    for turn in turns.iter_mut().rev().filter(|turn| turn.role == "user").take(2) {
        let last = turn.content.pop();
        turn.content.extend(last.map(Block::marked));
    }
    turns
}

fn assistant_blocks(reply: &Reply) -> Vec<Block<'_>> {
    if let Some(Value::Array(blocks)) = &reply.verbatim {
        return blocks.iter().map(Content::Verbatim).map(Block::new).collect();
    }
    let text = Some(reply.text.as_str()).filter(|text| !text.trim().is_empty()).map(Block::text);
    let calls = reply.calls.iter().map(|call| Content::ToolUse {
        id: valid_id(&call.id),
        name: &call.name,
        input: serde_json::from_str(&call.arguments).ok(),
    });
    text.into_iter().chain(calls.map(Block::new)).collect()
}

/// A call from before a change of model may have another vendor's kind of id.
fn valid_id(id: &str) -> Cow<'_, str> {
    let invalid =
        |character: char| !character.is_ascii_alphanumeric() && !matches!(character, '_' | '-');
    if id.contains(invalid) { id.replace(invalid, "_").into() } else { id.into() }
}

#[derive(Default)]
pub struct Events {
    blocks: BTreeMap<usize, Growing>,
    stop_reason: Option<String>,
}

#[derive(Default)]
struct Growing {
    block: serde_json::Map<String, Value>,
    input: String,
}

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type", default)]
    kind: String,
    #[serde(default)]
    index: usize,
    content_block: Option<serde_json::Map<String, Value>>,
    #[serde(default)]
    delta: Delta,
    error: Option<Value>,
}

#[derive(Default, Deserialize)]
struct Delta {
    text: Option<String>,
    thinking: Option<String>,
    signature: Option<String>,
    partial_json: Option<String>,
    stop_reason: Option<String>,
}

impl Growing {
    fn extend(&mut self, field: &str, piece: Option<String>) {
        match (self.block.get_mut(field), piece) {
            (Some(Value::String(text)), Some(piece)) => *text += &piece,
            (_, Some(piece)) => drop(self.block.insert(field.to_owned(), piece.into())),
            (_, None) => {}
        }
    }

    fn field(&self, name: &str) -> &str {
        self.block.get(name).and_then(Value::as_str).unwrap_or_default()
    }

    /// A compatible server may send the whole input at the start, and no deltas.
    fn into_call(mut self, cut_off: bool) -> (ToolCall, Value) {
        if let Some(whole) = self.block.remove("input").filter(|_| self.input.is_empty()) {
            self.input = whole.to_string();
        }
        let call = ToolCall::received(
            self.field("id").into(),
            self.field("name").into(),
            &self.input,
            cut_off,
        );
        self.block
            .insert("input".into(), serde_json::from_str(&call.arguments).unwrap_or_default());
        self.block.insert("id".into(), valid_id(&call.id).into());
        (call, self.block.into())
    }
}

impl Assembler for Events {
    fn feed(&mut self, data: &str) -> Result<bool, ModelError> {
        let Event { kind, index, content_block, delta, error } = serde_json::from_str(data)?;
        if let Some(error) = error {
            return Err(ModelError::from_event(&error));
        }
        match kind.as_str() {
            "content_block_start" => {
                self.blocks.entry(index).or_default().block = content_block.unwrap_or_default()
            }
            "content_block_delta" => {
                let growing = self.blocks.entry(index).or_default();
                growing.extend("text", delta.text);
                growing.extend("thinking", delta.thinking);
                growing.extend("signature", delta.signature);
                growing.input.extend(delta.partial_json);
            }
            "message_delta" => self.stop_reason = delta.stop_reason.or(self.stop_reason.take()),
            _ => {}
        }
        Ok(kind == "message_stop")
    }

    fn finish(self) -> Result<Reply, ModelError> {
        let cut_off = match self.stop_reason.as_deref() {
            Some("end_turn" | "stop_sequence" | "tool_use") => false,
            Some("max_tokens" | "model_context_window_exceeded") => true,
            Some("refusal") => return Err(ModelError::Declined),
            _ => return Err(ModelError::unavailable("its reply broke off")),
        };
        let mut reply = Reply { cut_off, ..Reply::default() };
        let (mut verbatim, mut has_reasoning) = (Vec::new(), false);
        for growing in self.blocks.into_values() {
            match growing.field("type") {
                "text" => {
                    reply.text += growing.field("text");
                    if !growing.field("text").trim().is_empty() {
                        verbatim.push(growing.block.into());
                    }
                }
                "tool_use" => {
                    let (call, block) = growing.into_call(cut_off);
                    reply.calls.push(call);
                    verbatim.push(block);
                }
                "thinking" if cut_off && growing.field("signature").is_empty() => {}
                _ => {
                    has_reasoning = true;
                    verbatim.push(growing.block.into());
                }
            }
        }
        Ok(Reply { verbatim: has_reasoning.then_some(Value::Array(verbatim)), ..reply })
    }
}
