//! The channels in which people have spoken to us, and how far each has been read. A new session
//! replays nothing, so these are what can be caught up on.

use parlor_channel::Fault;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serenity::model::id::{ChannelId, GuildId, MessageId};

use crate::{
    directory::LOOKUP_TIMEOUT,
    message::Message,
    rest::{Rest, fetch},
};

const MAX_CHANNELS: usize = 100;
const PAGE: usize = 100;

/// The most lately used comes last.
#[derive(Default, Serialize, Deserialize)]
pub struct KnownChannels(Vec<Known>);

#[derive(Serialize, Deserialize)]
struct Known {
    id: ChannelId,
    guild: Option<GuildId>,
    last_read: MessageId,
    /// There may be later messages that the Gateway will never send.
    behind: bool,
}

impl KnownChannels {
    pub fn note(&mut self, message: &Message, was_for_us: bool) {
        let (id, guild, last_read) = (message.channel_id, message.guild_id, message.id);
        match self.0.iter().position(|known| known.id == id) {
            // Until the gap is read, its start must not be forgotten.
            Some(position) if self.0[position].behind => {}
            Some(position) if !was_for_us => self.0[position].last_read = last_read,
            None if !was_for_us => {}
            position => {
                let forgotten = position.or((self.0.len() >= MAX_CHANNELS).then_some(0));
                forgotten.map(|position| self.0.remove(position));
                self.0.push(Known { id, guild, last_read, behind: false });
            }
        }
    }

    pub fn fall_behind(&mut self) {
        self.0.iter_mut().for_each(|known| known.behind = true);
    }

    pub fn behind(&self) -> impl Iterator<Item = ChannelId> {
        self.0.iter().rev().filter(|known| known.behind).map(|known| known.id)
    }

    /// The channel's next unread messages, oldest first. They count as read.
    pub async fn read_on(&mut self, rest: &Rest, id: ChannelId) -> Result<Vec<Message>, Fault> {
        let Some(known) = self.0.iter_mut().find(|known| known.id == id) else {
            return Ok(Vec::new());
        };
        let path = format!("/channels/{id}/messages?after={}&limit={PAGE}", known.last_read);
        let page: Vec<Value> = match fetch(rest.request(Method::GET, &path).timeout(LOOKUP_TIMEOUT))
            .await
            .map_err(Fault::from)
        {
            Err(Fault::Rejected(reason)) => {
                tracing::warn!(%id, reason, "could not catch up on a channel");
                Vec::new()
            }
            other => other?,
        };
        let mut messages: Vec<_> = page.iter().flat_map(Message::deserialize).collect();
        messages.sort_unstable_by_key(|message| message.id);
        // History leaves this out, and without it a message would pass for a private one.
        messages.iter_mut().for_each(|message| message.guild_id = known.guild);
        known.behind =
            page.len() == PAGE && messages.last().is_some_and(|last| last.id > known.last_read);
        known.last_read = messages.last().map_or(known.last_read, |last| last.id);
        Ok(messages)
    }
}
