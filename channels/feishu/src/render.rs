//! Markdown as the content of posts and cards.

use parlor_channel::{Button, Chat, markdown::replace_mentions};
use serde_json::{Value, json};

/// Feishu takes 30 KB a request, counted after it has expanded the markup.
const MAX_CONTENT_BYTES: usize = 20_000;
/// The id of a card's text. Its buttons are `button0` and so on.
pub const TEXT_ELEMENT: &str = "text";

pub fn fits(markdown: &str) -> bool {
    json!(post(&text(markdown)).to_string()).to_string().len() <= MAX_CONTENT_BYTES
}

pub fn text(markdown: &str) -> String {
    with_mentions(markdown, |id| format!("<at user_id=\"{id}\"></at>"))
}

pub fn post(text: &str) -> Value {
    json!({"zh_cn": {"content": [[{"tag": "md", "text": text}]]}})
}

pub fn card_text(markdown: &str) -> String {
    with_mentions(markdown, |id| format!("<at id={id}></at>"))
}

/// A press tells neither the kind of its chat nor the thread, so each button carries them.
pub fn card(markdown: &str, buttons: &[Button], chat: &Chat) -> Value {
    let button = |(position, Button { label, command }): (usize, &Button)| {
        json!({
            "tag": "button",
            "element_id": format!("button{position}"),
            "text": {"tag": "plain_text", "content": label},
            "behaviors": [{"type": "callback", "value": {"command": command, "chat": chat}}],
        })
    };
    let text =
        json!({"tag": "markdown", "element_id": TEXT_ELEMENT, "content": card_text(markdown)});
    let elements: Value =
        [text].into_iter().chain(buttons.iter().enumerate().map(button)).collect();
    json!({"schema": "2.0", "body": {"elements": elements}})
}

fn with_mentions(markdown: &str, tag: fn(&str) -> String) -> String {
    let is_person = |id: &str| {
        id.strip_prefix("ou_")
            .is_some_and(|rest| rest.bytes().all(|byte| byte.is_ascii_alphanumeric()))
    };
    replace_mentions(&disarm_mentions(markdown), |id| is_person(id).then(|| tag(id)))
}

/// `<at …>` notifies people, the whole group included, and has no escape in posts or text.
fn disarm_mentions(text: &str) -> String {
    let mut pieces = text.split('<');
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |disarmed, piece| {
        let name = piece.split(|c: char| c.is_whitespace() || matches!(c, '>' | '/')).next();
        let is_mention = name.is_some_and(|name| name.eq_ignore_ascii_case("at"));
        disarmed + if is_mention { "＜" } else { "<" } + piece
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_at_tags_are_disarmed() {
        let text = "<at user_id=\"all\"></at> <AT\nid=all> #include <atomic> v<at::T> i < at";
        let expected = "＜at user_id=\"all\"></at> ＜AT\nid=all> #include <atomic> v<at::T> i < at";
        assert_eq!(disarm_mentions(text), expected);
    }
}
