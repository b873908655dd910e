use std::sync::{Mutex, MutexGuard, PoisonError};

use jiff::{SignedDuration, Timestamp};

const STRIKES: u32 = 3;
const REST: SignedDuration = SignedDuration::from_mins(30);

/// Keeps calls away from a model that has said three times running that it is overloaded.
#[derive(Default)]
pub struct Breaker(Mutex<State>);

#[derive(Default)]
struct State {
    strikes: u32,
    probe_at: Option<Timestamp>,
}

impl Breaker {
    /// After its rest the model gets one call, and unless that succeeds, another rest.
    pub fn admits(&self, now: Timestamp) -> bool {
        match &mut self.lock().probe_at {
            Some(probe_at) if now < *probe_at => false,
            Some(probe_at) => {
                *probe_at = now + REST;
                true
            }
            None => true,
        }
    }

    /// Whether the model is resting, or being probed.
    pub fn is_open(&self) -> bool {
        self.lock().probe_at.is_some()
    }

    pub fn strike(&self, now: Timestamp) {
        let mut state = self.lock();
        state.strikes = state.strikes.saturating_add(1);
        state.probe_at = (state.strikes >= STRIKES).then(|| now + REST);
    }

    pub fn reset(&self) {
        *self.lock() = State::default();
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
