use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use parlor_channel::ChatId;

/// Chats that are to be left alone for a while.
#[derive(Default)]
pub struct Holds(Mutex<HashMap<ChatId, Instant>>);

impl Holds {
    pub fn hold(&self, chat: &ChatId, duration: Duration) {
        let (mut holds, now) = (self.0.lock(), Instant::now());
        holds.retain(|_, until| *until > now);
        holds.insert(chat.clone(), now + duration);
    }

    pub fn time_left(&self, chat: &ChatId) -> Option<Duration> {
        self.0.lock().get(chat)?.checked_duration_since(Instant::now())
    }
}
