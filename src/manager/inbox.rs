//! One channel's way in: sorts its events into work, chatter and news of a chat.

use std::{collections::VecDeque, sync::Arc};

use anyhow::Result;
use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use parlor_channel::{Event, Fault, Inbound, Inbox};

use super::{
    chatter::Chatter,
    place::{self, Place},
};
use crate::store::{Cause, Cursor, Store, Work};

const ALBUM_ITEMS_REMEMBERED: usize = 64;

pub struct ChannelInbox {
    channel: String,
    store: Arc<dyn Store>,
    chatter: Arc<Chatter>,
    /// Their latest items, and whether each was sent to the bot. One that is stands for its whole album.
    albums: Mutex<VecDeque<(Inbound, bool)>>,
}

impl ChannelInbox {
    pub fn new(channel: String, store: Arc<dyn Store>, chatter: Arc<Chatter>) -> Self {
        Self { channel, store, chatter, albums: Mutex::default() }
    }

    async fn sort(&self, event: Event) -> Result<Vec<(Box<Inbound>, Cause)>> {
        Ok(match event {
            Event::Message(message) => self.with_its_album(message),
            Event::Press(message) => vec![(message, Cause::Pressed)],
            Event::Overheard(message)
                if self
                    .albums
                    .lock()
                    .iter()
                    .any(|(item, ours)| *ours && item.album == message.album) =>
            {
                vec![(message, Cause::Addressed)]
            }
            Event::Overheard(message) => {
                let place =
                    Place::find(&self.store, &self.channel, &message.origin.chat, &message.within)
                        .await?;
                if place.hears_everything() {
                    return Ok(vec![(message, Cause::Overheard)]);
                }
                self.chatter.overhear(Timestamp::now(), &message);
                self.remember(&message, false);
                Vec::new()
            }
            Event::ChatMoved { from, to } => {
                place::record_move(&self.store, &self.channel, from, &to).await?;
                Vec::new()
            }
        })
    }

    fn with_its_album(&self, message: Box<Inbound>) -> Vec<(Box<Inbound>, Cause)> {
        let mut items: Vec<_> = self
            .albums
            .lock()
            .iter()
            .filter(|(item, ours)| !ours && item.album == message.album)
            .map(|(item, _)| Box::new(item.clone()))
            .collect();
        items.iter().for_each(|item| self.chatter.forget(item));
        self.remember(&message, true);
        items.push(message);
        items.into_iter().map(|item| (item, Cause::Addressed)).collect()
    }

    fn remember(&self, message: &Inbound, is_ours: bool) {
        let mut albums = self.albums.lock();
        albums.extend(message.album.is_some().then(|| (message.clone(), is_ours)));
        if albums.len() > ALBUM_ITEMS_REMEMBERED {
            albums.pop_front();
        }
    }
}

#[async_trait]
impl Inbox for ChannelInbox {
    async fn accept(&self, events: Vec<Event>, cursor: Option<String>) -> Result<(), Fault> {
        let mut work = Vec::new();
        for event in events {
            for (message, cause) in self.sort(event).await.map_err(store_fault)? {
                work.push(Work::Message { channel: self.channel.clone(), message, cause });
            }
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
