use parlor_channel::{ChatKind, Destination, Fault, File, Part};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    api::{Answer, Api},
    event::Handle,
    render,
};

const BAD_CONTENT: i64 = 230_001;
const TOO_LONG: i64 = 230_025;
const BAD_CARD: i64 = 230_099;
const TARGET_RECALLED: i64 = 230_011;
const THREAD_GONE: i64 = 230_019;
const TARGET_AGGREGATED: i64 = 230_072;

/// Tries each form in turn, from the richest to the plainest.
pub async fn message(api: &Api, to: &Destination, part: Part<'_>) -> Result<(), Fault> {
    let card =
        (!part.buttons.is_empty()).then(|| render::card(part.markdown, part.buttons, &to.chat));
    let text = render::text(part.markdown);
    for (msg_type, content) in
        card.map(|card| ("interactive", card)).into_iter().chain([("post", render::post(&text))])
    {
        let answer = post(api, to, part.index, part.idempotency_key, msg_type, &content).await?;
        if !matches!(answer.code, BAD_CONTENT | TOO_LONG | BAD_CARD) {
            return answer.into_body().map(drop);
        }
    }
    post(api, to, part.index, part.idempotency_key, "text", &json!({"text": text}))
        .await?
        .into_body()
        .map(drop)
}

pub async fn file(api: &Api, to: &Destination, file: &File, key: &str) -> Result<(), Fault> {
    let (msg_type, mut uploaded) = if file.is_picture() {
        (
            "image",
            api.upload("/im/v1/images", || file.form("image").text("image_type", "message"))
                .await?,
        )
    } else {
        let form =
            || file.form("file").text("file_type", "stream").text("file_name", file.name.clone());
        ("file", api.upload("/im/v1/files", form).await?)
    };
    post(api, to, 1, key, msg_type, &uploaded["data"].take()).await?.into_body().map(drop)
}

pub async fn post(
    api: &Api,
    to: &Destination,
    index: usize,
    key: &str,
    msg_type: &str,
    content: &Value,
) -> Result<Answer, Fault> {
    let mut targets = reply_targets(to, index);
    loop {
        // The same uuid delivers at most once, and a refused request may have used its own up.
        let uuid = format!("{key}{msg_type}{}", targets.len());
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
        if !matches!(answer.code, TARGET_RECALLED | THREAD_GONE | TARGET_AGGREGATED)
            || targets.pop().is_none()
        {
            return Ok(answer);
        }
    }
}

/// The messages to reply to, the best last. Replying is the only way into a thread; elsewhere in
/// a group, the first part shows whom it answers.
fn reply_targets(to: &Destination, index: usize) -> Vec<String> {
    match to.handle() {
        Some(Handle { message_id, root_id, .. }) if to.chat.thread.is_some() => {
            root_id.into_iter().chain([message_id]).collect()
        }
        Some(Handle { message_id, .. }) if to.chat.kind == ChatKind::Group && index == 0 => {
            vec![message_id]
        }
        _ => Vec::new(),
    }
}
