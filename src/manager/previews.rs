//! The previews that are open, by task. They are stored, so that a restart leaves none behind.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::store::{OpenPreview, Record, Store, TaskId};

const KEY: &str = "all";

#[derive(Default, Serialize, Deserialize)]
struct Open(BTreeMap<TaskId, OpenPreview>);

impl Record for Open {
    const KIND: &str = "previews";
}

pub struct Previews {
    store: Arc<dyn Store>,
    open: Mutex<Open>,
}

impl Previews {
    pub async fn load(store: Arc<dyn Store>) -> Result<Self> {
        Ok(Self { open: Mutex::new(store.get(KEY).await?), store })
    }

    pub fn of(&self, task: TaskId) -> Option<OpenPreview> {
        self.open.lock().0.get(&task).cloned()
    }

    pub async fn add(&self, task: TaskId, shown: OpenPreview) -> Result<()> {
        self.open.lock().0.insert(task, shown.clone());
        self.store.update(KEY, move |Open(open): &mut _| drop(open.insert(task, shown))).await
    }

    pub async fn forget(&self, task: TaskId) -> Result<()> {
        if self.open.lock().0.remove(&task).is_none() {
            return Ok(());
        }
        self.store.update(KEY, move |Open(open): &mut _| drop(open.remove(&task))).await
    }
}
