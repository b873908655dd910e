use std::time::Duration;

use axum::http::HeaderMap;
use serde_json::{Value, json};

use super::{
    Block, Ending, KEY, Reading, Step, Usage, cache::Mark, image_at, is_name, pieces, require,
};
use crate::loopback::{items, text};

pub fn read(headers: &HeaderMap, body: &Value) -> Result<Reading, String> {
    require(
        headers.get("authorization").is_some_and(|key| *key == format!("Bearer {KEY}")),
        "Incorrect API key",
    )?;
    require(
        body["store"] == false && body["max_output_tokens"].is_u64(),
        "store and max_output_tokens are expected",
    )?;
    for tool in items(&body["tools"]) {
        require(is_name(text(&tool["name"])) && tool["strict"] == false, "invalid tool")?;
    }
    let is_long = body["prompt_cache_options"]["ttl"] == "12h";
    let lifetime = Duration::from_secs(60 * if is_long { 720 } else { 30 });
    let mark = |blocks| Mark { blocks, lifetime, is_long, reach: usize::MAX };

    let (mut reading, mut awaited, input) = (Reading::default(), Vec::new(), items(&body["input"]));
    for (position, item) in input.iter().enumerate() {
        let parts = items(&item["content"]);
        let content = item["content"]
            .as_str()
            .map_or_else(|| parts.iter().map(|part| text(&part["text"])).collect(), str::to_owned);
        match (text(&item["type"]), text(&item["role"])) {
            ("message", "developer") if position == 0 => {
                reading.system = content;
                reading.marks.extend(parts[0].get("prompt_cache_breakpoint").map(|_| mark(0)));
            }
            ("message", "user") if content.is_empty() => {
                reading.blocks.push(image_at(&parts[0]["image_url"])?)
            }
            ("message", "user") => reading.blocks.extend(Block::from_user(&content)),
            ("message", "assistant") => {
                require(!content.trim().is_empty(), "an assistant message is empty")?;
                require(
                    item.get("id").is_none() || item["phase"].is_string(),
                    "the message has lost its phase",
                )?;
                reading.blocks.push(Block::Assistant(content));
            }
            ("reasoning", _) => {
                require(
                    text(&item["encrypted_content"]).ends_with(&sealed_for(body)),
                    "The encrypted content could not be verified",
                )?;
                let next =
                    input.get(position + 1).map(|next| (text(&next["type"]), text(&next["role"])));
                require(
                    matches!(next, Some(("function_call", _) | (_, "assistant"))),
                    "reasoning was provided without its required following item",
                )?;
            }
            ("function_call", _) => {
                let arguments = serde_json::from_str(text(&item["arguments"]))
                    .map_err(|_| "arguments must be JSON")?;
                reading
                    .blocks
                    .push(Block::Call { name: text(&item["name"]).to_owned(), arguments });
                awaited.push(&item["call_id"]);
            }
            ("function_call_output", _) => {
                awaited.remove(
                    awaited
                        .iter()
                        .position(|id| *id == &item["call_id"])
                        .ok_or("No tool call found for function call output")?,
                );
                reading.blocks.push(Block::Result(text(&item["output"]).to_owned()));
            }
            other => return Err(format!("unexpected item: {other:?}")),
        }
    }
    require(awaited.is_empty(), "No tool output found for function call")?;
    reading.marks.push(mark(reading.blocks.len()));
    Ok(reading)
}

fn sealed_for(body: &Value) -> String {
    format!(", sealed for {}", text(&body["model"]))
}

pub fn stream(step: &Step, ids: &[String], body: &Value, usage: Usage) -> String {
    let mut output = Vec::new();
    if let Some(thinking) = &step.thinking {
        let wanted = items(&body["include"]).contains(&json!("reasoning.encrypted_content"));
        let sealed = wanted.then(|| format!("{thinking}{}", sealed_for(body)));
        output.push((
            json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": sealed}),
            "reasoning_text",
            thinking,
        ));
    }
    if !step.text.is_empty() {
        let content = json!([{"type": "output_text", "text": step.text, "annotations": []}]);
        let phase = if step.is_commentary { "commentary" } else { "final_answer" };
        let message = json!({"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "phase": phase, "content": content});
        output.push((message, "output_text", &step.text));
    }
    for ((name, arguments), id) in step.calls.iter().zip(ids) {
        let call = json!({"type": "function_call", "id": format!("fc_{id}"), "call_id": id, "name": name, "arguments": arguments});
        output.push((call, "function_call_arguments", arguments));
    }

    let mut events = vec![
        json!({"type": "response.created", "response": {"status": "in_progress", "output": [], "usage": null}}),
    ];
    for (index, (item, field, whole)) in output.iter().enumerate() {
        let mut emit = |kind: &str, key: &str, value: Value| {
            events.push(json!({
                "type": format!("response.{kind}"), key: value, "sequence_number": events.len(),
                "output_index": index, "content_index": 0, "item_id": item["id"], "logprobs": [],
            }));
        };
        let added = json!({"type": item["type"], "id": item["id"], "call_id": item["call_id"], "name": item["name"], "content": [], "arguments": ""});
        emit("output_item.added", "item", added);
        if item["type"] == "message" {
            emit(
                "content_part.added",
                "part",
                json!({"type": "output_text", "text": "", "annotations": []}),
            );
        }
        pieces(whole)
            .into_iter()
            .for_each(|delta| emit(&format!("{field}.delta"), "delta", delta.into()));
        emit("output_item.done", "item", item.clone());
    }
    let output: Vec<_> = output.into_iter().map(|(item, ..)| item).collect();
    let details = json!({
        "cached_tokens": usage.read,
        "cache_write_tokens": usage.written + usage.written_long,
        "cache_write_tokens_details": {"ttl_30m_tokens": usage.written, "ttl_12h_tokens": usage.written_long},
    });
    let usage = json!({"input_tokens": usage.prompt(), "input_tokens_details": details, "output_tokens": step.tokens()});
    let end = |status: &str, reason: Option<&str>| {
        let response = json!({"status": status, "output": output, "incomplete_details": reason.map(|reason| json!({"reason": reason})), "usage": usage, "error": {"code": "server_error", "message": "Overloaded"}});
        json!({"type": format!("response.{status}"), "response": response})
    };
    events.extend(match step.ending {
        Ending::Complete => Some(end("completed", None)),
        Ending::OutputLimit => Some(end("incomplete", Some("max_output_tokens"))),
        Ending::Declined => Some(end("incomplete", Some("content_filter"))),
        Ending::Overloaded => Some(end("failed", None)),
        Ending::Dropped | Ending::Silence => None,
    });
    events
        .iter()
        .map(|event| format!("event: {}\ndata: {event}\n\n", text(&event["type"])))
        .collect()
}
