//! One channel's way in: sorts its events into work, chatter and news of a chat.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::Result;
use async_trait::async_trait;
use parlor_channel::{Event, Fault, Inbound, Inbox};

use super::{
    chatter::Chatter,
    place::{self, Place},
};
use crate::store::{Cause, Cursor, Store, Work};

const ALBUMS_REMEMBERED: usize = 32;

pub struct ChannelInbox {
    channel: String,
    store: Arc<dyn Store>,
    chatter: Arc<Chatter>,
    /// Those that were sent to the bot. Only one item of each has the caption that says so.
    albums: Mutex<VecDeque<String>>,
}

impl ChannelInbox {
    pub fn new(channel: String, store: Arc<dyn Store>, chatter: Arc<Chatter>) -> Self {
        Self { channel, store, chatter, albums: Mutex::default() }
    }

    async fn sort(&self, event: Event) -> Result<Option<Work>> {
        let (message, cause) = match event {
            Event::Message(message) => (message, Cause::Addressed),
            Event::Press(message) => (message, Cause::Pressed),
            Event::Overheard(message) if self.is_of_our_album(&message) => {
                (message, Cause::Addressed)
            }
            Event::Overheard(message) => {
                let place =
                    Place::find(&self.store, &self.channel, &message.origin.chat, &message.within)
                        .await?;
                if !place.hears_everything() {
                    self.chatter.overhear(&message);
                    return Ok(None);
                }
                (message, Cause::Overheard)
            }
            Event::ChatMoved { from, to } => {
                return place::record_move(&self.store, &self.channel, from, &to)
                    .await
                    .and(Ok(None));
            }
        };
        if let (Some(album), Cause::Addressed) = (&message.album, &cause) {
            let mut albums = self.albums.lock().unwrap_or_else(PoisonError::into_inner);
            albums.push_front(album.clone());
            albums.truncate(ALBUMS_REMEMBERED);
        }
        Ok(Some(Work::Message { channel: self.channel.clone(), message, cause }))
    }

    fn is_of_our_album(&self, message: &Inbound) -> bool {
        let albums = self.albums.lock().unwrap_or_else(PoisonError::into_inner);
        message.album.as_ref().is_some_and(|album| albums.contains(album))
    }
}

#[async_trait]
impl Inbox for ChannelInbox {
    async fn accept(&self, events: Vec<Event>, cursor: Option<String>) -> Result<(), Fault> {
        let mut work = Vec::new();
        for event in events {
            work.extend(self.sort(event).await.map_err(store_fault)?);
        }
        let cursor = cursor.map(|position| Cursor { channel: self.channel.clone(), position });
        self.store.accept(work, cursor).await.map(drop).map_err(store_fault)
    }

    async fn cursor(&self) -> Result<Option<String>, Fault> {
        self.store.cursor(&self.channel).await.map_err(store_fault)
    }
}

fn store_fault(error: anyhow::Error) -> Fault {
    Fault::Passing(format!("{error:#}"))
}
