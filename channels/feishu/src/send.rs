use parlor_channel::{ChatKind, Destination, Fault, Part};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{api::Api, event::Handle};

/// Feishu takes 30 KB a request, counted after it has expanded the markup.
const MAX_CONTENT_BYTES: usize = 20_000;

const BAD_CONTENT: i64 = 230_001;
const TOO_LONG: i64 = 230_025;
const BAD_CARD: i64 = 230_099;
const TARGET_RECALLED: i64 = 230_011;
const THREAD_GONE: i64 = 230_019;
const TARGET_AGGREGATED: i64 = 230_072;

pub fn fits(markdown: &str) -> bool {
    json!(post(&disarm_mentions(markdown)).to_string()).to_string().len() <= MAX_CONTENT_BYTES
}

pub async fn message(api: &Api, to: &Destination, part: Part<'_>) -> Result<(), Fault> {
    let text = disarm_mentions(part.markdown);
    let mut targets = reply_targets(to, part.index);
    let (mut msg_type, mut content) = ("post", post(&text));
    loop {
        // The same uuid delivers at most once, and a refused request may have used its own up.
        let uuid = format!("{}{msg_type}{}", part.idempotency_key, targets.len());
        let mut body = json!({"msg_type": msg_type, "content": content.to_string(), "uuid": uuid});
        let path = if let Some(target) = targets.last() {
            body["reply_in_thread"] = json!(to.chat.thread.is_some());
            format!("/im/v1/messages/{target}/reply")
        } else {
            body["receive_id"] = json!(to.chat.id);
            let id_type =
                if to.chat.id.as_str().starts_with("ou_") { "open_id" } else { "chat_id" };
            format!("/im/v1/messages?receive_id_type={id_type}")
        };
        let answer = api.call(Method::POST, &path, Some(&body)).await?;
        match answer.code {
            TARGET_RECALLED | THREAD_GONE | TARGET_AGGREGATED if targets.pop().is_some() => {}
            BAD_CONTENT | TOO_LONG | BAD_CARD if msg_type == "post" => {
                (msg_type, content) = ("text", json!({"text": text}));
            }
            _ => return answer.into_body().map(drop),
        }
    }
}

/// The messages to reply to, the best last. Replying is the only way into a thread; elsewhere in
/// a group, the first part shows whom it answers.
fn reply_targets(to: &Destination, index: usize) -> Vec<String> {
    match to.handle() {
        Some(Handle { message_id, root_id }) if to.chat.thread.is_some() => {
            root_id.into_iter().chain([message_id]).collect()
        }
        Some(Handle { message_id, .. }) if to.chat.kind == ChatKind::Group && index == 0 => {
            vec![message_id]
        }
        _ => Vec::new(),
    }
}

fn post(markdown: &str) -> Value {
    json!({"zh_cn": {"content": [[{"tag": "md", "text": markdown}]]}})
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
