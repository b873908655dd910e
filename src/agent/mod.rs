//! The engine: one turn of reasoning, acting and observing, written down step by step.
//!
//! It names no platform and does no delivery. Running the same task again carries on from the
//! transcript, which is all that a restart needs.

mod answer;
mod asking;
mod assignment;
mod compaction;
mod fork;
mod hooking;
mod memorising;
mod order;
mod prompt;
mod pruning;
mod reflecting;
mod repair;
mod repetition;
mod session;
mod steps;
#[cfg(test)]
mod tests;
mod view;

use std::{sync::Arc, time::Instant};

use anyhow::Result;
use tokio::time::timeout;

use self::session::Session;
pub use self::{
    answer::Answer,
    assignment::{Assignment, Onlooker, Utterance},
    memorising::Milestone,
    reflecting::Lesson,
};
use crate::{
    config::Limits,
    gate::{CallError, Gate},
    language::{Language, say},
    rules::RuleBook,
    store::{Entry, Purpose, Store},
    tools::Toolbox,
};

pub struct Engine {
    pub store: Arc<dyn Store>,
    pub gate: Gate,
    pub tools: Toolbox,
    pub rules: RuleBook,
    pub limits: Limits,
}

impl Engine {
    /// Dropping the future stops the turn and its commands, and leaves a valid transcript.
    pub async fn run(
        &self,
        session: &str,
        assignment: &Assignment,
        utterance: &Utterance,
        onlooker: &dyn Onlooker,
    ) -> Result<Answer> {
        let (language, started) = (assignment.language, Instant::now());
        let assignment = &Assignment {
            model: self.choose_model(assignment, utterance).await,
            ..assignment.clone()
        };
        let Some(mut session) = Session::claim(self, session, assignment, onlooker).await? else {
            return Ok(no_model(language));
        };
        let failure = match session.history.turn_for(assignment.caller.task) {
            Some(turn) if turn.is_over() || !session.is_latest() => None,
            Some(turn) if turn.request.project != assignment.caller.project.name => {
                Some(session.gave_up(say!(
                    language,
                    "because this chat's project changed while I was restarting",
                    "重启期间，本聊天的项目变了"
                )))
            }
            _ => {
                let opening = session.open_turn(utterance).await?;
                let limit = self.limits.turn_seconds.0;
                match timeout(limit, session.take_steps(opening.as_ref())).await {
                    Ok(failure) => failure?,
                    Err(_) => Some(session.gave_up(say!(
                        language,
                        "after {limit:.0?}, the limit for one task",
                        "已达到单个任务 {limit:.0?} 的时间上限"
                    ))),
                }
            }
        };
        if let Some(failure) = failure {
            session.record(Entry::Failure(failure)).await?;
        }
        session.report_end(started.elapsed());
        let (turn, caller) = (session.turn()?, &assignment.caller);
        let answer =
            Answer { compact_in: session.idle_compaction_due(), ..Answer::of(turn, language) };
        if caller.is_person
            && turn.is_answered()
            && let Err(error) =
                caller.memory().log(turn.request.at, &turn.request.text, &answer.said.join(" "))
        {
            tracing::warn!(%error, "could not write to a daily log");
        }
        Ok(answer)
    }

    /// Compacts a session between its turns.
    pub async fn compact(
        &self,
        session: &str,
        assignment: &Assignment,
        purpose: Purpose,
    ) -> Result<Answer> {
        let language = assignment.language;
        let Some(mut session) =
            Session::claim(self, session, assignment, &()).await?.map(Session::with_last_routing)
        else {
            return Ok(no_model(language));
        };
        // A timer can be late, and the call would then be no bargain.
        if purpose == Purpose::IdleCompaction && session.cache_is_lost() {
            return Ok(Answer::default());
        }
        let before = session.history_tokens();
        Ok(match session.compact(purpose).await {
            Ok(true) => Answer::notice(say!(
                language,
                "Compacted the conversation from about {before} tokens to {}.",
                "对话已从约 {before} 个 token 压缩到 {} 个。",
                session.history_tokens()
            )),
            Ok(false) => Answer::notice(say!(
                language,
                "The conversation is short already.",
                "对话已经很短了。"
            )),
            Err(CallError::Model(error)) => {
                tracing::warn!(?error, "a compaction failed");
                Answer::notice(say!(
                    language,
                    "The model wrote no summary, so the conversation is as it was.",
                    "模型没有写出摘要，对话保持原样。"
                ))
            }
            Err(CallError::OverBudget(overrun)) => {
                Answer { overrun: Some(overrun), cut_short: true, ..Answer::default() }
            }
            Err(CallError::Store(error)) => return Err(error),
        })
    }
}

fn no_model(language: Language) -> Answer {
    Answer::notice(say!(
        language,
        "No model is configured yet. The server's start-up message says how to add one.",
        "还没有配置模型。服务器的启动信息里有添加方法。"
    ))
}
