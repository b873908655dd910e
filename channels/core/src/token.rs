use std::time::Duration;

use tokio::{sync::Mutex, time::Instant};

use crate::Fault;

/// Leaves time for a call that starts just before the token ends.
const MARGIN: Duration = Duration::from_secs(120);
const LONGEST_LIFETIME: Duration = Duration::from_secs(86_400);

/// A short-lived access token, fetched on demand by one caller at a time.
#[derive(Default)]
pub struct TokenCache(Mutex<Option<(String, Instant)>>);

impl TokenCache {
    /// Makes `call` with a token. Platforms revoke tokens early, so when `is_stale` says that the
    /// answer refuses the token, this fetches another and calls once more.
    ///
    /// `fetch` yields a token and its lifetime.
    pub async fn call<T, Fetch, Call>(
        &self,
        fetch: impl Fn() -> Fetch,
        call: impl Fn(String) -> Call,
        is_stale: impl Fn(&T) -> bool,
    ) -> Result<T, Fault>
    where
        Fetch: Future<Output = Result<(String, Duration), Fault>>,
        Call: Future<Output = Result<T, Fault>>,
    {
        let token = self.get(&fetch).await?;
        let answer = call(token.clone()).await?;
        if !is_stale(&answer) {
            return Ok(answer);
        }
        self.0.lock().await.take_if(|(cached, _)| *cached == token);
        call(self.get(&fetch).await?).await
    }

    pub async fn get<Fetch>(&self, fetch: impl Fn() -> Fetch) -> Result<String, Fault>
    where
        Fetch: Future<Output = Result<(String, Duration), Fault>>,
    {
        let mut cached = self.0.lock().await;
        if let Some((token, renew_at)) = &*cached
            && Instant::now() < *renew_at
        {
            return Ok(token.clone());
        }
        let (token, lifetime) = fetch().await?;
        let renew_at = Instant::now() + lifetime.min(LONGEST_LIFETIME).saturating_sub(MARGIN);
        *cached = Some((token.clone(), renew_at));
        Ok(token)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_token_is_reused_until_shortly_before_its_stated_end() {
        let (cache, fetches) = (TokenCache::default(), Cell::new(0));
        let fetch = || async {
            fetches.set(fetches.get() + 1);
            Ok((format!("t-{}", fetches.get()), Duration::from_secs(1800)))
        };
        for (wait, expected) in [(0, "t-1"), (1600, "t-1"), (100, "t-2")] {
            tokio::time::advance(Duration::from_secs(wait)).await;
            assert_eq!(cache.get(&fetch).await.unwrap(), expected);
        }
    }
}
