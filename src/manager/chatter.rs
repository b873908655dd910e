//! What has lately been said in each group. It is kept in memory only, and reaches the disk and the
//! model only along with a message to the bot.

use std::collections::{HashMap, VecDeque};

use jiff::Timestamp;
use parking_lot::Mutex;
use parlor_channel::{Chat, ChatKind, Inbound, MessageId, Sender, redact, text::shorten};

const MAX_CHATS: usize = 256;
const MAX_LINES: usize = 20;
const MAX_LINE_BYTES: usize = 600;

#[derive(Clone)]
pub struct Line {
    pub at: Timestamp,
    /// `None` for the bot.
    pub speaker: Option<Sender>,
    pub text: String,
    /// The session whose history holds it anyway.
    session: Option<String>,
    /// For one that was overheard, which a platform may deliver twice.
    id: Option<MessageId>,
}

impl Line {
    fn new(at: Timestamp, speaker: Option<&Sender>, text: &str) -> Self {
        let text = shorten(&redact(text.to_owned()), MAX_LINE_BYTES).into_owned();
        Self { at, speaker: speaker.cloned(), text, session: None, id: None }
    }
}

#[derive(Default)]
pub struct Chatter(Mutex<HashMap<Chat, VecDeque<Line>>>);

impl Chatter {
    pub fn overhear(&self, at: Timestamp, message: &Inbound) {
        let files = message.attachments.iter().map(|file| format!(" [{:?}]", file.kind));
        let text = message.text.clone() + &files.collect::<String>();
        self.forget(message);
        let line =
            Line { id: Some(message.id.clone()), ..Line::new(at, Some(&message.sender), &text) };
        self.add(&message.origin.chat, line);
    }

    pub fn forget(&self, message: &Inbound) {
        if let Some(lines) = self.0.lock().get_mut(&message.origin.chat) {
            lines.retain(|line| line.id.as_ref() != Some(&message.id));
        }
    }

    pub fn note(
        &self,
        at: Timestamp,
        chat: &Chat,
        speaker: Option<&Sender>,
        text: &str,
        session: &str,
    ) {
        if chat.kind == ChatKind::Group && !text.is_empty() {
            self.add(
                chat,
                Line { session: Some(session.to_owned()), ..Line::new(at, speaker, text) },
            );
        }
    }

    fn add(&self, chat: &Chat, line: Line) {
        let mut chats = self.0.lock();
        if chats.len() >= MAX_CHATS && !chats.contains_key(chat) {
            let quietest = chats.iter().min_by_key(|(_, lines)| lines.back().map(|line| line.at));
            quietest.map(|(chat, _)| chat.clone()).map(|chat| chats.remove(&chat));
        }
        let lines = chats.entry(chat.clone()).or_default();
        lines.drain(..(lines.len() + 1).saturating_sub(MAX_LINES));
        lines.push_back(line);
    }

    pub fn outside(&self, chat: &Chat, session: &str) -> Vec<Line> {
        let chats = self.0.lock();
        let lines = chats.get(chat).into_iter().flatten();
        lines.filter(|line| line.session.as_deref() != Some(session)).cloned().collect()
    }
}
