use std::time::Duration;

use crate::Fault;

/// Delays that double up to a cap, with jitter.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub first: Duration,
    pub cap: Duration,
}

impl Backoff {
    /// The wait after a failure that followed `earlier_failures` others.
    pub fn delay(&self, earlier_failures: u32) -> Duration {
        let ceiling = self.first.saturating_mul(2u32.saturating_pow(earlier_failures));
        ceiling.min(self.cap).mul_f64(0.5 + fastrand::f64() / 2.0)
    }

    /// The wait before repeating what ended in `fault`, unless it must not be repeated.
    pub fn after(&self, fault: &Fault, earlier_failures: u32) -> Option<Duration> {
        match fault {
            Fault::Passing(_) => Some(self.delay(earlier_failures)),
            Fault::Throttled(wait) => Some(*wait),
            Fault::Misconfigured(_) => Some(self.cap),
            Fault::Displaced(_) => Some(self.cap * 10),
            Fault::Rejected(_) => None,
        }
    }
}
