use std::time::Duration;

use axum::http::HeaderMap;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    Block, Ending, KEY, Reading, Step, Usage, cache::Mark, image, is_name, pieces, require,
};
use crate::loopback::{items, text};

const MARKERS: [&str; 2] = [
    r#""cache_control":{"type":"ephemeral"},"#,
    r#""cache_control":{"ttl":"1h","type":"ephemeral"},"#,
];

pub fn read(headers: &HeaderMap, body: &Value) -> Result<Reading, String> {
    let has = |name, value: &str| headers.get(name).is_some_and(|offered| offered == value);
    require(
        has("x-api-key", KEY) || has("authorization", &format!("Bearer {KEY}")),
        "invalid x-api-key",
    )?;
    require(headers.contains_key("anthropic-version"), "anthropic-version is required")?;
    require(body["max_tokens"].is_u64(), "max_tokens is required")?;

    for tool in items(&body["tools"]) {
        require(
            is_name(text(&tool["name"])) && tool["input_schema"]["type"] == "object",
            "invalid tool",
        )?;
    }
    let system = items(&body["system"]).iter().map(visible_text).collect::<Result<Vec<_>, _>>()?;

    let mut marks =
        Vec::from_iter(items(&body["system"]).iter().filter_map(|block| mark(block, 0)));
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
                ("user", "image") => blocks.push(image(
                    text(&block["source"]["media_type"]),
                    text(&block["source"]["data"]),
                )?),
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
            marks.extend(mark(block, blocks.len()));
        }
    }
    require(marks.len() <= 4, "A maximum of 4 blocks with cache_control may be provided")?;
    require(
        marks.is_sorted_by_key(|mark| !mark.is_long),
        "a 1h block must not come after a 5m block",
    )?;
    Ok(Reading { system: system.join("\n\n"), blocks, marks })
}

fn mark(block: &Value, blocks: usize) -> Option<Mark> {
    let is_long = block.get("cache_control")?["ttl"] == "1h";
    Some(Mark {
        blocks,
        lifetime: Duration::from_secs(if is_long { 3600 } else { 300 }),
        is_long,
        reach: 20,
    })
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
    hex::encode(Sha256::digest(before.to_string().replace(MARKERS[0], "").replace(MARKERS[1], "")))
}

pub fn stream(step: &Step, ids: &[String], body: &Value, usage: Usage) -> String {
    let deltas = |kind: &str, field: &str, whole: &str| -> Vec<Value> {
        pieces(whole).iter().map(|piece| json!({"type": kind, field: piece})).collect()
    };
    let mut blocks = Vec::new();
    if let Some(thinking) = &step.thinking {
        let signature = signature(body, items(&body["messages"]).len(), thinking);
        let cut_short =
            step.ending != Ending::Complete && step.text.is_empty() && step.calls.is_empty();
        let signed = [
            deltas("thinking_delta", "thinking", thinking),
            Vec::from_iter(
                (!cut_short).then(|| json!({"type": "signature_delta", "signature": signature})),
            ),
        ];
        blocks
            .push((json!({"type": "thinking", "thinking": "", "signature": ""}), signed.concat()));
    }
    blocks.push((json!({"type": "text", "text": ""}), deltas("text_delta", "text", &step.text)));
    for ((name, arguments), id) in step.calls.iter().zip(ids) {
        let start = json!({"type": "tool_use", "id": id, "name": name, "input": {}});
        blocks.push((start, deltas("input_json_delta", "partial_json", arguments)));
    }

    let usage = json!({
        "input_tokens": usage.uncached,
        "cache_read_input_tokens": usage.read,
        "cache_creation_input_tokens": usage.written + usage.written_long,
        "cache_creation": {"ephemeral_5m_input_tokens": usage.written, "ephemeral_1h_input_tokens": usage.written_long},
        "output_tokens": 1,
    });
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
            json!({"type": "message_delta", "delta": delta, "usage": {"output_tokens": step.tokens()}}),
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
