use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use parlor_channel::ChatId;

/// Chats that are to be left alone for a while.
#[derive(Default)]
pub struct Holds(Mutex<HashMap<ChatId, Instant>>);

impl Holds {
    pub fn hold(&self, chat: &ChatId, duration: Duration) {
        let (mut holds, now) = (self.lock(), Instant::now());
        holds.retain(|_, until| *until > now);
        holds.insert(chat.clone(), now + duration);
    }

    pub fn time_left(&self, chat: &ChatId) -> Option<Duration> {
        self.lock().get(chat)?.checked_duration_since(Instant::now())
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<ChatId, Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
