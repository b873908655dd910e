use std::{
    collections::{HashMap, VecDeque},
    panic::AssertUnwindSafe,
    sync::Arc,
};

use futures_util::FutureExt;
use parking_lot::Mutex;

/// Queues that each work on one item at a time, and run side by side. An empty lane does not exist,
/// so an idle session or chat takes no memory.
pub struct Lanes<T>(Arc<Mutex<HashMap<String, VecDeque<Arc<T>>>>>);

impl<T> Default for Lanes<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Send + Sync + 'static> Lanes<T> {
    /// If this opens the lane, `work` is run on each of its items until it is empty again.
    pub fn push<F>(&self, key: String, item: T, work: impl Fn(Arc<T>) -> F + Send + 'static)
    where
        F: Future<Output = ()> + Send,
    {
        let item = Arc::new(item);
        let mut lanes = self.0.lock();
        let lane = lanes.entry(key.clone()).or_default();
        lane.push_back(item.clone());
        if lane.len() == 1 {
            let (lanes, mut next) = (Self(self.0.clone()), Some(item));
            tokio::spawn(async move {
                while let Some(item) = next {
                    // The panic has been logged, and must not block the items behind it.
                    let _ = AssertUnwindSafe(work(item)).catch_unwind().await;
                    next = lanes.advance(&key);
                }
            });
        }
    }

    /// The item being worked on, then those that wait.
    pub fn items(&self, key: &str) -> Vec<Arc<T>> {
        self.0.lock().get(key).into_iter().flatten().cloned().collect()
    }

    pub fn in_any_lane(&self, test: impl Fn(&T) -> bool) -> Vec<Arc<T>> {
        self.0.lock().values().flatten().filter(|item| test(item)).cloned().collect()
    }

    fn advance(&self, key: &str) -> Option<Arc<T>> {
        let mut lanes = self.0.lock();
        let lane = lanes.get_mut(key)?;
        lane.pop_front();
        lane.front().cloned().or_else(|| lanes.remove(key).and(None))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_lane_goes_on_after_a_panic_and_vanishes_when_done() {
        let (lanes, (sender, mut done)) =
            (Lanes::default(), tokio::sync::mpsc::unbounded_channel());
        for number in 1..=3 {
            let sender = sender.clone();
            lanes.push("a".into(), number, move |number| {
                let sender = sender.clone();
                async move {
                    assert_ne!(*number, 2, "a bug in one turn");
                    sender.send(*number).unwrap();
                }
            });
        }
        drop(sender);
        assert_eq!(
            [done.recv().await, done.recv().await, done.recv().await],
            [Some(1), Some(3), None]
        );
        assert!(lanes.0.lock().is_empty());
    }
}
