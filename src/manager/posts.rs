//! What a chat was sent that is in no history of its own: the results of tasks from outside, and
//! notices that a file was not sent. Each of the chat's sessions is shown them once,
//! so that "explain point 2" makes sense there.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use parlor_channel::text::shorten;
use serde::{Deserialize, Serialize};

use super::place::Place;
use crate::store::{Record, Route, Store, TaskId};

const MAX_POSTS: usize = 5;
const MAX_BYTES: usize = 8_000;
const LIFETIME: SignedDuration = SignedDuration::from_hours(72);

#[derive(Default, Serialize, Deserialize)]
struct Posts(Vec<Post>);

impl Record for Posts {
    const KIND: &str = "posts";
}

#[derive(Serialize, Deserialize)]
struct Post {
    task: TaskId,
    at: Timestamp,
    text: String,
}

pub async fn add(store: &Arc<dyn Store>, place_key: &str, task: TaskId, text: &str) -> Result<()> {
    let post = Post { task, at: Timestamp::now(), text: shorten(text, MAX_BYTES).into_owned() };
    let add = move |Posts(posts): &mut Posts| {
        // The task may have run before, and been cut off by a crash.
        posts.retain(|earlier| earlier.task != task);
        posts.push(post);
        posts.drain(..posts.len().saturating_sub(MAX_POSTS));
    };
    store.update(place_key, add).await
}

pub async fn add_at(
    store: &Arc<dyn Store>,
    route: &Route,
    task: TaskId,
    lines: &[String],
) -> Result<()> {
    if lines.is_empty() {
        return Ok(());
    }
    let place = Place::find(store, &route.channel, &route.destination.chat, &[]).await?;
    add(store, &place.key(), task, &lines.join("\n")).await
}

pub async fn recent(
    store: &Arc<dyn Store>,
    place_keys: &[String],
) -> Result<Vec<(TaskId, String)>> {
    let mut recent = BTreeMap::new();
    for key in place_keys {
        let Posts(posts) = store.get(key).await?;
        let fresh =
            posts.into_iter().filter(|post| Timestamp::now().duration_since(post.at) < LIFETIME);
        recent.extend(fresh.map(|post| (post.task, super::phrasing::post(&post.text))));
    }
    Ok(recent.into_iter().collect())
}
