//! The engine: one turn of reasoning, acting and observing, written down step by step.
//!
//! It names no platform and does no delivery. Running the same task again carries on from the
//! transcript, which is all that a restart needs.

mod answer;
mod asking;
mod compaction;
mod prompt;
mod pruning;
mod repair;
mod repetition;
mod rules;
mod session;
#[cfg(test)]
mod tests;
mod view;

use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use parlor_channel::{markdown::code, text::shorten};
use tokio::time::timeout;

pub use self::{answer::Answer, rules::RuleBook};
use self::{repetition::Repetition, session::Session};
use crate::{
    config::Limits,
    gate::{CallError, Completion, Gate},
    store::{Account, Entry, Failure, Loss, Purpose, Store, TaskId, Turn},
    tools::{Caller, Toolbox},
};

const NO_MODEL: &str =
    "No model is configured yet. The server's start-up message says how to add one.";

pub struct Engine {
    pub store: Arc<dyn Store>,
    pub gate: Gate,
    pub tools: Toolbox,
    pub rules: RuleBook,
    pub limits: Limits,
}

/// One thing to answer.
pub struct Assignment {
    pub task: TaskId,
    pub at: Timestamp,
    /// Who speaks, where that is not obvious.
    pub speaker: Option<String>,
    pub text: String,
    /// Where this is happening, and what can be shown there.
    pub setting: String,
    /// What other tasks have recently posted there.
    pub posts: Vec<(TaskId, String)>,
    /// Only an owner can ever see this session.
    pub owners_own: bool,
    pub caller: Caller,
    pub account: Account,
    /// A table of `[models]`, if not the main one.
    pub model: Option<String>,
}

impl Engine {
    /// Dropping the future stops the turn and its commands, and leaves a valid transcript.
    pub async fn run(&self, session: &str, assignment: &Assignment) -> Result<Answer> {
        let Some(mut session) = Session::claim(self, session, assignment).await? else {
            return Ok(Answer::notice(NO_MODEL));
        };
        let failure = match session.history.turn_for(assignment.task) {
            Some(turn) if turn.is_over() || !session.is_latest() => None,
            Some(turn) if turn.request.project != assignment.caller.project.name => {
                Some(gave_up("because this chat's project changed while I was restarting"))
            }
            _ => {
                session.open_turn().await?;
                let limit = self.limits.turn_seconds.0;
                let out_of_time =
                    |_| Ok(Some(gave_up(&format!("after {limit:.0?}, the limit for one task"))));
                timeout(limit, self.take_steps(&mut session)).await.unwrap_or_else(out_of_time)?
            }
        };
        if let Some(failure) = failure {
            session.record(Entry::Failure(failure)).await?;
        }
        Ok(Answer { compact_in: session.idle_compaction_due(), ..Answer::of(session.turn()?) })
    }

    /// Compacts a session between its turns. The assignment's words are not used.
    pub async fn compact(
        &self,
        session: &str,
        assignment: &Assignment,
        purpose: Purpose,
    ) -> Result<Answer> {
        let Some(mut session) = Session::claim(self, session, assignment).await? else {
            return Ok(Answer::notice(NO_MODEL));
        };
        // A timer can be late, and the call would then be no bargain.
        if purpose == Purpose::IdleCompaction && session.cache_is_lost() {
            return Ok(Answer::default());
        }
        let before = session.history_tokens();
        Ok(match session.compact(purpose).await {
            Ok(true) => Answer::notice(&format!(
                "Compacted the conversation from about {before} tokens to {}.",
                session.history_tokens()
            )),
            Ok(false) => Answer::notice("The conversation is short already."),
            Err(CallError::Model(error)) => {
                tracing::warn!(?error, "a compaction failed");
                Answer::notice("The model wrote no summary, so the conversation is as it was.")
            }
            Err(CallError::OverBudget(overrun)) => {
                Answer { overrun: Some(overrun), cut_short: true, ..Answer::default() }
            }
            Err(CallError::Store(error)) => return Err(error),
        })
    }

    /// Returns how the turn failed, if it did.
    async fn take_steps(&self, session: &mut Session<'_>) -> Result<Option<Failure>> {
        let (mut repetition, limit) = (Repetition::default(), self.limits.steps.get());
        let turn = session.turn()?;
        for _ in turn.earlier_steps + turn.steps.len()..limit {
            let Completion { reply, cache } = match session.ask().await {
                Ok(completion) => completion,
                Err(error) => return failure_of(error, session.turn()?).map(Some),
            };
            let calls = reply.calls.clone();
            session.record(Entry::Reply { reply, cache, turn_cost: session.turn_cost }).await?;
            let Some(last_call) = calls.last() else { return Ok(None) };

            for call in &calls {
                // A power cut must not make us forget a call that has changed something.
                if self.tools.has_effects(call) {
                    session.sync().await?;
                }
                let mut outcome = self.tools.call(&session.assignment.caller, call).await;
                let warning = repetition.observe(call, &outcome);
                outcome.output.extend(warning);
                if outcome.image.is_some() && !session.endpoint.model.config.images {
                    repair::leave_image_out(&mut outcome);
                    session.record(Entry::Loss(Loss::Image)).await?;
                }
                session.record(Entry::Outcome(outcome)).await?;
            }
            if repetition.is_stuck() {
                let tool = code(&shorten(&last_call.name, 40));
                return Ok(Some(gave_up(&format!(
                    "because I kept repeating a {tool} call and getting the same result"
                ))));
            }
        }
        Ok(Some(gave_up(&format!("after {limit} steps, the limit for one task"))))
    }
}

fn gave_up(why: &str) -> Failure {
    Failure {
        notice: format!("I stopped {why}. Tell me if I should go on."),
        withdrawn: false,
        overrun: None,
    }
}

fn failure_of(error: CallError, turn: &Turn) -> Result<Failure> {
    let notice = error.to_string();
    match error {
        CallError::Model(error) => {
            Ok(Failure { notice, withdrawn: error.blames_the_turn(), overrun: None })
        }
        CallError::OverBudget(overrun) => {
            // Kept, a request that was never sent would make each later one dearer.
            Ok(Failure { notice, withdrawn: !turn.has_begun(), overrun: Some(overrun) })
        }
        CallError::Store(error) => Err(error),
    }
}
