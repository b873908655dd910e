use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;

use crate::{Backoff, Fault, Health, Link, redact};

/// Keeps a connection alive by calling `connect` again whenever it fails or panics.
///
/// The back-off starts afresh only after an attempt has reported [`Health::up`]: a socket that
/// opens and is then refused has not recovered.
pub async fn supervise<F>(health: &Health, backoff: Backoff, connect: impl Fn() -> F)
where
    F: Future<Output = Result<(), Fault>>,
{
    let mut failures = 0;
    loop {
        let fault = match AssertUnwindSafe(connect()).catch_unwind().await {
            Ok(Ok(())) => return health.up(),
            Ok(Err(fault)) => fault,
            Err(_) => Fault::Passing("the adapter panicked".into()),
        };
        if health.link() == Link::Up {
            failures = 0;
        }
        let cause = redact(fault.to_string());
        health.set(match fault {
            Fault::Passing(_) | Fault::Throttled(_) => Link::Down(cause),
            Fault::Misconfigured(_) | Fault::Displaced(_) | Fault::Rejected(_) => {
                Link::Misconfigured(cause)
            }
        });
        let Some(delay) = backoff.after(&fault, failures) else { return };
        failures = failures.saturating_add(1);
        tokio::time::sleep(delay).await;
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::RefCell, time::Duration};

    use tokio::time::Instant;

    use super::*;

    const BACKOFF: Backoff =
        Backoff { first: Duration::from_secs(1), cap: Duration::from_secs(60) };

    /// Supervises `attempt`, which is given its number, and returns the seconds between attempts.
    async fn gaps(health: &Health, attempt: impl Fn(usize) -> Result<(), Fault>) -> Vec<f64> {
        let starts = RefCell::new(Vec::new());
        supervise(health, BACKOFF, || async {
            starts.borrow_mut().push(Instant::now());
            attempt(starts.borrow().len())
        })
        .await;
        starts.take().windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64()).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn retries_never_end_and_their_delays_are_capped_and_jittered() {
        let health = Health::default();
        let failing = |number| if number < 100 { Err(Fault::Passing("no".into())) } else { Ok(()) };
        let gaps = gaps(&health, failing).await;
        assert!(gaps[0] <= 1.01);
        assert!(gaps[6..].iter().all(|gap| (30.0..=60.01).contains(gap)), "{gaps:?}");
        assert!(gaps[6..].iter().any(|gap| *gap != gaps[6]));
        assert_eq!(health.link(), Link::Up);
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_link_that_came_up_resets_the_backoff() {
        let health = Health::default();
        let gaps = gaps(&health, |number| {
            if number == 9 {
                health.up();
            }
            if number < 10 { Err(Fault::Passing("no".into())) } else { Ok(()) }
        })
        .await;
        assert!(gaps[7] >= 30.0 && gaps[8] <= 1.01, "{gaps:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_panic_is_retried_and_a_rejection_is_final() {
        let health = Health::default();
        let gaps = gaps(&health, |number| match number {
            1 => panic!("a bug in the adapter"),
            _ => Err(Fault::Rejected("bad token".into())),
        })
        .await;
        assert_eq!(gaps.len(), 1);
        assert_eq!(health.link(), Link::Misconfigured("bad token".into()));
    }
}
