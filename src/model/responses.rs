//! OpenAI's Responses API, with nothing stored at the provider.

use reqwest::RequestBuilder;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::{
    Assembler, Conversation, Message, Model, ModelError, Outage, Reply, ToolCall, Usage,
    openai::{self, CacheFields},
};

pub fn request(model: &Model, conversation: &Conversation<'_>) -> RequestBuilder {
    let tools = conversation.tools.iter().map(|tool| Tool::Function {
        name: tool.name,
        description: tool.description,
        parameters: &tool.parameters,
        strict: false,
    });
    let body = Body {
        model: &model.config.name,
        stream: true,
        store: false,
        include: ["reasoning.encrypted_content"],
        max_output_tokens: model.config.max_tokens,
        reasoning: model.config.reasoning_effort.as_ref().map(|effort| json!({"effort": effort})),
        cache: CacheFields::new(model, &conversation.caching),
        tools: tools.collect(),
        input: items(model, conversation),
    };
    openai::post(model, "responses", &body)
}

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    stream: bool,
    store: bool,
    include: [&'static str; 1],
    max_output_tokens: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<Value>,
    #[serde(flatten)]
    cache: CacheFields<'a>,
    tools: Vec<Tool<'a>>,
    input: Vec<Item<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Tool<'a> {
    Function { name: &'a str, description: &'a str, parameters: &'a RawValue, strict: bool },
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Item<'a> {
    Message {
        role: &'static str,
        content: &'a str,
    },
    #[serde(rename = "message")]
    Parts {
        role: &'static str,
        content: Vec<Value>,
    },
    FunctionCall {
        call_id: &'a str,
        name: &'a str,
        arguments: &'a str,
    },
    FunctionCallOutput {
        call_id: &'a str,
        output: &'a str,
    },
    #[serde(untagged)]
    Verbatim(&'a Value),
}

fn items<'a>(model: &Model, conversation: &Conversation<'a>) -> Vec<Item<'a>> {
    let text = |text| json!({"type": "input_text", "text": text});
    let mut prompt = vec![text(conversation.shared_prompt)];
    if let Some(breakpoint) = openai::breakpoint(model) {
        prompt[0]["prompt_cache_breakpoint"] = breakpoint;
    }
    prompt.extend(conversation.private_prompt.map(text));

    let mut items = vec![Item::Parts { role: "developer", content: prompt }];
    for message in &conversation.messages {
        match *message {
            Message::User(content) => items.push(Item::Message { role: "user", content }),
            Message::Image(image) => {
                let part =
                    json!({"type": "input_image", "image_url": image.data_url(), "detail": "auto"});
                items.push(Item::Parts { role: "user", content: vec![part] });
            }
            Message::ToolResult { call_id, output, .. } => {
                items.push(Item::FunctionCallOutput { call_id, output })
            }
            Message::Assistant(reply) => match model.verbatim(reply) {
                Some(Value::Array(received)) => items.extend(received.iter().map(Item::Verbatim)),
                _ => {
                    items.extend(
                        reply
                            .spoken_text()
                            .map(|content| Item::Message { role: "assistant", content }),
                    );
                    let calls = reply.calls.iter();
                    items.extend(calls.map(|ToolCall { id, name, arguments, .. }| {
                        Item::FunctionCall { call_id: id, name, arguments }
                    }));
                }
            },
        }
    }
    items
}

#[derive(Default)]
pub struct Events {
    text: String,
    /// From `output_item.done`: the copies in other events may lack their reasoning.
    items: Vec<Value>,
    /// From the last event.
    response: Value,
}

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type", default)]
    kind: String,
    #[serde(default)]
    item: Value,
    delta: Option<String>,
    #[serde(default)]
    response: Value,
}

impl Assembler for Events {
    fn feed(&mut self, data: &str, usage: &mut Usage) -> Result<bool, ModelError> {
        let Event { kind, item, delta, response } = serde_json::from_str(data)?;
        usage.add_streamed([&delta]);
        *usage = Usage::from_openai(&response["usage"]).unwrap_or(*usage);
        match kind.as_str() {
            "response.output_item.done" if item.is_object() => self.items.push(item),
            "response.output_text.delta" => self.text.extend(delta),
            "response.completed" | "response.incomplete" => self.response = response,
            "response.failed" => return Err(ModelError::from_event(&response["error"])),
            "error" | "" => return Err(ModelError::from_event(&serde_json::from_str(data)?)),
            _ => {}
        }
        Ok(!self.response.is_null())
    }

    fn text(&self) -> &str {
        &self.text
    }

    fn finish(mut self) -> Result<Reply, ModelError> {
        let cut_off = match (
            self.response["status"].as_str(),
            self.response["incomplete_details"]["reason"].as_str(),
        ) {
            (Some("completed"), _) => false,
            (_, Some("max_output_tokens")) => true,
            (_, Some("content_filter")) => return Err(ModelError::Declined),
            _ => return Err(Outage::BrokeOff.into()),
        };
        // Reasoning is refused as input unless what it led to follows.
        while self.items.pop_if(|item| item["type"] == "reasoning").is_some() {}
        let string = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let has_calls = self.items.iter().any(|item| item["type"] == "function_call");

        let mut reply = Reply { cut_off, ..Reply::default() };
        for item in &mut self.items {
            if item["type"] == "function_call" {
                let call = ToolCall::received(
                    string(&item["call_id"]),
                    string(&item["name"]),
                    &string(&item["arguments"]),
                    cut_off,
                );
                item["arguments"] = json!(call.arguments);
                reply.calls.push(call);
            } else if item["type"] == "message" && !(has_calls && item["phase"] == "commentary") {
                if !reply.text.is_empty() {
                    reply.text += "\n\n";
                }
                // A refusal is the model's own explanation, and so is an answer.
                let parts = item["content"].as_array().into_iter().flatten();
                reply.text.extend(
                    parts.filter_map(|part| part["text"].as_str().or(part["refusal"].as_str())),
                );
            }
        }
        let must_return =
            self.items.iter().any(|item| item["type"] == "reasoning" || item["phase"].is_string());
        Ok(Reply { verbatim: must_return.then_some(Value::Array(self.items)), ..reply })
    }
}
