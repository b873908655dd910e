//! The loop: ask the model, run its calls, and again, until the turn is over.

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream::FuturesOrdered};
use parlor_channel::{
    markdown::{code, code_block},
    text::shorten,
};

use super::{order::Order, repair, repetition::Repetition, session::Session};
use crate::{
    gate::{CallError, Completion},
    language::say,
    model::{Reply, ToolCall},
    store::{Entry, Failure, Loss, Outcome},
    tools::Manner,
};

const READS_AT_ONCE: usize = 8;
const SKIPPED: &str =
    "Not run, because something else came first. Repeat it if it is still wanted.";

impl Session<'_> {
    /// Returns how the turn failed, if it did.
    pub async fn take_steps(&mut self, order: Option<&Order>) -> Result<Option<Failure>> {
        let (mut repetition, limit) = (Repetition::default(), self.engine.limits.steps.get());
        let (language, turn) = (self.assignment.language, self.turn()?);
        let first = turn.steps_taken();
        for step in first..limit {
            let order = order.filter(|_| step == 0);
            // What piled up during an outage must not take the answer from a turn that resumes.
            let is_resuming = step == first && first > 0;
            if order.is_none() && !is_resuming && self.onlooker.is_overtaken(step > 0) {
                return self.record(Entry::Overtaken).await.and(Ok(None));
            }
            let Completion { reply, cache } = match order {
                Some(order) => {
                    self.unasked(Reply { calls: vec![order.call().clone()], ..Reply::default() })
                }
                None => match self.ask().await {
                    Ok(completion) => completion,
                    Err(error) => return self.failure_of(error).map(Some),
                },
            };
            let calls = reply.calls.clone();
            self.record(Entry::Reply { reply, cache, turn_cost: self.turn_cost }).await?;
            let Some(last_call) = calls.last() else { return Ok(None) };

            let only_read = |a: &ToolCall, b: &ToolCall| {
                [a, b].into_iter().all(|call| Manner::of(call) == Manner::Reads)
            };
            for group in calls.chunk_by(only_read) {
                self.act(group, matches!(order, Some(Order::Approved(_))), &mut repetition).await?;
            }
            if self.turn()?.is_over() {
                return Ok(None);
            }
            if let Some(Order::Dispatched(_)) = order {
                return self.answer_with_output().await.and(Ok(None));
            }
            if repetition.is_stuck() {
                let tool = code(&shorten(&last_call.name, 40));
                return Ok(Some(self.gave_up(say!(
                    language,
                    "because I kept repeating a {tool} call and getting the same result",
                    "我反复调用 {tool}，结果都一样"
                ))));
            }
        }
        Ok(Some(self.gave_up(say!(
            language,
            "after {limit} steps, the limit for one task",
            "已达到单个任务 {limit} 步的上限"
        ))))
    }

    /// A reply that no model wrote.
    fn unasked(&self, reply: Reply) -> Completion {
        Completion { reply, cache: self.history.cache.clone() }
    }

    async fn answer_with_output(&mut self) -> Result<()> {
        let output = self.turn()?.outcomes().last().map_or("", |outcome| &outcome.output);
        let Completion { reply, cache } =
            self.unasked(Reply { text: code_block("", output), ..Reply::default() });
        self.record(Entry::Reply { reply, cache, turn_cost: self.turn_cost }).await
    }

    /// Runs the calls side by side, and records their outcomes in order.
    async fn act(
        &mut self,
        calls: &[ToolCall],
        approved: bool,
        repetition: &mut Repetition,
    ) -> Result<()> {
        let gives_way = self.turn()?.is_over() || (!approved && self.onlooker.is_overtaken(true));
        // A power cut must not make us forget a call that has changed something.
        if !gives_way && calls.iter().any(|call| Manner::of(call) == Manner::Acts) {
            self.sync().await?;
        }
        let (tools, caller, onlooker, todos) = (
            &self.engine.tools,
            &self.assignment.caller,
            self.onlooker,
            self.history.todos.clone(),
        );
        let run = async |call| {
            if gives_way {
                return Ok(Outcome { output: SKIPPED.into(), failed: true, ..Outcome::default() });
            }
            onlooker.calling(call);
            tools.call(caller, call, &todos, approved).await
        };
        for calls in calls.chunks(READS_AT_ONCE) {
            let mut outcomes = FuturesOrdered::from_iter(calls.iter().map(run));
            for call in calls {
                let mut outcome = outcomes.next().await.context("a call has no outcome")??;
                if let Some(fork) = outcome.fork.take() {
                    outcome = self.delegate(fork, outcome).await?;
                }
                if outcome.image.is_some() && !self.endpoint.model.config.images {
                    repair::leave_image_out(&mut outcome);
                    self.record(Entry::Loss(Loss::Image)).await?;
                }
                if let Some(todos) = &outcome.todos {
                    onlooker.planning(todos);
                }
                let warning = repetition.observe(call, &outcome);
                outcome.output.extend(warning);
                self.record(Entry::Outcome(outcome)).await?;
            }
        }
        Ok(())
    }

    pub fn gave_up(&self, why: String) -> Failure {
        let notice = say!(
            self.assignment.language,
            "I stopped {why}. Tell me if I should go on.",
            "我停下了：{why}。需要继续请告诉我。"
        );
        Failure { notice, withdrawn: false, overrun: None }
    }

    fn failure_of(&self, error: CallError) -> Result<Failure> {
        match error {
            CallError::Model(error) => Ok(Failure {
                notice: error.notice(self.assignment.language),
                withdrawn: error.blames_the_turn(),
                overrun: None,
            }),
            // Kept, a request that was never sent would make each later one dearer.
            CallError::OverBudget(overrun) => Ok(Failure {
                notice: String::new(),
                withdrawn: !self.turn()?.has_begun(),
                overrun: Some(overrun),
            }),
            CallError::Store(error) => Err(error),
        }
    }
}
