//! Reads a message. teloxide's types would lose its text over one unknown entity, so these name only
//! the fields in use.

use std::ops::Range;

use parlor_channel::{
    Attachment, AttachmentKind, Chat, ChatId, ChatKind, Destination, Event, Inbound, MessageId,
    Quote, ReplyHandle, Sender, ThreadId, UserId, text::cut_mentions,
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

/// The bot's own identity.
#[derive(Deserialize)]
pub struct Me {
    pub id: i64,
    username: String,
    #[serde(default)]
    active_usernames: Vec<String>,
    #[serde(default)]
    pub can_read_all_group_messages: bool,
}

impl Me {
    fn is_named(&self, name: &str) -> bool {
        let mut names = self.active_usernames.iter().chain([&self.username]);
        names.any(|ours| ours.eq_ignore_ascii_case(name))
    }
}

#[derive(Deserialize)]
pub struct Message {
    message_id: i32,
    from: Option<User>,
    sender_chat: Option<Place>,
    chat: Place,
    message_thread_id: Option<i32>,
    #[serde(default)]
    is_topic_message: bool,
    #[serde(alias = "caption")]
    text: Option<String>,
    #[serde(default, alias = "caption_entities")]
    entities: Vec<Entity>,
    reply_to_message: Option<Box<Message>>,
    quote: Option<Selection>,
    forward_origin: Option<Value>,
    media_group_id: Option<String>,
    forum_topic_created: Option<IgnoredAny>,
    migrate_to_chat_id: Option<i64>,
    migrate_from_chat_id: Option<i64>,
    #[serde(default)]
    photo: Vec<File>,
    document: Option<File>,
    #[serde(alias = "audio")]
    voice: Option<File>,
    #[serde(alias = "video_note")]
    video: Option<File>,
    #[serde(
        alias = "location",
        alias = "contact",
        alias = "poll",
        alias = "dice",
        alias = "story",
        alias = "checklist",
        alias = "paid_media",
        alias = "rich_message"
    )]
    sticker: Option<IgnoredAny>,
}

#[derive(Deserialize)]
pub struct User {
    pub id: i64,
    #[serde(default)]
    is_bot: bool,
    pub first_name: Option<String>,
}

#[derive(Deserialize)]
struct Place {
    id: i64,
    #[serde(rename = "type")]
    kind: String,
    title: Option<String>,
}

#[derive(Deserialize)]
struct Selection {
    text: String,
}

#[derive(Deserialize)]
struct File {
    file_id: String,
    file_name: Option<String>,
    #[serde(default)]
    width: u32,
}

#[derive(Deserialize)]
struct Entity {
    #[serde(rename = "type")]
    kind: String,
    offset: usize,
    length: usize,
    user: Option<User>,
    url: Option<String>,
}

impl Entity {
    /// Telegram counts UTF-16 units.
    fn bytes(&self, text: &str) -> Option<Range<usize>> {
        let byte_at = |wanted| {
            let mut units = 0;
            text.char_indices().chain([(text.len(), ' ')]).find_map(|(byte, character)| {
                let here = units;
                units += character.len_utf16();
                (here == wanted).then_some(byte)
            })
        };
        Some(byte_at(self.offset)?..byte_at(self.offset.checked_add(self.length)?)?)
    }
}

impl Message {
    pub fn into_event(self, id: MessageId, me: &Me) -> Option<Event> {
        let moved = |from, to| Event::ChatMoved { from: ChatId::new(from), to: ChatId::new(to) };
        match (self.migrate_from_chat_id, self.migrate_to_chat_id) {
            (Some(from), _) => return Some(moved(from, self.chat.id)),
            (_, Some(to)) => return Some(moved(self.chat.id, to)),
            _ => {}
        }
        let mut attachments = self.attachments();
        if self.text.is_none() && attachments.is_empty() && self.sticker.is_none() {
            tracing::debug!(self.message_id, "skipped a message with no text or file");
            return None;
        }
        let origin = self.origin();
        let kind = origin.chat.kind;
        let ((mut text, addressed), quote) = if let Some(forward) = &self.forward_origin {
            // Forwarded words are not the sender's: they neither call the bot nor command it.
            let names = ["/sender_user/first_name", "/sender_user_name", "/chat/title"];
            let author = names.iter().find_map(|path| forward.pointer(path)?.as_str());
            let quote =
                Quote { id: None, author: author.map(str::to_owned), text: self.text.clone() };
            ((String::new(), kind == ChatKind::Direct), Some(quote))
        } else {
            (self.words_for(me, kind)?, self.quoted())
        };
        text.extend(
            self.sticker.map(|_| "[content of a kind that cannot be read, such as a sticker]"),
        );
        attachments.extend(self.replied_to().into_iter().flat_map(Self::attachments));
        let album = self.media_group_id.clone();
        let message = Inbound::new(id, origin, self.sender()?, text);
        Some(Event::said(Inbound { quote, attachments, album, ..message }, addressed))
    }

