use parlor_channel::{
    Attachment, AttachmentKind, Chat, ChatKind, Destination, Event, Inbound, MessageId, Sender,
    UserId,
};
use serde::Deserialize;

/// The ciphertext in a callback's body.
pub fn encrypted(body: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Envelope {
        encrypt: String,
    }
    quick_xml::de::from_reader(body).ok().map(|Envelope { encrypt }| encrypt)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Message {
    from_user_name: String,
    msg_type: String,
    msg_id: String,
    content: String,
    media_id: String,
    title: String,
    url: String,
    label: String,
    event: String,
    event_key: String,
    task_id: String,
    create_time: String,
}

/// What a decrypted callback means to us, if anything.
pub fn read(xml: &str) -> Option<Event> {
    let message: Message = quick_xml::de::from_str(xml)
        .inspect_err(|error| tracing::warn!(%error, "skipped an unreadable message"))
        .ok()?;
    let Message { from_user_name: user, msg_type, msg_id, event, .. } = message;
    let complete = !user.is_empty() && !msg_id.is_empty();
    let origin = Destination { chat: Chat::new(ChatKind::Direct, &user), reply: None };
    let sender = Sender::person(UserId::new(&user), None);
    let (text, attached) = match msg_type.as_str() {
        "event" if event == "template_card_event" => {
            let id = MessageId::new(format!("{user} {} {}", message.task_id, message.create_time));
            return Some(Event::Press(Inbound::new(id, origin, sender, message.event_key).into()));
        }
        "text" if complete => (message.content.trim().to_owned(), None),
        "link" if complete => (format!("[{}]({})", message.title, message.url), None),
        "location" if complete => (format!("[location: {}]", message.label), None),
        "image" if complete => (String::new(), Some(AttachmentKind::Image)),
        "voice" if complete => (String::new(), Some(AttachmentKind::Audio)),
        "video" if complete => (String::new(), Some(AttachmentKind::Video)),
        "file" if complete => (String::new(), Some(AttachmentKind::File)),
        other if complete => (format!("[a message of type {other}, which cannot be read]"), None),
        _ => {
            tracing::info!(msg_type, event, "skipped a callback of a kind that is not handled");
            return None;
        }
    };
    let attachment = attached.map(|kind| Attachment::new(kind, message.media_id, None));
    let inbound = Inbound::new(MessageId::new(msg_id), origin, sender, text);
    Some(Inbound { attachments: Vec::from_iter(attachment), ..inbound }.into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_callback_vector_has_its_expected_reading() {
        for case in crate::vectors()["app"]["callbacks"].as_array().unwrap() {
            let expect = &case["expect"];
            match read(case["plaintext"].as_str().unwrap()) {
                Some(Event::Message(message)) => {
                    assert_eq!(json!(message.id), expect["MsgId"]);
                    assert_eq!(json!(message.sender.id), expect["FromUserName"]);
                    assert_eq!(message.text, expect["Content"].as_str().unwrap_or_default());
                    assert_eq!(
                        json!(message.attachments.first().map(|a| &a.key)),
                        expect["MediaId"]
                    );
                }
                Some(Event::Press(press)) => {
                    assert_eq!(
                        json!([press.sender.id, press.text]),
                        json!([expect["FromUserName"], expect["EventKey"]])
                    );
                }
                other => assert_eq!((other, &expect["Event"]), (None, &json!("enter_agent"))),
            }
        }
    }

    #[test]
    fn text_in_several_sections_is_joined() {
        let xml = "<xml><FromUserName>a</FromUserName><MsgType>text</MsgType><MsgId>1</MsgId>\
                   <Content><![CDATA[x[[0]]]]><![CDATA[> 1]]> &amp; y</Content></xml>";
        let Some(Event::Message(message)) = read(xml) else { panic!("not read") };
        assert_eq!(message.text, "x[[0]]> 1 & y");
    }
}
