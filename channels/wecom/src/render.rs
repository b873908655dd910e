//! What the app and the robot send alike.

use parlor_channel::{Part, markdown::replace_mentions, text::shorten};
use serde_json::{Value, json};

const MAX_LABEL_BYTES: usize = 30;

/// `<@all>` and `<@userid>` may notify people, and have no escape but a zero-width space.
pub fn disarm_mentions(text: &str) -> String {
    replace_mentions(text, |_| None).replace("<@", "<\u{200b}@")
}

/// A stream has no buttons, so it shows what to type.
pub fn with_typed_buttons(part: Part<'_>) -> String {
    let hints =
        part.buttons.iter().map(|button| format!("\n\n{}: {}", button.label, button.command));
    part.markdown.to_owned() + &hints.collect::<String>()
}

/// A card holds little text, so it follows the part as a message of its own.
pub fn buttons(part: Part<'_>) -> Option<Value> {
    let labels: Vec<_> =
        part.buttons.iter().map(|button| shorten(&button.label, MAX_LABEL_BYTES)).collect();
    let list: Vec<_> = part
        .buttons
        .iter()
        .zip(&labels)
        .map(|(button, text)| json!({"text": text, "style": 1, "key": button.command}))
        .collect();
    let card = json!({
        "card_type": "button_interaction",
        "main_title": {"title": shorten(part.markdown.lines().next().unwrap_or_default(), 2 * MAX_LABEL_BYTES)},
        "task_id": part.idempotency_key,
        "button_list": list,
    });
    (!labels.is_empty()).then(|| json!({"msgtype": "template_card", "template_card": card}))
}
