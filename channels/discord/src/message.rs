//! Reads `MESSAGE_CREATE`. serenity's model would drop a message over one missing field, so these
//! types name only the fields in use.

use parlor_channel::{
    Attachment, AttachmentKind, Chat, ChatId, ChatKind, Destination, Event, Inbound, Quote,
    ReplyHandle, Sender,
    text::{cut_mentions, occurrences},
};
use serde::{Deserialize, de::IgnoredAny};
use serenity::model::id::{ChannelId, GuildId, MessageId, RoleId, UserId};

use crate::send::Handle;

const ORDINARY: u8 = 0;
const REPLY: u8 = 19;

const BLANKED: &str = "[Discord hid this message. Ask them to mention your user, not your role.]";

#[derive(Deserialize)]
pub struct Message {
    pub id: MessageId,
    #[serde(rename = "type")]
    kind: u8,
    pub channel_id: ChannelId,
    pub channel_type: Option<u8>,
    pub guild_id: Option<GuildId>,
    author: User,
    webhook_id: Option<IgnoredAny>,
    content: String,
    #[serde(default)]
    mentions: Vec<User>,
    #[serde(default)]
    pub mention_roles: Vec<RoleId>,
    #[serde(default)]
    attachments: Vec<File>,
    referenced_message: Option<Referenced>,
    #[serde(default)]
    message_snapshots: Vec<Snapshot>,
}

/// What was forwarded.
#[derive(Deserialize)]
struct Snapshot {
    message: Content,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Content {
    content: String,
    attachments: Vec<File>,
    message_snapshots: Vec<Snapshot>,
}

#[derive(Deserialize)]
pub struct User {
    pub id: UserId,
    username: Option<String>,
    global_name: Option<String>,
    #[serde(default)]
    bot: bool,
}

#[derive(Deserialize)]
struct Referenced {
    id: MessageId,
    author: User,
    #[serde(flatten)]
    message: Content,
}

#[derive(Deserialize)]
struct File {
    url: String,
    filename: Option<String>,
    content_type: Option<String>,
}

impl User {
    pub fn sender(&self) -> Sender {
        let name = self.global_name.clone().or_else(|| self.username.clone());
        Sender::person(parlor_channel::UserId::new(self.id), name)
    }
}

impl Message {
    /// The message, if a person wrote it. `our_role` is the role that Discord makes for a
    /// bot, which people often pick in its place.
    pub fn read(&self, me: UserId, our_role: Option<RoleId>) -> Option<Event> {
        let from_person = !self.author.bot && self.webhook_id.is_none();
        let addressed = self.guild_id.is_none()
            || self.mentions.iter().any(|user| user.id == me)
            || our_role.is_some_and(|role| self.mention_roles.contains(&role))
            || self.referenced_message.as_ref().is_some_and(|quoted| quoted.author.id == me);
        // Without the Message Content intent, Discord blanks all that does not mention our user.
        let blanked = self.content.is_empty()
            && self.attachments.is_empty()
            && self.message_snapshots.is_empty()
            && self.guild_id.is_some();
        if !from_person || !matches!(self.kind, ORDINARY | REPLY) || (blanked && !addressed) {
            return None;
        }
        let forms = [format!("<@{me}>"), format!("<@!{me}>")];
        let forms = forms.into_iter().chain(our_role.map(|role| format!("<@&{role}>")));
        let text = forms.fold(self.content.clone(), |text, form| {
            cut_mentions(&text, occurrences(&text, &form))
        });

        let kind = if self.guild_id.is_some() { ChatKind::Group } else { ChatKind::Direct };
        // A thread is a channel with its own id, so it needs no thread id.
        let origin = Destination {
            chat: Chat::new(kind, self.channel_id),
            reply: Some(ReplyHandle::new(Handle::Message(self.id))),
        };
        let id = parlor_channel::MessageId::new(self.id);
        let (text, quote) = if blanked { (BLANKED.to_owned(), None) } else { (text, self.quote()) };
        let quoted_files = self.quoted().into_iter().flat_map(|quoted| &quoted.attachments);
        let message = Inbound {
            within: Vec::from_iter(self.guild_id.map(ChatId::new)),
            quote,
            attachments: self
                .attachments
                .iter()
                .chain(quoted_files)
                .map(File::attachment)
                .collect(),
            ..Inbound::new(id, origin, self.author.sender(), text)
        };
        Some(Event::said(message, addressed))
    }

    fn quoted(&self) -> Option<&Content> {
        let replied_to = self.referenced_message.as_ref().map(|referenced| &referenced.message);
        let snapshots =
            replied_to.map_or(&self.message_snapshots, |message| &message.message_snapshots);
        snapshots.first().map(|snapshot| &snapshot.message).or(replied_to)
    }

    fn quote(&self) -> Option<Quote> {
        let referenced = self.referenced_message.as_ref();
        Some(Quote {
            id: referenced.map(|referenced| referenced.id.to_string()),
            author: referenced.and_then(|referenced| referenced.author.sender().name),
            text: Some(self.quoted()?.content.clone()),
        })
    }
}

impl File {
    fn attachment(&self) -> Attachment {
        let kind = match self.content_type.as_deref().and_then(|kind| kind.split('/').next()) {
            Some("image") => AttachmentKind::Image,
            Some("audio") => AttachmentKind::Audio,
            Some("video") => AttachmentKind::Video,
            _ => AttachmentKind::File,
        };
        Attachment::new(kind, &self.url, self.filename.clone())
    }
}
