//! Anthropic's Messages API.

mod events;

use std::borrow::Cow;

use reqwest::RequestBuilder;
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

pub use self::events::Events;
use super::{Conversation, Lifetime, Message, Model, Reply};

pub fn request(model: &Model, conversation: &Conversation<'_>) -> RequestBuilder {
    let config = &model.config;
    let shared = Block {
        cache_control: marker(model, conversation.caching.shared_lifetime),
        ..Block::text(conversation.shared_prompt)
    };
    let tools = conversation.tools.iter().map(|tool| Tool {
        name: tool.name,
        description: tool.description,
        input_schema: &tool.parameters,
    });
    let body = Body {
        model: &config.name,
        max_tokens: config.max_tokens,
        stream: true,
        output_config: config.reasoning_effort.as_ref().map(|effort| json!({"effort": effort})),
        tools: tools.collect(),
        system: [shared].into_iter().chain(conversation.private_prompt.map(Block::text)).collect(),
        messages: turns(model, conversation),
    };
    let url = format!("{}/v1/messages", config.base_url.as_str().trim_end_matches("/v1"));
    let request = model.http.post(url).header("anthropic-version", "2023-06-01").json(&body);
    match &config.api_key {
        Some(key) => request.header("x-api-key", key.expose()),
        None => request,
    }
}

/// Nothing is cached except up to such a marker.
fn marker(model: &Model, lifetime: Lifetime) -> Option<Value> {
    let long = lifetime == Lifetime::Long && model.config.cache.long.is_some();
    Some(if long {
        json!({"type": "ephemeral", "ttl": "1h"})
    } else {
        json!({"type": "ephemeral"})
    })
}

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    max_tokens: u64,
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
    Image {
        source: Source<'a>,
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

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Source<'a> {
    Base64 { media_type: &'a str, data: &'a str },
}

impl<'a> Block<'a> {
    fn new(content: Content<'a>) -> Self {
        Self { content, cache_control: None }
    }

    fn text(text: &'a str) -> Self {
        Self::new(Content::Text { text })
    }
}

fn turns<'a>(model: &Model, conversation: &Conversation<'a>) -> Vec<Turn<'a>> {
    let mut turns: Vec<Turn<'_>> = Vec::new();
    for (position, message) in conversation.messages.iter().enumerate() {
        let marked = conversation.caching.marks.contains(&Some(position));
        let cache_control = marked.then(|| marker(model, conversation.caching.lifetime)).flatten();
        let from_user = |content| ("user", vec![Block { content, cache_control }]);
        let (role, content) = match *message {
            Message::User(text) => from_user(Content::Text { text }),
            Message::Image(image) => from_user(Content::Image {
                source: Source::Base64 { media_type: &image.media_type, data: &image.base64 },
            }),
            Message::ToolResult { call_id, output, failed } => from_user(Content::ToolResult {
                tool_use_id: valid_id(call_id),
                content: output,
                is_error: failed,
            }),
            Message::Assistant(reply) => ("assistant", assistant_blocks(model, reply)),
        };
        match turns.last_mut() {
            Some(last) if last.role == role => last.content.extend(content),
            _ => turns.push(Turn { role, content }),
        }
    }
    turns
}

fn assistant_blocks<'a>(model: &Model, reply: &'a Reply) -> Vec<Block<'a>> {
    if let Some(Value::Array(blocks)) = model.verbatim(reply) {
        return blocks.iter().map(Content::Verbatim).map(Block::new).collect();
    }
    let text = reply.spoken_text().map(Block::text);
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
