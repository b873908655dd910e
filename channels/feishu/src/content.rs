//! Turns a message's `content`, a string that holds JSON, into text and attachments.

use parlor_channel::{Attachment, AttachmentKind, markdown, text::cut_mentions};
use serde::Deserialize;
use serde_json::Value;

const EVERYONE: &str = "@_all";

#[derive(Deserialize)]
pub struct Mention {
    /// The placeholder that stands in the text, such as `@_user_1`.
    key: String,
    name: Option<String>,
    #[serde(default)]
    id: Value,
}

impl Mention {
    pub fn is_of(&self, open_id: Option<&str>) -> bool {
        open_id.is_some_and(|open_id| self.id["open_id"] == open_id)
    }
}

#[derive(Default)]
pub struct Content {
    pub text: String,
    pub attachments: Vec<Attachment>,
}

impl Content {
    pub fn read(message_type: &str, json: &str, mentions: &[Mention], me: Option<&str>) -> Self {
        let body: Value = serde_json::from_str(json).unwrap_or_default();
        let mut content = Self::default();
        match message_type {
            "text" => content.text += string(&body, "text"),
            "post" => content.add_post(&body),
            "image" => content.attach(AttachmentKind::Image, &body, "image_key"),
            "file" => content.attach(AttachmentKind::File, &body, "file_key"),
            "audio" => content.attach(AttachmentKind::Audio, &body, "file_key"),
            "media" => content.attach(AttachmentKind::Video, &body, "file_key"),
            "interactive" => content.add_card(&body),
            "merge_forward" => {}
            other => content.text = format!("[a message of type {other}, which cannot be read]"),
        }
        Self { text: name_mentions(&content.text, mentions, me), ..content }
    }

    /// A file can be fetched only through the message that holds it.
    pub fn of_message(mut self, id: &str) -> Self {
        self.attachments.iter_mut().for_each(|file| file.access = Some(id.to_owned()));
        self
    }

    /// Cards come in many shapes, all with their words under these keys.
    fn add_card(&mut self, node: &Value) {
        node.as_array().into_iter().flatten().for_each(|item| self.add_card(item));
        for (key, value) in node.as_object().into_iter().flatten() {
            match (key.as_str(), value.as_str()) {
                ("json_card", Some(json)) => {
                    self.add_card(&serde_json::from_str(json).unwrap_or_default())
                }
                ("title" | "text" | "content", Some(text)) => self.text += &format!("{text}\n"),
                _ => self.add_card(value),
            }
        }
    }

    fn add_post(&mut self, post: &Value) {
        self.text += string(post, "title");
        for line in post["content"].as_array().into_iter().flatten() {
            self.text.push('\n');
            for node in line.as_array().into_iter().flatten() {
                let text = string(node, "text");
                match string(node, "tag") {
                    "a" => self.text += &format!("[{text}]({})", string(node, "href")),
                    "at" => self.text += string(node, "user_id"),
                    "img" => self.attach(AttachmentKind::Image, node, "image_key"),
                    "media" => self.attach(AttachmentKind::Video, node, "file_key"),
                    "emotion" => self.text += &format!("[{}]", string(node, "emoji_type")),
                    "hr" => self.text += "---",
                    "code_block" => {
                        let language = string(node, "language").to_lowercase();
                        self.text += &markdown::code_block(&language, text);
                    }
                    _ => self.text += text,
                }
            }
        }
    }

    fn attach(&mut self, kind: AttachmentKind, node: &Value, key: &str) {
        let name = node["file_name"].as_str().map(str::to_owned);
        self.attachments.push(Attachment::new(kind, string(node, key), name));
    }
}

fn string<'a>(object: &'a Value, key: &str) -> &'a str {
    object[key].as_str().unwrap_or_default()
}

/// Replaces placeholders with names, and drops our own. It takes one pass, so that a name which
/// looks like a placeholder stays a name.
fn name_mentions(text: &str, mentions: &[Mention], me: Option<&str>) -> String {
    let (mut named, mut ours) = (String::new(), Vec::new());
    let mut rest = text;
    while let Some(start) = rest.find("@_") {
        named += &rest[..start];
        rest = &rest[start..];
        // `@_user_1` is a prefix of `@_user_10`.
        let matching = mentions.iter().filter(|m| m.key.len() > 1 && rest.starts_with(&m.key));
        let (placeholder, name) = match matching.max_by_key(|mention| mention.key.len()) {
            Some(mention) if mention.is_of(me) => {
                ours.push(named.len()..named.len() + 1);
                (mention.key.as_str(), "")
            }
            Some(mention) => (mention.key.as_str(), mention.name.as_deref().unwrap_or("someone")),
            None if rest.starts_with(EVERYONE) => (EVERYONE, "all"),
            None => ("@", ""),
        };
        named += &format!("@{name}");
        rest = &rest[placeholder.len()..];
    }
    cut_mentions(&(named + rest), ours)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_longest_placeholder_wins_and_names_are_not_read_again() {
        let mentions = Vec::deserialize(json!([
            {"key": "@_user_1", "name": "Bot", "id": {"open_id": "ou_me"}},
            {"key": "@_user_10", "name": "_user_1", "id": {"open_id": "ou_other"}},
        ]));
        let named = name_mentions("@_user_1 ask @_user_10 a@_b", &mentions.unwrap(), Some("ou_me"));
        assert_eq!(named, "ask @_user_1 a@_b");
    }
}
