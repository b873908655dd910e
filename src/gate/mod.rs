//! The one gate to the models: every call is admitted by the budgets, retried or sent to the
//! fallback, and entered in the ledger.

mod breaker;
mod budget;
mod lifetime;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
use jiff::{Timestamp, civil::Date, tz::TimeZone};
use parlor_channel::{Backoff, File};

pub use self::budget::limits;
use self::{breaker::Breaker, budget::Budgets, lifetime::SharedPrompt};
use crate::{
    config::{Budget, FALLBACK_MODEL, MAIN_MODEL, ModelConfig},
    model::{
        Conversation, Cost, Listener, Message, Model, ModelError, Outage, Reply, Transcriber, Usage,
    },
    store::{Account, CacheState, LastCall, LedgerRow, Miss, Overrun, Purpose, Store},
};

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(120);

pub type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

pub struct Gate {
    endpoints: BTreeMap<String, Endpoint>,
    budgets: Arc<Budgets>,
    backoff: Backoff,
    clock: Clock,
}

pub struct Endpoint {
    /// Its table's name in the config.
    pub name: String,
    pub model: Model,
    breaker: Breaker,
    shared_prompt: SharedPrompt,
}

impl Endpoint {
    fn takes(&self, call: &Call<'_>) -> bool {
        let is_image = |message: &Message<'_>| matches!(message, Message::Image(_));
        call.tokens <= self.model.config.max_input_tokens
            && (self.model.config.images || !call.conversation.messages.iter().any(is_image))
    }
}

pub struct Call<'a> {
    pub endpoint: &'a Endpoint,
    /// Its lifetimes are chosen here.
    pub conversation: Conversation<'a>,
    /// Its estimated size.
    pub tokens: u64,
    pub cache: &'a CacheState,
    pub account: &'a Account,
    pub purpose: Purpose,
    /// Otherwise a reply with no text and no call is a failure, and is tried again.
    pub may_be_empty: bool,
    pub listener: Listener<'a>,
}

