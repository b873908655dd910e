//! A chat as the manager knows it: with its topic, what it lies within, and what owners have set.

use std::sync::Arc;

use anyhow::Result;
use parlor_channel::{Chat, ChatId, ChatKind, ThreadId};
use serde::{Deserialize, Serialize};

use crate::{
    config::Policy,
    level::Level,
    store::{Record, Store},
};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ChatSettings {
    /// The level at which everyone here is let in.
    pub admitted: Option<Level>,
    /// An owner has been told how to let the group in.
    pub offered: bool,
    pub project: Option<String>,
    /// Every message starts a turn, and not only those to the bot.
    pub hears_everything: Option<bool>,
    /// The id under which the chat was first known, and under which all else is kept.
    formerly: Option<ChatId>,
}

impl Record for ChatSettings {
    const KIND: &str = "chat";
}

pub struct Place {
    pub channel: String,
    pub kind: ChatKind,
    /// Stays the same when the platform gives the chat a new id.
    pub id: ChatId,
    thread: Option<ThreadId>,
    /// From the narrowest to the widest: topic, chat, and what holds the chat.
    scopes: Vec<(String, ChatSettings)>,
}

pub fn key(channel: &str, name: &str) -> String {
    format!("{channel}:{name}")
}

pub async fn record_move(
    store: &Arc<dyn Store>,
    channel: &str,
    from: ChatId,
    to: &ChatId,
) -> Result<()> {
    store
        .update(&key(channel, to.as_str()), |settings: &mut ChatSettings| {
            settings.formerly = Some(from)
        })
        .await
}

impl Place {
    pub async fn find(
        store: &Arc<dyn Store>,
        channel: &str,
        chat: &Chat,
        within: &[ChatId],
    ) -> Result<Self> {
        let formerly = store.get::<ChatSettings>(&key(channel, chat.id.as_str())).await?.formerly;
        let id = formerly.unwrap_or_else(|| chat.id.clone());
        let mut place = Self {
            channel: channel.to_owned(),
            kind: chat.kind,
            id,
            thread: chat.thread.clone(),
            scopes: Vec::new(),
        };

        let chat_ids = [&place.id, &chat.id].into_iter().chain(within).map(ChatId::to_string);
        let mut names: Vec<_> = [place.name()].into_iter().chain(chat_ids).collect();
        names.dedup();
        for name in names {
            let settings = store.get(&key(channel, &name)).await?;
            place.scopes.push((name, settings));
        }
        Ok(place)
    }

    /// The chat with its topic, as operators write it.
    pub fn name(&self) -> String {
        match &self.thread {
            Some(thread) => format!("{}:topic:{thread}", self.id),
            None => self.id.to_string(),
        }
    }

    /// For what belongs to this topic alone.
    pub fn key(&self) -> String {
        key(&self.channel, &self.name())
    }

    /// For what holds in all of the chat's topics.
    pub fn chat_key(&self) -> String {
        key(&self.channel, self.id.as_str())
    }

    /// The level at which anyone who speaks here is let in.
    pub fn admission(&self, policy: &Policy) -> Option<Level> {
        let listed = |name: &str| policy.allow.contains(name).then_some(policy.tools);
        let of_scope =
            self.scopes.iter().find_map(|(name, settings)| settings.admitted.or(listed(name)));
        of_scope.or(listed("*"))
    }

    pub fn hears_everything(&self) -> bool {
        self.scopes.iter().find_map(|(_, settings)| settings.hears_everything).unwrap_or(false)
    }

    pub fn was_offered(&self) -> bool {
        self.scopes.iter().any(|(_, settings)| settings.offered)
    }

    /// Names of projects, the one that counts first.
    pub fn project_choices<'a>(&'a self, policy: &'a Policy) -> impl Iterator<Item = &'a str> {
        let of_scopes = self.scopes.iter().flat_map(|(name, settings)| {
            settings.project.iter().chain(policy.chat_projects.get(name))
        });
        of_scopes.map(String::as_str).chain([policy.project()])
    }
}