    pub fn origin(&self) -> Destination {
        let kind = if self.chat.kind == "private" { ChatKind::Direct } else { ChatKind::Group };
        // Plain reply chains carry a thread id too.
        let thread = self.message_thread_id.filter(|_| self.is_topic_message).map(ThreadId::new);
        Destination {
            chat: Chat { thread, ..Chat::new(kind, self.chat.id) },
            reply: Some(ReplyHandle::new(self.message_id)),
        }
    }

    /// Nobody, for a bot.
    fn sender(self) -> Option<Sender> {
        match (self.sender_chat, self.from) {
            (Some(Place { id, title, .. }), _) => {
                Some(Sender { id: UserId::new(id), name: title, anonymous: true })
            }
            (None, Some(User { id, first_name, is_bot: false })) => {
                Some(Sender::person(UserId::new(id), first_name))
            }
            _ => None,
        }
    }

    /// The text without our name and with the addresses of its links, and whether it is meant for
    /// us. `None` for another bot's command.
    fn words_for(&self, me: &Me, kind: ChatKind) -> Option<(String, bool)> {
        let text = self.text.as_deref().unwrap_or_default();
        let author_replied_to = self.replied_to().and_then(|message| message.from.as_ref());
        let mut addressed =
            kind == ChatKind::Direct || author_replied_to.is_some_and(|author| author.id == me.id);
        let (mut ours, mut links) = (Vec::new(), String::new());
        for entity in &self.entities {
            let Some(range) = entity.bytes(text) else { continue };
            let slice = &text[range.clone()];
            match (entity.kind.as_str(), slice.split_once('@')) {
                ("mention", Some((_, name))) if me.is_named(name) => ours.push(range),
                ("text_mention", _)
                    if entity.user.as_ref().is_some_and(|user| user.id == me.id) =>
                {
                    ours.push(range);
                }
                ("text_link", _) => {
                    links.extend(entity.url.iter().map(|url| format!("\n[{slice}]({url})")))
                }
                ("bot_command", suffix) if range.start == 0 => match suffix {
                    None => addressed = true,
                    Some((command, name)) if me.is_named(name) => {
                        ours.push(command.len()..range.end)
                    }
                    Some(_) => return None,
                },
                _ => {}
            }
        }
        addressed |= !ours.is_empty();
        Some((cut_mentions(text, ours) + &links, addressed))
    }

    /// In a topic, a message that replies to nothing points at the notice that opened the topic.
    fn replied_to(&self) -> Option<&Message> {
        self.reply_to_message.as_deref().filter(|message| message.forum_topic_created.is_none())
    }

    /// A selection may be from another chat, and then comes with no message.
    fn quoted(&self) -> Option<Quote> {
        let selected = self.quote.as_ref().map(|selection| selection.text.clone());
        let Some(message) = self.replied_to() else {
            return selected.map(|text| Quote { text: Some(text), ..Quote::default() });
        };
        let author = message.from.as_ref().and_then(|author| author.first_name.clone());
        Some(Quote {
            id: Some(message.message_id.to_string()),
            author,
            text: selected.or(message.text.clone()),
        })
    }

    fn attachments(&self) -> Vec<Attachment> {
        let files = [
            (AttachmentKind::Image, self.photo.iter().max_by_key(|size| size.width)),
            (AttachmentKind::File, self.document.as_ref()),
            (AttachmentKind::Audio, self.voice.as_ref()),
            (AttachmentKind::Video, self.video.as_ref()),
        ];
        let attachment = |(kind, file): (_, Option<&File>)| {
            file.map(|file| Attachment::new(kind, &file.file_id, file.file_name.clone()))
        };
        files.into_iter().filter_map(attachment).collect()
    }
}
