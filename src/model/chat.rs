//! OpenAI's Chat Completions API, and the many servers that imitate it.

use std::borrow::Cow;

use reqwest::RequestBuilder;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::{Assembler, Conversation, Message, ModelError, Reply, ToolCall};
use crate::{config::ModelConfig, ids};

pub fn request(
    http: &reqwest::Client,
    config: &ModelConfig,
    conversation: &Conversation<'_>,
) -> RequestBuilder {
    let tools = conversation.tools.iter().map(|tool| Tool::Function {
        function: Declaration {
            name: tool.name,
            description: tool.description,
            parameters: &tool.parameters,
        },
    });
    // OpenAI's reasoning models refuse the older name for this limit, and many others the newer.
    let limit = Some(config.max_tokens.get());
    let body = Body {
        model: config.name(),
        stream: true,
        max_completion_tokens: limit.filter(|_| config.is_openai_reasoner()),
        max_tokens: limit.filter(|_| !config.is_openai_reasoner()),
        reasoning_effort: config.reasoning_effort(),
        tools: tools.collect(),
        messages: turns(conversation),
    };
    let request = http.post(format!("{}/chat/completions", config.base_url())).json(&body);
    match &config.api_key {
        Some(key) => request.bearer_auth(key.expose()),
        None => request,
    }
}

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    stream: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_completion_tokens: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_tokens: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_effort: Option<&'a str>,
    tools: Vec<Tool<'a>>,
    messages: Vec<Turn<'a>>,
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
        content: String,
    },
    User {
        content: Cow<'a, str>,
    },
    Assistant {
        content: &'a str,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<Value>,
    },
    Tool {
        tool_call_id: &'a str,
        content: &'a str,
    },
    #[serde(untagged)]
    Verbatim(&'a Value),
}

fn turns<'a>(conversation: &Conversation<'a>) -> Vec<Turn<'a>> {
    let system = format!("{}\n\n{}", conversation.shared_prompt, conversation.private_prompt);
    let mut turns = vec![Turn::System { content: system.trim_end().to_owned() }];
    for message in &conversation.messages {
        let turn = match (message, turns.last_mut()) {
            // The chat templates of local models often insist that roles alternate.
            (Message::User(text), Some(Turn::User { content })) => {
                content.to_mut().extend(["\n\n", text]);
                continue;
            }
            (&Message::User(text), _) => Turn::User { content: text.into() },
            (&Message::Assistant(reply), _) => {
                reply.verbatim.as_ref().map_or_else(|| assistant(reply), Turn::Verbatim)
            }
            (&Message::ToolResult { call_id, output, .. }, _) => {
                Turn::Tool { tool_call_id: call_id, content: output }
            }
        };
        turns.push(turn);
    }
    turns
}

fn assistant(reply: &Reply) -> Turn<'_> {
    let call = |ToolCall { id, name, arguments, .. }: &ToolCall| json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}});
    Turn::Assistant { content: &reply.text, tool_calls: reply.calls.iter().map(call).collect() }
}

#[derive(Default)]
pub struct Chunks {
    text: String,
    reasoning: String,
    calls: Vec<CallDelta>,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Chunk {
    choices: Option<Vec<Choice>>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Choice {
    delta: Option<Delta>,
    finish_reason: Option<String>,
}

#[derive(Default, Deserialize)]
struct Delta {
    content: Option<String>,
    reasoning_content: Option<String>,
    tool_calls: Option<Vec<CallDelta>>,
}

#[derive(Deserialize)]
struct CallDelta {
    index: Option<usize>,
    id: Option<String>,
    #[serde(default)]
    function: Function,
    /// Gemini's signature for the call.
    extra_content: Option<Value>,
}

#[derive(Default, Deserialize)]
struct Function {
    name: Option<String>,
    arguments: Option<String>,
}

impl Chunks {
    /// Some servers give no index, or the same to all; then a new id starts a new call.
    fn add_call(&mut self, mut delta: CallDelta) {
        delta.id.take_if(|id| id.is_empty());
        let begun = self.calls.iter_mut().rfind(|call| call.index == delta.index);
        match begun.filter(|call| delta.id.is_none() || delta.id == call.id) {
            Some(call) => {
                call.function.arguments.get_or_insert_default().extend(delta.function.arguments);
                call.function.name = call.function.name.take().or(delta.function.name);
                call.extra_content = call.extra_content.take().or(delta.extra_content);
            }
            None => self.calls.push(delta),
        }
    }
}

impl Assembler for Chunks {
    fn feed(&mut self, data: &str) -> Result<bool, ModelError> {
        if data.trim() == "[DONE]" {
            return Ok(true);
        }
        let Chunk { choices, error } = serde_json::from_str(data)?;
        if let Some(error) = error {
            return Err(ModelError::from_event(&error));
        }
        if let Some(Choice { delta, finish_reason }) = choices.into_iter().flatten().next() {
            let delta = delta.unwrap_or_default();
            self.text.extend(delta.content);
            self.reasoning.extend(delta.reasoning_content);
            delta.tool_calls.into_iter().flatten().for_each(|call| self.add_call(call));
            self.finish_reason =
                finish_reason.filter(|reason| !reason.is_empty()).or(self.finish_reason.take());
        }
        Ok(false)
    }

    fn finish(self) -> Result<Reply, ModelError> {
        let cut_off = match self.finish_reason.as_deref() {
            Some("stop" | "tool_calls") => false,
            Some("length") => true,
            Some("content_filter") => return Err(ModelError::Declined),
            Some(reason @ "model_context_window_exceeded") => {
                return Err(ModelError::TooLong { detail: reason.into() });
            }
            _ => return Err(ModelError::unavailable("its reply broke off")),
        };
        let mut reply = Reply { text: self.text, cut_off, ..Reply::default() };
        let mut signatures = Vec::new();
        for (position, CallDelta { id, function, extra_content, .. }) in
            self.calls.into_iter().enumerate()
        {
            let id = id.unwrap_or_else(|| {
                ids::digest(&[&format!("{} {position}", jiff::Timestamp::now())])
            });
            let (name, arguments) =
                (function.name.unwrap_or_default(), function.arguments.unwrap_or_default());
            reply.calls.push(ToolCall::received(id, name, &arguments, cut_off));
            signatures.extend(extra_content.map(|signature| (position, signature)));
        }
        if !self.reasoning.is_empty() || !signatures.is_empty() {
            let mut message = json!(assistant(&reply));
            if !self.reasoning.is_empty() {
                message["reasoning_content"] = self.reasoning.into();
            }
            for (position, signature) in signatures {
                message["tool_calls"][position]["extra_content"] = signature;
            }
            reply.verbatim = Some(message);
        }
        Ok(reply)
    }
}
