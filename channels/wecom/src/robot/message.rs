use parlor_channel::{
    Attachment, AttachmentKind, Chat, ChatKind, Destination, Event, Inbound, MessageId, Quote,
    ReplyHandle, Sender, UserId,
    text::{cut_mentions, occurrences},
};
use serde_json::Value;

pub enum Reading {
    Event(Event),
    Poll { stream_id: String },
}

/// What a callback means to us, if anything.
pub fn read(body: &Value, robot_name: Option<&str>, reply: ReplyHandle) -> Option<Reading> {
    let reading = match body["msgtype"].as_str() {
        Some("stream") => {
            string(&body["stream"]["id"]).map(|stream_id| Reading::Poll { stream_id })
        }
        Some("event") => press(body, reply).map(Reading::Event),
        _ => message(body, robot_name, reply).map(|message| Reading::Event(message.into())),
    };
    if reading.is_none() {
        let (msgtype, event) = (body["msgtype"].as_str(), body["event"]["eventtype"].as_str());
        tracing::info!(msgtype, event, "skipped a callback of a kind that is not handled");
    }
    reading
}

fn string(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

fn press(body: &Value, reply: ReplyHandle) -> Option<Event> {
    let text = string(&body["event"]["template_card_event"]["event_key"])?;
    Some(Event::Press(Inbound { text, ..envelope(body, reply)? }.into()))
}

/// Who sent it, and where.
fn envelope(body: &Value, reply: ReplyHandle) -> Option<Inbound> {
    let (id, user) = (string(&body["msgid"])?, string(&body["from"]["userid"])?);
    let chat = match string(&body["chatid"]).filter(|_| body["chattype"] != "single") {
        Some(group) => Chat::new(ChatKind::Group, group),
        None if body["chattype"] == "group" => return None,
        None => Chat::new(ChatKind::Direct, &user),
    };
    let (origin, sender) =
        (Destination { chat, reply: Some(reply) }, Sender::person(UserId::new(user), None));
    Some(Inbound::new(MessageId::new(id), origin, sender, String::new()))
}

/// A group's message comes only when it mentions the robot, so each one is meant for us.
fn message(body: &Value, robot_name: Option<&str>, reply: ReplyHandle) -> Option<Inbound> {
    let (envelope, msgtype) = (envelope(body, reply)?, body["msgtype"].as_str()?);
    let unreadable =
        || (format!("[a message of type {msgtype}, which cannot be read]"), Vec::new());
    let (text, mut attachments) = content(body).unwrap_or_else(unreadable);
    let text = match robot_name {
        Some(name) => {
            let mention = format!("@{name}");
            let whole = occurrences(&text, &mention).filter(|found| {
                !text[found.end..].starts_with(|c: char| c.is_ascii_alphanumeric())
            });
            cut_mentions(&text, whole)
        }
        // With no name to look for, a mention that opens a group's message is taken as ours.
        None if envelope.origin.chat.kind == ChatKind::Group && text.starts_with('@') => {
            text.split_once(char::is_whitespace).map_or("", |(_, rest)| rest).trim().to_owned()
        }
        None => text,
    };
    let quote = content(&body["quote"]).map(|(text, files)| {
        attachments.extend(files);
        Quote { text: Some(text), ..Quote::default() }
    });
    Some(Inbound { text, quote, attachments, ..envelope })
}

/// Reads a message, a quotation or an item of either: each has a field named by its `msgtype`.
fn content(holder: &Value) -> Option<(String, Vec<Attachment>)> {
    let msgtype = holder["msgtype"].as_str()?;
    let field = &holder[msgtype];
    let kind = match msgtype {
        "text" | "voice" => return Some((string(&field["content"])?, Vec::new())),
        "mixed" => {
            let (texts, attachments): (Vec<_>, Vec<_>) =
                field["msg_item"].as_array()?.iter().filter_map(content).unzip();
            return Some((texts.join("\n").trim().to_owned(), attachments.concat()));
        }
        "image" => AttachmentKind::Image,
        "video" => AttachmentKind::Video,
        "file" => AttachmentKind::File,
        _ => return None,
    };
    let attachment = Attachment::new(kind, string(&field["url"])?, None);
    Some((String::new(), vec![Attachment { access: string(&field["aeskey"]), ..attachment }]))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_callback_vector_has_its_expected_reading() {
        let vectors = crate::vectors();
        let cases = ["robot_webhook", "robot_websocket"]
            .map(|mode| vectors[mode]["callbacks"].as_array().unwrap().clone())
            .concat();
        for (case, robot_name) in cases.iter().flat_map(|c| [(c, Some("Helper")), (c, None)]) {
            let (name, expect) = (&case["name"], &case["expect"]);
            let json = |key: &str| serde_json::from_str::<Value>(case[key].as_str()?).ok();
            let body = json("plaintext").or_else(|| Some(json("text")?["body"].take())).unwrap();
            match read(&body, robot_name, ReplyHandle::new(())) {
                Some(Reading::Event(Event::Message(message))) => {
                    let chat = &message.origin.chat;
                    assert_eq!(json!(chat.id), expect["conversation"], "{name}");
                    assert_eq!(chat.kind == ChatKind::Group, expect["is_group"], "{name}");
                    assert_eq!(json!(message.sender.id), expect["userid"], "{name}");
                    let text = expect["text_contains_in_order"][0].as_str().unwrap_or_default();
                    assert_eq!(message.text, text, "{name}");
                    assert_eq!(json!(message.quote.and_then(|q| q.text)), expect["quoted_text"]);
                    let media = expect["media_count"].as_u64().unwrap_or(0);
                    assert_eq!(message.attachments.len() as u64, media, "{name}");
                }
                Some(Reading::Event(Event::Press(press))) => {
                    assert_eq!(press.text, expect["event_key"])
                }
                Some(Reading::Poll { stream_id }) => assert_eq!(stream_id, expect["stream_id"]),
                _ => assert_eq!(expect, &json!({"not_a_user_message": true}), "{name}"),
            }
        }
    }
}
