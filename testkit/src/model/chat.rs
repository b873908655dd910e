use std::time::Duration;

use axum::http::HeaderMap;
use serde_json::{Value, json};

use super::{
    Block, Ending, KEY, Reading, Step, Usage, cache::Mark, image_at, is_name, pieces, require,
};
use crate::loopback::{items, text};

const UNANSWERED: &str = "An assistant message with 'tool_calls' must be followed by tool messages responding to each 'tool_call_id'";

pub fn read(headers: &HeaderMap, body: &Value) -> Result<Reading, String> {
    require(
        headers.get("authorization").is_some_and(|key| *key == format!("Bearer {KEY}")),
        "Incorrect API key",
    )?;
    let model = text(&body["model"]);
    let is_openais = model.starts_with("gpt-6");
    require(
        is_openais || body.get("prompt_cache_key").is_none(),
        "unknown field prompt_cache_key",
    )?;
    let refused = if is_openais { "max_tokens" } else { "max_completion_tokens" };
    require(body.get(refused).is_none(), &format!("{refused} is not supported"))?;
    require(!is_openais || body["reasoning_effort"] == "none", "tools need reasoning_effort none")?;
    for tool in items(&body["tools"]) {
        require(
            tool["type"] == "function" && is_name(text(&tool["function"]["name"])),
            "invalid tool",
        )?;
    }

    let (mut system, mut blocks, mut awaited) = (String::new(), Vec::new(), Vec::new());
    for (position, message) in items(&body["messages"]).iter().enumerate() {
        let (role, parts) = (text(&message["role"]), items(&message["content"]));
        let texts: Vec<_> = parts.iter().filter_map(|part| part["text"].as_str()).collect();
        let content = message["content"].as_str().map_or(texts.join("\n\n"), str::to_owned);
        require(role == "tool" || awaited.is_empty(), UNANSWERED)?;
        match role {
            "system" if position == 0 => system = content,
            "user" if parts.is_empty() => blocks.extend(Block::from_user(&content)),
            "user" => {
                for part in parts {
                    blocks.push(part["text"].as_str().map_or_else(
                        || image_at(&part["image_url"]["url"]),
                        |text| Ok(Block::User(text.into())),
                    )?);
                }
            }
            "tool" => {
                let call = awaited.iter().position(|id| *id == &message["tool_call_id"]);
                awaited.remove(call.ok_or("a tool message must answer a preceding call")?);
                blocks.push(Block::Result(content));
            }
            "assistant" => {
                let calls = items(&message["tool_calls"]);
                require(
                    message.get("tool_calls").is_none() || !calls.is_empty(),
                    "tool_calls is empty",
                )?;
                require(
                    !content.trim().is_empty() || !calls.is_empty(),
                    "an assistant message is empty",
                )?;
                let needs_reasoning = model.starts_with("deepseek")
                    || (model.starts_with("kimi") && !calls.is_empty());
                require(
                    !needs_reasoning || !text(&message["reasoning_content"]).is_empty(),
                    "The reasoning_content must be passed back",
                )?;
                let signed =
                    |call: &Value| call["extra_content"]["google"]["thought_signature"].is_string();
                require(
                    !model.starts_with("gemini") || calls.iter().all(signed),
                    "Function call is missing a thought_signature",
                )?;
                blocks.extend((!content.is_empty()).then_some(Block::Assistant(content)));
                for call in calls {
                    let arguments = serde_json::from_str(text(&call["function"]["arguments"]));
                    let arguments = arguments.map_err(|_| "arguments must be JSON")?;
                    blocks.push(Block::Call {
                        name: text(&call["function"]["name"]).to_owned(),
                        arguments,
                    });
                    awaited.push(&call["id"]);
                }
            }
            other => return Err(format!("unexpected role: {other}")),
        }
    }
    require(awaited.is_empty(), UNANSWERED)?;
    // The cache is automatic.
    let mark = |blocks| Mark {
        blocks,
        lifetime: Duration::from_secs(1800),
        is_long: false,
        reach: usize::MAX,
    };
    Ok(Reading { system, marks: vec![mark(0), mark(blocks.len())], blocks })
}

pub fn stream(step: &Step, ids: &[String], body: &Value, usage: Usage) -> String {
    let model = text(&body["model"]);
    let chunk = |choices: Value| json!({"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "fake", "choices": choices});
    let choice = |delta: Value, finish_reason: Option<&str>| {
        chunk(json!([{"index": 0, "delta": delta, "finish_reason": finish_reason}])).to_string()
    };

    let mut deltas = vec![json!({"role": "assistant", "content": null})];
    let thinking = pieces(step.thinking.as_deref().unwrap_or_default());
    // OpenRouter's models are named `vendor/model`.
    if model.contains('/') && !thinking.is_empty() {
        let detail = |field: &str, value: &str| json!({"reasoning_details": [{"type": "reasoning.text", "index": 0, field: value}]});
        deltas.extend(
            thinking
                .iter()
                .map(|piece| detail("text", piece))
                .chain([detail("signature", "signed")]),
        );
    } else {
        deltas.extend(thinking.iter().map(|piece| json!({"reasoning_content": piece})));
    }
    deltas.extend(pieces(&step.text).iter().map(|piece| json!({"content": piece})));
    for (index, ((name, arguments), id)) in step.calls.iter().zip(ids).enumerate() {
        // Gemini sends each call whole, signed, and with no index.
        if model.starts_with("gemini") {
            let (function, signature) = (
                json!({"name": name, "arguments": arguments}),
                json!({"google": {"thought_signature": "signed"}}),
            );
            deltas.push(json!({"tool_calls": [{"id": id, "function": function, "extra_content": signature}]}));
            continue;
        }
        let function = json!({"name": name, "arguments": ""});
        deltas.push(json!({"tool_calls": [{"index": index, "id": id, "type": "function", "function": function}]}));
        let more =
            |piece| json!({"tool_calls": [{"index": index, "function": {"arguments": piece}}]});
        deltas.extend(pieces(arguments).into_iter().map(more));
    }

    let mut events: Vec<_> = deltas.into_iter().map(|delta| choice(delta, None)).collect();
    let details = json!({"cached_tokens": usage.read, "cache_write_tokens": usage.written});
    let usage = json!({"prompt_tokens": usage.prompt(), "completion_tokens": step.tokens(), "prompt_tokens_details": details});
    let mut last = chunk(json!([]));
    last["usage"] = json!((body["stream_options"]["include_usage"] == true).then_some(usage));
    let stop =
        |reason| vec![choice(json!({}), Some(reason)), last.to_string(), "[DONE]".to_owned()];
    events.extend(match step.ending {
        Ending::Complete => stop(if step.calls.is_empty() { "stop" } else { "tool_calls" }),
        Ending::OutputLimit => stop("length"),
        Ending::Declined => stop("content_filter"),
        Ending::Overloaded => vec![
            json!({"error": {"code": "server_is_overloaded", "message": "Overloaded"}}).to_string(),
        ],
        Ending::Dropped | Ending::Silence => Vec::new(),
    });
    events
        .iter()
        .fold(": keep-alive\n\n".to_owned(), |stream, event| stream + "data: " + event + "\n\n")
}
