use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use parking_lot::Mutex;
use parlor_channel::ChatId;
use tokio::time::Instant;

/// Each is a second long, since WeCom counts by when a message arrives.
const MINUTE: Duration = Duration::from_secs(61);
const HOUR: Duration = Duration::from_secs(3601);
const PER_HOUR: usize = 1000;

/// Keeps to the limits on messages to one person. WeCom drops the excess and reports success.
pub struct Allowance {
    per_minute: usize,
    /// Newest first.
    sent: Mutex<HashMap<ChatId, VecDeque<Instant>>>,
}

impl Allowance {
    pub fn new(per_minute: usize) -> Self {
        Self { per_minute, sent: Mutex::default() }
    }

    /// Counts one message, or says how long to wait.
    pub fn spend(&self, person: &ChatId) -> Result<(), Duration> {
        let mut sent = self.sent.lock();
        if !sent.contains_key(person) {
            sent.retain(|_, times| times.front().is_some_and(|newest| newest.elapsed() < HOUR));
        }
        let times = sent.entry(person.clone()).or_default();
        let waits = [(self.per_minute, MINUTE), (PER_HOUR, HOUR)]
            .map(|(limit, window)| window.checked_sub(times.get(limit - 1)?.elapsed()));
        if let Some(wait) = waits.into_iter().flatten().max().filter(|wait| !wait.is_zero()) {
            return Err(wait);
        }
        times.push_front(Instant::now());
        times.truncate(PER_HOUR);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn sending_flat_out_stays_within_both_windows() {
        let (allowance, person, start) = (Allowance::new(30), ChatId::new("a"), Instant::now());
        let mut times = Vec::new();
        while times.len() < 1100 {
            match allowance.spend(&person) {
                Ok(()) => times.push(start.elapsed()),
                Err(wait) => tokio::time::advance(wait).await,
            }
        }
        assert_eq!(times[29], Duration::ZERO);
        assert!(times.windows(31).all(|run| run[30] - run[0] >= MINUTE));
        assert!(times.windows(1001).all(|run| run[1000] - run[0] >= HOUR));
        assert_eq!(allowance.spend(&ChatId::new("b")), Ok(()));
    }
}
