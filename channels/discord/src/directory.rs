//! What messages leave out: which role is ours, and which channel a thread belongs to.
//!
//! A new session announces these, but a resumed one does not, so what is missing is looked up.

use std::{collections::HashMap, time::Duration};

use parlor_channel::Fault;
use reqwest::Method;
use serde::{Deserialize, de::DeserializeOwned};
use serenity::model::id::{ChannelId, GuildId, RoleId, UserId};

use crate::rest::{Rest, fetch};

/// Heartbeats wait while a look-up runs.
pub const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);
const THREAD_TYPES: [u8; 3] = [10, 11, 12];

#[derive(Default)]
pub struct Directory {
    our_roles: HashMap<GuildId, Option<RoleId>>,
    parents: HashMap<ChannelId, Option<ChannelId>>,
}

#[derive(Deserialize)]
pub struct Guild {
    id: GuildId,
    /// Absent while the guild is unavailable.
    roles: Option<Vec<Role>>,
    #[serde(default)]
    threads: Vec<Place>,
}

#[derive(Deserialize)]
struct Role {
    id: RoleId,
    tags: Option<Tags>,
}

#[derive(Deserialize)]
struct Tags {
    bot_id: Option<UserId>,
}

/// A channel or a thread.
#[derive(Deserialize)]
pub struct Place {
    id: ChannelId,
    #[serde(rename = "type")]
    kind: u8,
    parent_id: Option<ChannelId>,
}

impl Place {
    /// An ordinary channel's parent is its category.
    pub fn thread_parent(&self) -> Option<ChannelId> {
        self.parent_id.filter(|_| THREAD_TYPES.contains(&self.kind))
    }
}

impl Directory {
    pub fn learn_guild(&mut self, guild: Guild, me: UserId) {
        if let Some(roles) = guild.roles {
            let ours =
                |role: &&Role| role.tags.as_ref().is_some_and(|tags| tags.bot_id == Some(me));
            self.our_roles.insert(guild.id, roles.iter().find(ours).map(|role| role.id));
        }
        guild.threads.iter().for_each(|thread| self.learn_place(thread));
    }

    pub fn learn_place(&mut self, place: &Place) {
        self.parents.insert(place.id, place.thread_parent());
    }

    pub async fn our_role(&mut self, rest: &Rest, id: GuildId, me: UserId) -> Option<RoleId> {
        if !self.our_roles.contains_key(&id) {
            let roles = look_up(rest, &format!("/guilds/{id}/roles")).await;
            self.learn_guild(Guild { id, roles, threads: Vec::new() }, me);
        }
        *self.our_roles.get(&id)?
    }

    pub async fn parent(
        &mut self,
        rest: &Rest,
        id: ChannelId,
        kind: Option<u8>,
    ) -> Option<ChannelId> {
        if kind.is_none_or(|kind| THREAD_TYPES.contains(&kind)) && !self.parents.contains_key(&id) {
            self.learn_place(&look_up(rest, &format!("/channels/{id}")).await?);
        }
        *self.parents.get(&id)?
    }
}

async fn look_up<T: DeserializeOwned>(rest: &Rest, path: &str) -> Option<T> {
    let found = fetch(rest.request(Method::GET, path).timeout(LOOKUP_TIMEOUT)).await;
    found
        .map_err(|error| tracing::warn!(fault = %Fault::from(error), path, "a look-up failed"))
        .ok()
}
