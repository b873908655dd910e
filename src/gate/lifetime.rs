//! Chooses how long the provider should cache, by what would have been cheaper lately.
//!
//! The long lifetime costs more for every token written. It pays that back whenever a gap is too
//! long for the short one and not for itself, since the conversation is then read and not written again.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;

use crate::{
    config::Price,
    model::{Lifetime, Model},
    store::CacheState,
};

/// The weight that is left to the past after each gap.
const MEMORY: f32 = 0.8;
/// A shorter gap lies within a turn or an exchange, and fades the past more slowly.
const PAUSE: Duration = Duration::from_secs(60);
const MEMORY_WITHOUT_PAUSE: f32 = 0.97;

pub fn choose(long_advantage: f32) -> Lifetime {
    if long_advantage > 0.0 { Lifetime::Long } else { Lifetime::Short }
}

pub fn duration(model: &Model, lifetime: Lifetime) -> Duration {
    let cache = model.config.cache;
    cache.long.filter(|_| lifetime == Lifetime::Long).unwrap_or(cache.short)
}

/// A session's [`CacheState::long_advantage`], with a call of this size now taken into account.
pub fn advantage(model: &Model, cache: &CacheState, tokens: u64, now: Timestamp) -> f32 {
    let Some(last) = &cache.last_call else { return 0.0 };
    let (kept, added) = (last.prompt_tokens.min(tokens), tokens.saturating_sub(last.prompt_tokens));
    weigh(
        model,
        cache.long_advantage,
        now.duration_since(last.at).unsigned_abs(),
        kept as f32,
        added as f32,
    )
}

fn weigh(model: &Model, advantage: f32, gap: Duration, kept: f32, added: f32) -> f32 {
    let Some(long) = model.config.cache.long else { return 0.0 };
    let price = model.config.price.filter(|price| price.input > 0.0).unwrap_or(Price::TYPICAL);
    let premium = ((price.cache_write_long - price.cache_write) / price.input) as f32;
    let rewriting = ((price.cache_write - price.cache_read) / price.input) as f32;
    let gain = match gap {
        _ if gap <= model.config.cache.short => 0.0,
        _ if gap <= long => rewriting * kept,
        _ => -premium * kept,
    };
    advantage * if gap < PAUSE { MEMORY_WITHOUT_PAUSE } else { MEMORY } + gain - premium * added
}

/// The same choice for each project's shared prompt, which any of its sessions keeps warm.
#[derive(Default)]
pub struct SharedPrompt(Mutex<HashMap<String, (Timestamp, f32)>>);

impl SharedPrompt {
    pub fn lifetime(&self, model: &Model, project: &str, now: Timestamp) -> Lifetime {
        let mut projects = self.0.lock();
        let (last_used, advantage) = projects.entry(project.to_owned()).or_insert((now, 0.0));
        let gap = now.duration_since(std::mem::replace(last_used, now)).unsigned_abs();
        *advantage = weigh(model, *advantage, gap, 1.0, 0.0);
        choose(*advantage)
    }
}
