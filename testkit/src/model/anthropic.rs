use axum::http::HeaderMap;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Block, Ending, KEY, Step, is_name, pieces, require};
use crate::loopback::{items, text};

const MARKER: &str = r#""cache_control":{"type":"ephemeral"},"#;

pub fn read(headers: &HeaderMap, body: &Value) -> Result<(String, Vec<Block>), String> {
    require(headers.get("x-api-key").is_some_and(|key| key == KEY), "invalid x-api-key")?;
    require(headers.contains_key("anthropic-version"), "anthropic-version is required")?;
    require(body["max_tokens"].is_u64(), "max_tokens is required")?;
    require(
        body.to_string().matches(MARKER).count() <= 4,
        "at most 4 blocks may have cache_control",
    )?;
    for tool in items(&body["tools"]) {
        require(
            is_name(text(&tool["name"])) && tool["input_schema"]["type"] == "object",
            "invalid tool",
        )?;
    }
    let system = items(&body["system"]).iter().map(visible_text).collect::<Result<Vec<_>, _>>()?;

    let (mut blocks, mut awaited) = (Vec::new(), Vec::new());
    for (position, message) in items(&body["messages"]).iter().enumerate() {
        let (role, content) = (text(&message["role"]), items(&message["content"]));
        require(!content.is_empty(), "messages must have non-empty content")?;
        // The results come first, in the very next message.
        let answered =
            content.iter().map_while(|block| block["tool_use_id"].as_str()).collect::<Vec<_>>();
        require(
            answered == std::mem::take(&mut awaited),
            "tool_use ids were found without tool_result blocks immediately after",
        )?;

        for (index, block) in content.iter().enumerate() {
            match (role, text(&block["type"])) {
                ("user", "text") => blocks.push(Block::User(visible_text(block)?)),
                ("user", "tool_result") if index < answered.len() => {
                    blocks.push(Block::Result(text(&block["content"]).to_owned()))
                }
                ("assistant", "text") => blocks.push(Block::Assistant(visible_text(block)?)),
                ("assistant", "tool_use") => {
                    require(
                        is_name(text(&block["id"])) && block["input"].is_object(),
                        "invalid tool_use",
                    )?;
                    awaited.push(text(&block["id"]));
                    blocks.push(Block::Call {
                        name: text(&block["name"]).to_owned(),
                        arguments: block["input"].clone(),
                    });
                }
                ("assistant", "thinking") => require(
                    block["signature"] == signature(body, position, text(&block["thinking"]))
                        && block.get("cache_control").is_none(),
                    "Invalid `signature` in `thinking` block. The block is bound to a different conversation",
                )?,
                other => return Err(format!("unexpected block: {other:?}")),
            }
        }
    }
    Ok((system.join("\n\n"), blocks))
}

fn visible_text(block: &Value) -> Result<String, String> {
    require(
        !text(&block["text"]).trim().is_empty(),
        "text content blocks must contain non-whitespace text",
    )?;
    Ok(text(&block["text"]).to_owned())
}

/// Binds a thinking block to the model, tools, system and messages before it.
fn signature(body: &Value, position: usize, thinking: &str) -> String {
    let before = json!([
        body["model"],
        body["tools"],
        body["system"],
        items(&body["messages"])[..position],
        thinking
    ]);
    hex::encode(Sha256::digest(before.to_string().replace(MARKER, "")))
}

pub fn stream(step: &Step, ids: &[String], body: &Value) -> String {
    let deltas = |kind: &str, field: &str, whole: &str| -> Vec<Value> {
        pieces(whole).iter().map(|piece| json!({"type": kind, field: piece})).collect()
    };
    let mut blocks = Vec::new();
    if let Some(thinking) = &step.thinking {
        let signature = signature(body, items(&body["messages"]).len(), thinking);
        let signed = [
            deltas("thinking_delta", "thinking", thinking),
            vec![json!({"type": "signature_delta", "signature": signature})],
        ];
        blocks
            .push((json!({"type": "thinking", "thinking": "", "signature": ""}), signed.concat()));
    }
    blocks.push((json!({"type": "text", "text": ""}), deltas("text_delta", "text", &step.text)));
    for ((name, arguments), id) in step.calls.iter().zip(ids) {
        let start = json!({"type": "tool_use", "id": id, "name": name, "input": {}});
        blocks.push((start, deltas("input_json_delta", "partial_json", arguments)));
    }

    let usage = json!({"input_tokens": 10, "output_tokens": 1});
    let message = json!({"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"], "content": [], "stop_reason": null, "stop_sequence": null, "usage": usage});
    let mut events =
        vec![json!({"type": "message_start", "message": message}), json!({"type": "ping"})];
    for (index, (start, deltas)) in blocks.into_iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
        events.extend(
            deltas.iter().map(
                |delta| json!({"type": "content_block_delta", "index": index, "delta": delta}),
            ),
        );
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let stop = |reason: &str| {
        let delta = json!({"stop_reason": reason, "stop_sequence": null});
        vec![
            json!({"type": "message_delta", "delta": delta, "usage": usage}),
            json!({"type": "message_stop"}),
        ]
    };
    events.extend(match step.ending {
        Ending::Complete => stop(if step.calls.is_empty() { "end_turn" } else { "tool_use" }),
        Ending::OutputLimit => stop("max_tokens"),
        Ending::Declined => stop("refusal"),
        Ending::Overloaded => vec![json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})],
        Ending::Dropped | Ending::Silence => Vec::new(),
    });
    events
        .iter()
        .map(|event| format!("event: {}\ndata: {event}\n\n", text(&event["type"])))
        .collect()
}
