//! Getting the model's next reply, and keeping the conversation within what it will take.

use std::time::Duration;

use tokio::time::timeout;

use super::{
    answer::words,
    compaction::{INSTRUCTION, RECENT_TOKENS, Split, is_summary},
    memorising::WHAT_TO_KEEP,
    repair,
    session::Session,
    view,
};
use crate::{
    gate::{Call, CallError, Completion},
    model::{Caching, Conversation, Cost, Lifetime, Message, ModelError, Outage, estimate_tokens},
    store::{Entry, History, Miss, Purpose},
};

/// From about here, a summary costs less than writing the conversation to the cache once more.
const IDLE_COMPACTION_TOKENS: u64 = 25_000;
/// Each leaves a quarter of the size before it.
const MAX_SHRINKS: u32 = 3;

impl Session<'_> {
    pub async fn ask(&mut self) -> Result<Completion, CallError> {
        let config = &self.endpoint.model.config;
        if !config.images
            && let Some(history) = repair::without_images(&self.history)
        {
            self.replace_history(history).await?;
        }
        if self.request_tokens() > self.compaction_threshold() {
            self.make_room().await?;
        }
        self.ask_with_repairs().await
    }

    fn compaction_threshold(&self) -> u64 {
        // A turn's budget must have room for the summary and the turn itself.
        let affordable = (self.engine.gate.budget().turn_tokens.0 / 3.0) as u64;
        let affordable = affordable.max(RECENT_TOKENS);
        let after_failure = self.history.compaction_failed_at * 5 / 4;
        self.endpoint.model.config.compact_tokens.min(affordable).max(after_failure)
    }

    async fn make_room(&mut self) -> Result<(), CallError> {
        if let Some(lighter) = self.without_bulky_reasoning() {
            return Ok(self.replace_history(lighter).await?);
        }
        if !self.spare_the_model {
            match self.compact(Purpose::Compaction).await {
                Err(CallError::Model(error)) => {
                    tracing::warn!(?error, "a compaction failed");
                    self.spare_the_model = true;
                    self.record(Entry::CompactionFailed(self.request_tokens())).await?;
                }
                other => drop(other?),
            }
        }
        Ok(())
    }

    /// Where reasoning is most of the request, dropping it makes room and forgets nothing that was said.
    fn without_bulky_reasoning(&self) -> Option<History> {
        let said = self.conversation(view::messages(&self.history), [None; 2]).tokens();
        let mut lighter = (said < self.request_tokens() / 2)
            .then(|| repair::without_reasoning(&self.history))??;
        lighter.cache.broken_by = Some(Miss::Pruned);
        Some(lighter)
    }

    /// Takes out what the provider objects to, and asks again. That becomes the stored history only
    /// if it helps: a wrong setting, or a message that could never fit, must cost no memory.
    async fn ask_with_repairs(&mut self) -> Result<Completion, CallError> {
        let (mut stored, mut shrinks) = (None, 0);
        let result = loop {
            let result = self.call_for_turn().await;
            let Err(CallError::Model(error)) = &result else { break result };
            let history = &self.history;
            let repaired = match error {
                ModelError::TooLong { .. } if shrinks < MAX_SHRINKS => {
                    shrinks += 1;
                    match self.shrunk().await {
                        Ok(shrunk) => shrunk,
                        Err(error) => break Err(error),
                    }
                }
                ModelError::StaleReasoning { .. } => repair::without_reasoning(history),
                ModelError::NoImages { .. } => repair::without_images(history),
                ModelError::Rejected { .. } | ModelError::Declined => {
                    repair::without_images(history).or_else(|| repair::without_past(history))
                }
                _ => None,
            };
            let Some(repaired) = repaired else { break result };
            stored.get_or_insert(std::mem::replace(&mut self.history, repaired));
        };
        match stored {
            Some(_) if result.is_ok() => {
                self.record(Entry::Checkpoint(Box::new(self.history.clone()))).await?
            }
            Some(stored) => self.history = stored,
            None => {}
        }
        result
    }

    /// Returns whether there was enough to compact. On failure the history is as it was.
    pub async fn compact(&mut self, purpose: Purpose) -> Result<bool, CallError> {
        let room = RECENT_TOKENS.min(self.endpoint.model.config.compact_tokens / 4);
        let split = Split::of(&self.history, room);
        if !split.is_worthwhile(&self.history) {
            return Ok(false);
        }
        let (summary, is_complete) = self.summarise(&split, purpose).await?;
        self.replace_history(split.finish(&self.history, summary.as_deref(), is_complete)).await?;
        Ok(true)
    }

    /// For a long session, the time until its cache is about to expire.
    pub fn idle_compaction_due(&self) -> Option<Duration> {
        let last = self.history.cache.last_call.as_ref()?;
        let (lifetime, age) = (
            last.expires_at.duration_since(last.at),
            self.engine.gate.now().duration_since(last.at),
        );
        let is_long = last.prompt_tokens >= IDLE_COMPACTION_TOKENS
            && self.history_tokens() >= IDLE_COMPACTION_TOKENS / 2;
        (is_long && !self.cache_is_lost())
            .then(|| (lifetime - lifetime / 10 - age).try_into().unwrap_or_default())
    }

    /// A much smaller history, by a model or else without one. `None` if the open request itself is
    /// what does not fit, since forgetting the rest would then be in vain.
    async fn shrunk(&mut self) -> Result<Option<History>, CallError> {
        if let Some(lighter) = self.without_bulky_reasoning() {
            return Ok(Some(lighter));
        }
        let total = self.history_tokens();
        let split = Split::of(&self.history, RECENT_TOKENS.min(total / 8));
        if !split.is_worthwhile(&self.history) {
            return Ok(None);
        }
        let (summary, is_complete) = match std::mem::replace(&mut self.spare_the_model, true) {
            true => (None, false),
            false => match self.summarise(&split, Purpose::Compaction).await {
                Err(CallError::Model(_)) => (None, false),
                other => other?,
            },
        };
        Ok(Some(split.finish(&self.history, summary.as_deref(), is_complete)))
    }

    /// The model's summary, and whether it covers all that the split drops. Where the request is
    /// too long, it sets aside the last step, then the later half, and then gives up on the model.
    async fn summarise(
        &mut self,
        split: &Split,
        purpose: Purpose,
    ) -> Result<(Option<String>, bool), CallError> {
        let ends = {
            let messages = view::messages(&self.history);
            // Up to the last reply, it is the last request, which the cache holds.
            let cached = view::last_reply(&messages);
            let whole = cached.filter(|_| split.keeps_last_reply());
            let mut ends = vec![whole.unwrap_or_else(|| split.older_messages(&self.history))];
            ends.extend(cached);
            ends.extend(cached.and_then(|end| view::last_reply(&messages[..end.div_ceil(2)])));
            ends.dedup();
            ends
        };
        let instruction =
            format!("{INSTRUCTION}{}", if self.takes_notes() { WHAT_TO_KEEP } else { "" });
        for (attempt, end) in ends.into_iter().enumerate() {
            let limit = self.endpoint.model.config.idle_timeout * 3;
            match timeout(limit, self.call_aside(end, &instruction, purpose))
                .await
                .map_err(|_| ModelError::from(Outage::Silent))?
            {
                Ok(Completion { reply, .. }) if is_summary(&reply) => {
                    return Ok((
                        Some(self.keep_notes(reply.speech()).await?),
                        attempt == 0 && !reply.cut_off,
                    ));
                }
                Ok(_) => return Err(ModelError::from(Outage::Empty).into()),
                Err(CallError::Model(ModelError::TooLong { .. })) => {}
                Err(error) => return Err(error),
            }
        }
        Ok((None, false))
    }

    async fn call_for_turn(&mut self) -> Result<Completion, CallError> {
        // An answer may have come with the last call, leaving nothing more to say.
        let may_be_empty = !words(self.turn()?).is_empty();
        let messages = view::messages(&self.history);
        // If the newest step has to be taken back, the mark before it still hits.
        let marks =
            [view::last_reply(&messages), Some(messages.len())].map(|end| end?.checked_sub(1));
        let mut cost = self.turn_cost;
        let call = Call {
            listener: &|text| self.onlooker.writing(text),
            may_be_empty,
            ..self.call(messages, marks, self.request_tokens(), Purpose::Turn)
        };
        let result = self.complete(call, &mut cost).await;
        self.turn_cost = cost;
        result
    }

    /// The instruction extends the live conversation. It has no mark, as nothing will read it again.
    pub async fn call_aside(
        &mut self,
        end: usize,
        instruction: &str,
        purpose: Purpose,
    ) -> Result<Completion, CallError> {
        // What this call writes is stored, so it must not see sealed text. That costs its cache.
        let masked = self.history.holds_sealed_text().then(|| {
            let masked = self.history.without_sealed_text();
            repair::without_reasoning(&masked).unwrap_or(masked)
        });
        let mut messages = view::messages(masked.as_ref().unwrap_or(&self.history));
        let cached = view::last_reply(&messages)
            .filter(|cached| *cached <= end)
            .and_then(|cached| cached.checked_sub(1));
        let left_out = view::tokens(messages.split_off(end));
        messages.push(Message::User(instruction));
        let mut cost = self.turn_cost;
        let tokens = self.request_tokens().saturating_sub(left_out) + estimate_tokens(instruction);
        let call = self.call(messages, [cached, None], tokens, purpose);
        let result = self.complete(call, &mut cost).await;
        self.turn_cost = cost;
        result
    }

    /// What cannot fit is not sent.
    async fn complete(&self, call: Call<'_>, cost: &mut Cost) -> Result<Completion, CallError> {
        if call.tokens > self.endpoint.model.config.max_input_tokens {
            let detail = format!("about {} tokens", call.tokens);
            return Err(ModelError::TooLong { detail }.into());
        }
        self.engine.gate.complete(call, cost).await
    }

    fn call<'c>(
        &'c self,
        messages: Vec<Message<'c>>,
        marks: [Option<usize>; 2],
        tokens: u64,
        purpose: Purpose,
    ) -> Call<'c> {
        Call {
            endpoint: self.endpoint,
            tokens,
            conversation: self.conversation(messages, marks),
            cache: &self.history.cache,
            account: &self.assignment.caller.account,
            purpose,
            may_be_empty: false,
            listener: &|_| {},
        }
    }

    fn conversation<'c>(
        &'c self,
        messages: Vec<Message<'c>>,
        marks: [Option<usize>; 2],
    ) -> Conversation<'c> {
        let epoch = &self.history.epoch;
        Conversation {
            tools: self.engine.tools.catalogue.specs(epoch.offers_mcp),
            shared_prompt: &epoch.shared_prompt,
            private_prompt: epoch.private_prompt.as_deref(),
            messages,
            caching: Caching {
                key: &self.cache_key,
                marks,
                lifetime: Lifetime::Short,
                shared_lifetime: Lifetime::Short,
            },
        }
    }

    /// The provider's own count as far as that still holds, and an estimate of the rest.
    fn request_tokens(&self) -> u64 {
        let (messages, cache) = (view::messages(&self.history), &self.history.cache);
        let last_turn_stands = !self
            .history
            .turns
            .iter()
            .rfind(|turn| !turn.steps.is_empty())
            .is_some_and(|turn| turn.is_withdrawn());
        match (&cache.last_call, view::last_reply(&messages)) {
            (Some(last), Some(reply)) if cache.broken_by.is_none() && last_turn_stands => {
                last.prompt_tokens
                    + last.output_tokens
                    + view::tokens(messages[reply + 1..].iter().copied())
            }
            _ => self.conversation(messages, [None; 2]).tokens(),
        }
    }
}
