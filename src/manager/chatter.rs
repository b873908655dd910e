//! What has lately been said in each group. It is kept in memory only, and reaches the disk and the
//! model only along with a message to the bot.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Mutex, MutexGuard, PoisonError},
};

use jiff::Timestamp;
use parlor_channel::{Chat, ChatKind, Inbound, Sender, redact, text::shorten};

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
}

#[derive(Default)]
pub struct Chatter(Mutex<HashMap<Chat, VecDeque<Line>>>);

impl Chatter {
    pub fn overhear(&self, message: &Inbound) {
        let files = message.attachments.iter().map(|file| format!(" [{:?}]", file.kind));
        let text = message.text.clone() + &files.collect::<String>();
        self.note(&message.origin.chat, Some(&message.sender), &text, None);
    }

    pub fn note(&self, chat: &Chat, speaker: Option<&Sender>, text: &str, session: Option<&str>) {
        if chat.kind == ChatKind::Direct || text.is_empty() {
            return;
        }
        let mut chats = self.lock();
        if chats.len() >= MAX_CHATS && !chats.contains_key(chat) {
            let quietest = chats.iter().min_by_key(|(_, lines)| lines.back().map(|line| line.at));
            quietest.map(|(chat, _)| chat.clone()).map(|chat| chats.remove(&chat));
        }
        let lines = chats.entry(chat.clone()).or_default();
        lines.drain(..(lines.len() + 1).saturating_sub(MAX_LINES));
        lines.push_back(Line {
            at: Timestamp::now(),
            speaker: speaker.cloned(),
            text: shorten(&redact(text.to_owned()), MAX_LINE_BYTES).into_owned(),
            session: session.map(str::to_owned),
        });
    }

    pub fn outside(&self, chat: &Chat, session: &str) -> Vec<Line> {
        let chats = self.lock();
        let lines = chats.get(chat).into_iter().flatten();
        lines.filter(|line| line.session.as_deref() != Some(session)).cloned().collect()
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Chat, VecDeque<Line>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
