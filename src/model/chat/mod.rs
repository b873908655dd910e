//! OpenAI's Chat Completions API, and the many servers that imitate it.

mod chunks;

use reqwest::RequestBuilder;
use serde::{Serialize, Serializer};
use serde_json::{Value, json, value::RawValue};

pub use self::chunks::Chunks;
use super::{
    Conversation, Message, Model, Reply, ToolCall,
    openai::{self, CacheFields},
};
use crate::config::{CacheStyle, Filler};

/// Base64 of `skip_thought_signature_validator`, which Gemini takes for a call that it did not make.
const NO_SIGNATURE: &str = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I=";

pub fn request(model: &Model, conversation: &Conversation<'_>) -> RequestBuilder {
    let config = &model.config;
    let tools = conversation.tools.iter().map(|tool| Tool::Function {
        function: Declaration {
            name: tool.name,
            description: tool.description,
            parameters: &tool.parameters,
        },
    });
    let body = Body {
        model: &config.name,
        stream: true,
        stream_options: json!({"include_usage": true}),
        limit: if config.wants_max_completion_tokens {
            Limit::MaxCompletionTokens(config.max_tokens)
        } else {
            Limit::MaxTokens(config.max_tokens)
        },
        reasoning_effort: config.reasoning_effort.as_deref(),
        cache: CacheFields::new(model, &conversation.caching),
        tools: tools.collect(),
        messages: turns(model, conversation),
    };
    openai::post(model, "chat/completions", &body)
}

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    stream: bool,
    stream_options: Value,
    #[serde(flatten)]
    limit: Limit,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_effort: Option<&'a str>,
    #[serde(flatten)]
    cache: CacheFields<'a>,
    tools: Vec<Tool<'a>>,
    messages: Vec<Turn<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Limit {
    MaxTokens(u64),
    MaxCompletionTokens(u64),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Tool<'a> {
    Function { function: Declaration<'a> },
}

#[derive(Serialize)]
struct Declaration<'a> {
    name: &'a str,
    description: &'a str,
    parameters: &'a RawValue,
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum Turn<'a> {
    System {
        content: Content<'a>,
    },
    User {
        content: Content<'a>,
    },
    Assistant {
        content: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        reasoning_content: Option<&'static str>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<Value>,
    },
    Tool {
        tool_call_id: &'a str,
        content: Content<'a>,
    },
    #[serde(untagged)]
    Verbatim(&'a Value),
}

/// Goes as one string wherever it can, since some servers take nothing else.
struct Content<'a>(Vec<Part<'a>>);

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Part<'a> {
    Text {
        text: &'a str,
        #[serde(flatten)]
        mark: Option<Mark>,
    },
    ImageUrl {
        image_url: Value,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Mark {
    CacheControl(Value),
    PromptCacheBreakpoint(Value),
}

impl Serialize for Content<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let plain = |part: &Part<'_>| matches!(part, Part::Text { mark: None, .. });
        if !self.0.iter().all(plain) {
            return self.0.serialize(serializer);
        }
        let texts = self
            .0
            .iter()
            .filter_map(|part| if let Part::Text { text, .. } = part { Some(*text) } else { None });
        serializer.serialize_str(&texts.collect::<Vec<_>>().join("\n\n"))
    }
}

fn turns<'a>(model: &Model, conversation: &Conversation<'a>) -> Vec<Turn<'a>> {
    let uses_markers = model.config.cache.style == CacheStyle::Markers;
    let marker = || uses_markers.then(|| Mark::CacheControl(json!({"type": "ephemeral"})));
    let mark = marker().or(openai::breakpoint(model).map(Mark::PromptCacheBreakpoint));
    let mut prompt = vec![Part::Text { text: conversation.shared_prompt, mark }];
    prompt.extend(conversation.private_prompt.map(|text| Part::Text { text, mark: None }));

    // An image takes no marker, so the text before it does.
    let is_text = |message: &Message<'_>| !matches!(message, Message::Image(_));
    let marks = conversation
        .caching
        .marks
        .map(|mark| conversation.messages[..=mark?].iter().rposition(is_text));

    let mut turns = vec![Turn::System { content: Content(prompt) }];
    for (position, message) in conversation.messages.iter().enumerate() {
        let mark = marks.contains(&Some(position)).then(marker).flatten();
        let part = match *message {
            Message::User(text) => Part::Text { text, mark },
            Message::Image(image) => Part::ImageUrl { image_url: json!({"url": image.data_url()}) },
            Message::Assistant(reply) => {
                turns.push(
                    model
                        .verbatim(reply)
                        .map_or_else(|| assistant(reply, model.config.filler), Turn::Verbatim),
                );
                continue;
            }
            Message::ToolResult { call_id, output: text, .. } => {
                turns.push(Turn::Tool {
                    tool_call_id: call_id,
                    content: Content(vec![Part::Text { text, mark }]),
                });
                continue;
            }
        };
        match turns.last_mut() {
            // The chat templates of local models often insist that roles alternate. Where markers
            // move, joining would turn one text into two and back, and so change the prefix.
            Some(Turn::User { content }) if !uses_markers => content.0.push(part),
            _ => turns.push(Turn::User { content: Content(vec![part]) }),
        }
    }
    turns
}

fn assistant(reply: &Reply, filler: Filler) -> Turn<'_> {
    let call = |ToolCall { id, name, arguments, .. }: &ToolCall| {
        let mut call = json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}});
        if filler == Filler::CallSignature {
            call["extra_content"] = json!({"google": {"thought_signature": NO_SIGNATURE}});
        }
        call
    };
    let needs_reasoning = filler == Filler::ReasoningAlways
        || (filler == Filler::ReasoningWithCalls && !reply.calls.is_empty());
    Turn::Assistant {
        content: &reply.text,
        reasoning_content: needs_reasoning.then_some(" "),
        tool_calls: reply.calls.iter().map(call).collect(),
    }
}
