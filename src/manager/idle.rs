//! Compacts a long session once it has gone idle, just before its cache expires. The summary is
//! then written from cached input, and whoever comes back does not pay for the whole history again.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{ChannelManager, job::Job};

/// For each session with a compaction waiting or running, the way to call it off.
#[derive(Default)]
pub struct IdleCompactions(Mutex<HashMap<String, CancellationToken>>);

impl IdleCompactions {
    /// Nobody's message should wait for one.
    pub fn call_off(&self, session: &str) {
        self.0.lock().remove(session).inspect(CancellationToken::cancel);
    }

    /// Forgets a compaction that has ended.
    pub fn tidy(&self, session: &str) {
        let mut all = self.0.lock();
        if all.get(session).is_some_and(CancellationToken::is_cancelled) {
            all.remove(session);
        }
    }
}

impl ChannelManager {
    /// Call from the session's running job.
    pub(super) fn compact_when_idle(self: &Arc<Self>, compaction: Job, delay: Duration) {
        if self.lanes.items(&compaction.session).len() > 1 {
            return;
        }
        self.idle.0.lock().insert(compaction.session.clone(), compaction.stop.clone());
        let manager = self.clone();
        tokio::spawn(async move {
            if compaction.stop.run_until_cancelled(tokio::time::sleep(delay)).await.is_some() {
                manager.push(compaction);
            }
        });
    }
}
