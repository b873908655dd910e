use axum::http::HeaderMap;
use serde_json::{Value, json};

use super::{Block, Ending, KEY, Step, is_name, pieces, require};
use crate::loopback::{items, text};

const UNANSWERED: &str = "An assistant message with 'tool_calls' must be followed by tool messages responding to each 'tool_call_id'";

pub fn read(headers: &HeaderMap, body: &Value) -> Result<(String, Vec<Block>), String> {
    require(
        headers.get("authorization").is_some_and(|key| *key == format!("Bearer {KEY}")),
        "Incorrect API key",
    )?;
    let is_openais = text(&body["model"]).starts_with("gpt-6");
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
        let (role, content) = (text(&message["role"]), text(&message["content"]).to_owned());
        require(role == "tool" || awaited.is_empty(), UNANSWERED)?;
        match role {
            "system" if position == 0 => system = content,
            "user" => blocks.push(Block::User(content)),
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
    Ok((system, blocks))
}

pub fn stream(step: &Step, ids: &[String]) -> String {
    let chunk = |choices: Value| {
        json!({"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "fake", "choices": choices}).to_string()
    };
    let choice = |delta: Value, finish_reason: Option<&str>| {
        chunk(json!([{"index": 0, "delta": delta, "finish_reason": finish_reason}]))
    };

    let mut deltas = vec![json!({"role": "assistant", "content": null})];
    deltas.extend(
        pieces(step.thinking.as_deref().unwrap_or_default())
            .iter()
            .map(|piece| json!({"reasoning_content": piece})),
    );
    deltas.extend(pieces(&step.text).iter().map(|piece| json!({"content": piece})));
    for (index, ((name, arguments), id)) in step.calls.iter().zip(ids).enumerate() {
        let function = json!({"name": name, "arguments": ""});
        deltas.push(json!({"tool_calls": [{"index": index, "id": id, "type": "function", "function": function}]}));
        let more =
            |piece| json!({"tool_calls": [{"index": index, "function": {"arguments": piece}}]});
        deltas.extend(pieces(arguments).into_iter().map(more));
    }

    let mut events: Vec<_> = deltas.into_iter().map(|delta| choice(delta, None)).collect();
    let stop =
        |reason| vec![choice(json!({}), Some(reason)), chunk(json!([])), "[DONE]".to_owned()];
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
