use serde::Deserialize;
use serde_json::{Value, json};

use super::assistant;
use crate::{
    config::Filler,
    ids,
    model::{Assembler, ModelError, Outage, Reply, ToolCall, Usage},
};

#[derive(Default)]
pub struct Chunks {
    text: String,
    reasoning: String,
    /// OpenRouter's form, which holds the signatures.
    reasoning_details: Vec<Value>,
    calls: Vec<CallDelta>,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Chunk {
    choices: Option<Vec<Choice>>,
    #[serde(default)]
    usage: Value,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Choice {
    delta: Option<Delta>,
    /// Where Kimi may put it.
    #[serde(default)]
    usage: Value,
    finish_reason: Option<String>,
}

#[derive(Default, Deserialize)]
struct Delta {
    content: Option<String>,
    reasoning_content: Option<String>,
    reasoning_details: Option<Vec<Value>>,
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
    /// A detail's text comes in pieces, and its signature with the last.
    fn add_reasoning_detail(&mut self, piece: Value) {
        let continued = self.reasoning_details.last_mut().filter(|last| {
            piece["type"] != "reasoning.encrypted"
                && ["type", "index"].iter().all(|key| last[key] == piece[key])
        });
        let (Some(Value::Object(detail)), Some(fields)) = (continued, piece.as_object()) else {
            return self.reasoning_details.push(piece);
        };
        for (key, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
            match (key.as_str(), detail.get_mut(key), value) {
                ("text" | "summary", Some(Value::String(text)), Value::String(more)) => {
                    *text += more
                }
                _ => drop(detail.insert(key.clone(), value.clone())),
            }
        }
    }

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
    fn feed(&mut self, data: &str, used: &mut Usage) -> Result<bool, ModelError> {
        if data.trim() == "[DONE]" {
            return Ok(true);
        }
        let Chunk { choices, usage, error } = serde_json::from_str(data)?;
        let mut reported = Usage::from_openai(&usage);
        if let Some(Choice { delta, usage, finish_reason }) = choices.into_iter().flatten().next() {
            reported = Usage::from_openai(&usage).or(reported);
            let delta = delta.unwrap_or_default();
            let arguments = delta.tool_calls.iter().flatten().map(|call| &call.function.arguments);
            used.add_streamed(
                [&delta.content, &delta.reasoning_content].into_iter().chain(arguments),
            );
            self.text.extend(delta.content);
            self.reasoning.extend(delta.reasoning_content);
            delta
                .reasoning_details
                .into_iter()
                .flatten()
                .for_each(|piece| self.add_reasoning_detail(piece));
            delta.tool_calls.into_iter().flatten().for_each(|call| self.add_call(call));
            self.finish_reason =
                finish_reason.filter(|reason| !reason.is_empty()).or(self.finish_reason.take());
        }
        *used = reported.unwrap_or(*used);
        error.map_or(Ok(false), |error| Err(ModelError::from_event(&error)))
    }

    fn text(&self) -> &str {
        &self.text
    }

    fn finish(self) -> Result<Reply, ModelError> {
        let cut_off = match self.finish_reason.as_deref() {
            Some("stop" | "tool_calls") => false,
            Some("length") => true,
            Some("content_filter" | "sensitive") => return Err(ModelError::Declined),
            Some(reason @ "model_context_window_exceeded") => {
                return Err(ModelError::TooLong { detail: reason.into() });
            }
            _ => return Err(Outage::BrokeOff.into()),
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
        if !self.reasoning.is_empty()
            || !signatures.is_empty()
            || !self.reasoning_details.is_empty()
        {
            let mut message = json!(assistant(&reply, Filler::Nothing));
            if !self.reasoning.is_empty() {
                message["reasoning_content"] = self.reasoning.into();
            }
            if !self.reasoning_details.is_empty() {
                message["reasoning_details"] = self.reasoning_details.into();
            }
            for (position, signature) in signatures {
                message["tool_calls"][position]["extra_content"] = signature;
            }
            reply.verbatim = Some(message);
        }
        Ok(reply)
    }
}
