//! Helpers that are costly to start and to keep, such as browsers. Each serves one call at a time,
//! and is dropped once it has been idle for a while.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::{
    sync::{Mutex as AsyncMutex, OwnedMutexGuard},
    time::{Instant, sleep},
};

/// By the folder that each works in.
type Slots<T> = HashMap<PathBuf, Slot<T>>;

pub struct Pool<T> {
    slots: Arc<Mutex<Slots<T>>>,
    capacity: usize,
    idle: Duration,
}

struct Slot<T> {
    helper: Arc<AsyncMutex<Option<T>>>,
    last_used: Instant,
}

impl<T> Slot<T> {
    fn is_free(&self) -> bool {
        Arc::strong_count(&self.helper) == 1
    }
}

impl<T: Send + 'static> Pool<T> {
    pub fn new(capacity: usize, idle: Duration) -> Self {
        Self { slots: Arc::default(), capacity, idle }
    }

    /// The place of this folder's helper, which the caller fills if it is empty. When the pool is
    /// full, the one that has been idle longest makes way.
    pub async fn lease(&self, folder: &Path) -> Result<OwnedMutexGuard<Option<T>>> {
        let helper = {
            let mut slots = self.slots.lock();
            if !slots.contains_key(folder) && slots.len() >= self.capacity {
                let idlest = slots
                    .iter()
                    .filter(|(_, slot)| slot.is_free())
                    .min_by_key(|(_, slot)| slot.last_used);
                let idlest =
                    idlest.context("Too many others are in use. Try again in a moment.")?.0.clone();
                slots.remove(&idlest);
            }
            let slot =
                slots.entry(folder.to_owned()).or_insert_with(|| self.new_slot(folder.to_owned()));
            slot.last_used = Instant::now();
            slot.helper.clone()
        };
        Ok(helper.lock_owned().await)
    }

    fn new_slot(&self, folder: PathBuf) -> Slot<T> {
        let slot = Slot { helper: Arc::default(), last_used: Instant::now() };
        let (helper, slots, idle) = (Arc::downgrade(&slot.helper), self.slots.clone(), self.idle);
        tokio::spawn(async move {
            while helper.strong_count() > 0 {
                sleep(idle / 8).await;
                let mut slots = slots.lock();
                match slots.get_mut(&folder) {
                    Some(slot) if !slot.is_free() => slot.last_used = Instant::now(),
                    Some(slot) if slot.last_used.elapsed() >= idle => drop(slots.remove(&folder)),
                    _ => {}
                }
            }
        });
        slot
    }
}