pub struct Completion {
    pub reply: Reply,
    pub cache: CacheState,
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Model(#[from] ModelError),
    #[error("A budget is used up.")]
    OverBudget(Overrun),
    #[error(transparent)]
    Store(#[from] anyhow::Error),
}

impl Gate {
    pub fn new(
        models: BTreeMap<String, ModelConfig>,
        budget: Budget,
        backoff: Backoff,
        store: Arc<dyn Store>,
        clock: Clock,
    ) -> Result<Self> {
        let endpoint = |(name, config): (String, _)| {
            let (breaker, shared_prompt) = Default::default();
            Ok((
                name.clone(),
                Endpoint { name, model: Model::new(config)?, breaker, shared_prompt },
            ))
        };
        let endpoints = models.into_iter().map(endpoint).collect::<Result<_>>()?;
        Ok(Self { endpoints, budgets: Arc::new(Budgets::new(budget, store)), backoff, clock })
    }

    pub fn endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        self.endpoints.values()
    }

    /// The model of that name, or else the main one, if there is any.
    pub fn endpoint(&self, name: Option<&str>) -> Option<&Endpoint> {
        name.and_then(|name| self.endpoints.get(name)).or(self.endpoints.get(MAIN_MODEL))
    }

    pub fn budget(&self) -> &Budget {
        &self.budgets.config
    }

    pub fn now(&self) -> Timestamp {
        (self.clock)()
    }

    pub fn today(&self) -> Date {
        self.now().to_zoned_datetime(TimeZone::system()).date()
    }

    /// Each attempt is added to `turn_cost`, which the turn's budget is checked against.
    pub async fn complete(
        &self,
        mut call: Call<'_>,
        turn_cost: &mut Cost,
    ) -> Result<Completion, CallError> {
        let chosen = call.endpoint;
        let fallback = self.endpoints.get(FALLBACK_MODEL);
        let Some(fallback) =
            fallback.filter(|other| other.name != chosen.name && other.takes(&call))
        else {
            return self.retry(&mut call, turn_cost, false).await;
        };
        let is_resting = !chosen.breaker.admits(self.now());
        let (first, second) = if is_resting { (fallback, chosen) } else { (chosen, fallback) };
        call.endpoint = first;
        match self.retry(&mut call, turn_cost, !is_resting).await {
            Err(CallError::Model(ModelError::Unavailable { overloaded: true, .. })) => {}
            Err(CallError::Model(error))
                if error.blames_the_provider() && chosen.breaker.is_open() => {}
            result => return result,
        }
        tracing::warn!("the model `{}` is failing; turning to `{}`", first.name, second.name);
        call.endpoint = second;
        self.retry(&mut call, turn_cost, false).await
    }

    pub async fn transcribe(
        &self,
        transcriber: &Transcriber,
        audio: &File,
        account: &Account,
    ) -> Result<String, CallError> {
        let row = self.row(
            account,
            Purpose::Transcription,
            transcriber.model(),
            Transcriber::estimate(audio),
        );
        let mut tab = self.budgets.admit(row, None, Cost::default()).await?;
        let result = transcriber.transcribe(audio, &mut tab.row.tokens).await;
        tab.row.ok = result.is_ok();
        tab.settle().await?;
        Ok(result?)
    }

    fn row(&self, account: &Account, purpose: Purpose, model: &str, estimate: Usage) -> LedgerRow {
        LedgerRow {
            at: self.now(),
            day: self.today(),
            account: account.clone(),
            purpose,
            model: model.to_owned(),
            tokens: estimate,
            dollars: None,
            ok: false,
            miss: None,
        }
    }

    async fn retry(
        &self,
        call: &mut Call<'_>,
        turn_cost: &mut Cost,
        has_fallback: bool,
    ) -> Result<Completion, CallError> {
        let Endpoint { model, breaker, .. } = call.endpoint;
        let mut failures = 0;
        loop {
            let error = match self.attempt(call, turn_cost).await {
                Err(CallError::Model(error)) => error,
                result => return result.inspect(|_| breaker.reset()),
            };
            tracing::warn!(model = model.config.name, ?error, "a model call failed");
            let ModelError::Unavailable { retry_after, overloaded, .. } = error else {
                return Err(error.into());
            };
            if overloaded {
                breaker.strike(self.now());
            }
            // A little more than was asked, so that all who were told the same do not come at once.
            let delay = retry_after.map_or(self.backoff.delay(failures), |wait| {
                wait.saturating_add(self.backoff.delay(0) / 4)
            });
            failures += 1;
            if failures as usize >= model.config.attempts
                || delay > LONGEST_RETRY_AFTER
                || (has_fallback && breaker.is_open())
            {
                return Err(error.into());
            }
            tokio::time::sleep(delay).await;
        }
    }

    async fn attempt(
        &self,
        call: &mut Call<'_>,
        turn_cost: &mut Cost,
    ) -> Result<Completion, CallError> {
        let (Endpoint { model, shared_prompt, .. }, at) = (call.endpoint, self.now());
        let long_advantage = lifetime::advantage(model, call.cache, call.tokens, at);
        let caching = &mut call.conversation.caching;
        caching.lifetime = lifetime::choose(long_advantage);
        caching.shared_lifetime =
            caching.lifetime.max(shared_prompt.lifetime(model, &call.account.project, at));
        let expires_at = at + lifetime::duration(model, caching.lifetime);

        let row =
            self.row(call.account, call.purpose, &model.config.name, Usage::guessed(call.tokens));
        let mut tab = self.budgets.admit(row, model.config.price, *turn_cost).await?;
        let result = model.call(&call.conversation, &mut tab.row.tokens, call.listener).await;
        let usage = tab.row.tokens;
        tab.row.ok = result.is_ok();
        tab.row.miss = explain_miss(call.cache, model, &usage, at).filter(|_| result.is_ok());
        *turn_cost += tab.settle().await?;

        match result? {
            reply if reply.is_empty() && !call.may_be_empty => {
                Err(CallError::Model(match reply.cut_off {
                    true => ModelError::OutOfRoom,
                    false => Outage::Empty.into(),
                }))
            }
            reply => {
                let (model, prompt_tokens, output_tokens) =
                    (model.identity.clone(), usage.prompt(), usage.output);
                let last_call =
                    Some(LastCall { at, expires_at, model, prompt_tokens, output_tokens });
                Ok(Completion {
                    reply,
                    cache: CacheState { last_call, broken_by: None, long_advantage },
                })
            }
        }
    }
}

/// `None` when the call read all that the last one sent, give or take the provider's rounding.
fn explain_miss(cache: &CacheState, model: &Model, usage: &Usage, at: Timestamp) -> Option<Miss> {
    let last = cache.last_call.as_ref()?;
    let missed = usage.cache_read.map(|read| read + 128 < last.prompt_tokens * 19 / 20);
    let reason = match cache.broken_by {
        _ if last.model != model.identity => Miss::ModelChanged,
        Some(Miss::Compacted) => Miss::Compacted,
        _ if at > last.expires_at => Miss::Expired,
        Some(change) => change,
        None => Miss::NotKept,
    };
    missed.unwrap_or(reason != Miss::NotKept).then_some(reason)
}
