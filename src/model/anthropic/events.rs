use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::valid_id;
use crate::model::{Assembler, ModelError, Outage, Reply, ToolCall, Usage};

#[derive(Default)]
pub struct Events {
    text: String,
    blocks: BTreeMap<usize, Growing>,
    stop_reason: Option<String>,
    /// The counts as the stream opened, before any guess at the output.
    opening: Option<Usage>,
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
    #[serde(default)]
    message: Value,
    #[serde(default)]
    usage: Value,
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
    fn feed(&mut self, data: &str, used: &mut Usage) -> Result<bool, ModelError> {
        let Event { kind, index, content_block, delta, message, usage, error } =
            serde_json::from_str(data)?;
        if let Some(error) = error {
            return Err(ModelError::from_event(&error));
        }
        match kind.as_str() {
            "content_block_start" => {
                self.blocks.entry(index).or_default().block = content_block.unwrap_or_default()
            }
            "content_block_delta" => {
                used.add_streamed([&delta.text, &delta.thinking, &delta.partial_json]);
                self.text.extend(delta.text.as_deref());
                let growing = self.blocks.entry(index).or_default();
                growing.extend("text", delta.text);
                growing.extend("thinking", delta.thinking);
                growing.extend("signature", delta.signature);
                growing.input.extend(delta.partial_json);
            }
            "message_start" => {
                used.update_from_anthropic(&message["usage"]);
                self.opening = Some(*used);
            }
            "message_delta" => {
                *used = self.opening.take_if(|_| usage.is_object()).unwrap_or(*used);
                used.update_from_anthropic(&usage);
                self.stop_reason = delta.stop_reason.or(self.stop_reason.take());
            }
            _ => {}
        }
        Ok(kind == "message_stop")
    }

    fn text(&self) -> &str {
        &self.text
    }

    fn finish(self) -> Result<Reply, ModelError> {
        let cut_off = match self.stop_reason.as_deref() {
            Some("end_turn" | "stop_sequence" | "tool_use") => false,
            Some("max_tokens" | "model_context_window_exceeded") => true,
            Some("refusal") => return Err(ModelError::Declined),
            _ => return Err(Outage::BrokeOff.into()),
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
