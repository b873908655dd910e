use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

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
        match &mut self.0.lock().probe_at {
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
        self.0.lock().probe_at.is_some()
    }

    pub fn strike(&self, now: Timestamp) {
        let mut state = self.0.lock();
        state.strikes = state.strikes.saturating_add(1);
        state.probe_at = (state.strikes >= STRIKES).then(|| now + REST);
    }

    pub fn reset(&self) {
        *self.0.lock() = State::default();
    }
}
