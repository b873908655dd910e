//! The engine: one turn of reasoning, acting and observing, written down step by step.
//!
//! It names no platform and does no delivery. Running the same task again carries on from the
//! transcript, which is all that a restart needs.

mod history;
mod prompt;
mod repetition;
mod rules;

use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use parlor_channel::{markdown::code, redact, text::shorten};

pub use self::rules::RuleBook;
use self::{
    history::{History, Turn},
    repetition::Repetition,
};
use crate::{
    config::Limits,
    ids,
    model::{Conversation, Model, ModelError, Reply},
    store::{Claim, Entry, Epoch, Failure, Outcome, Request, Store, TaskId},
    tools::{Caller, Toolbox},
};

/// After this long no provider has the prompt in its cache, so changing it is free.
const CACHE_LIFETIME: SignedDuration = SignedDuration::from_hours(1);

pub struct Engine {
    pub store: Arc<dyn Store>,
    pub model: Option<Model>,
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
}

#[derive(Default)]
pub struct Answer {
    /// The model's words from each step, unfiltered.
    pub said: Vec<String>,
    /// The server's words, on what went wrong.
    pub notice: Option<String>,
}

/// A history, and the transcript that it mirrors.
struct Session {
    claim: Box<dyn Claim>,
    history: History,
}

impl Session {
    async fn record(&mut self, entry: Entry) -> Result<()> {
        self.claim.append(&entry).await?;
        self.history.apply(entry);
        Ok(())
    }

    fn turn(&self, task: TaskId) -> Result<&Turn> {
        self.history.turn_for(task).context("the turn was not opened")
    }
}

impl Engine {
    /// Dropping the future stops the turn and its commands, and leaves a valid transcript.
    pub async fn run(&self, session: &str, assignment: &Assignment) -> Result<Answer> {
        let Some(model) = &self.model else {
            return Ok(Answer::notice(
                "No model is configured yet. The server's start-up message says how to add one.",
            ));
        };
        let (claim, entries) = self.store.claim(session).await?;
        let mut session = Session { claim, history: History::default() };
        entries.into_iter().for_each(|entry| session.history.apply(entry));

        let task = assignment.task;
        let needs_work = |turn: &Turn| {
            session.history.is_latest(task) && !turn.is_answered() && turn.failure.is_none()
        };
        if session.history.turn_for(task).is_none_or(needs_work) {
            let began_in = session.history.turn_for(task).map(|turn| &turn.request.project);
            if began_in.is_some_and(|project| *project != assignment.caller.project.name) {
                let failure =
                    gave_up("because this chat's project changed while I was restarting".into());
                session.record(Entry::Failure(failure)).await?;
                return Ok(Answer::of(session.turn(task)?));
            }
            self.open_turn(&mut session, model, assignment).await?;
            let limit = self.limits.turn_seconds.0;
            let steps =
                tokio::time::timeout(limit, self.take_steps(&mut session, model, assignment));
            let out_of_time =
                |_| Ok(Some(gave_up(format!("after {limit:.0?}, the limit for one task"))));
            if let Some(failure) = steps.await.unwrap_or_else(out_of_time)? {
                session.record(Entry::Failure(failure)).await?;
            }
        }
        Ok(Answer::of(session.turn(task)?))
    }

    /// Returns how the turn failed, if it did.
    async fn take_steps(
        &self,
        session: &mut Session,
        model: &Model,
        assignment: &Assignment,
    ) -> Result<Option<Failure>> {
        let mut repetition = Repetition::default();
        while session.turn(assignment.task)?.steps.len() < self.limits.steps.get() {
            let reply = match self.ask(session, model, assignment.task).await? {
                Ok(reply) => reply,
                Err(error) => {
                    return Ok(Some(Failure {
                        notice: error.to_string(),
                        withdrawn: error.blames_the_turn(),
                    }));
                }
            };
            let calls = reply.calls.clone();
            session.record(Entry::Reply(reply)).await?;
            let Some(last_call) = calls.last() else { return Ok(None) };

            for call in &calls {
                // A power cut must not make us forget a call that has changed something.
                if self.tools.has_effects(call) {
                    session.claim.sync().await?;
                }
                let result = self.tools.call(&assignment.caller, call).await;
                let failed = result.is_err();
                let (Ok(mut output) | Err(mut output)) = result;
                output.extend(repetition.observe(call, &output));
                session.record(Entry::Outcome(Outcome { output, failed })).await?;
            }
            if repetition.is_stuck() {
                let tool = code(&shorten(&last_call.name, 40));
                return Ok(Some(gave_up(format!(
                    "because I kept repeating a {tool} call and getting the same result"
                ))));
            }
        }
        Ok(Some(gave_up(format!(
            "after {} steps, the limit for one task",
            self.limits.steps.get()
        ))))
    }

    /// Gets the model's next reply, shedding history if that is what the provider objects to.
    async fn ask(
        &self,
        session: &mut Session,
        model: &Model,
        task: TaskId,
    ) -> Result<Result<Reply, ModelError>> {
        // An answer may have come with the last call, leaving nothing more to say.
        let has_spoken = !Answer::of(session.turn(task)?).said.is_empty();
        loop {
            let history = &session.history;
            let conversation = Conversation {
                tools: self.tools.specs(),
                shared_prompt: &history.epoch.shared_prompt,
                private_prompt: &history.epoch.private_prompt,
                messages: history.messages(),
            };
            let result = model.complete(&conversation, has_spoken).await;
            let remedy = match result {
                Err(ModelError::TooLong { .. }) => history.halved(),
                Err(ModelError::StaleReasoning { .. }) => history.without_reasoning(),
                _ => None,
            };
            match remedy {
                Some(trim) => session.record(trim).await?,
                None => return Ok(result),
            }
        }
    }

    async fn open_turn(
        &self,
        session: &mut Session,
        model: &Model,
        assignment: &Assignment,
    ) -> Result<()> {
        let Assignment { task, at, caller, owners_own, .. } = assignment;
        let project = &caller.project;
        let setup = ids::digest(&[
            &model.identity(),
            self.tools.fingerprint(),
            &project.name,
            &owners_own.to_string(),
        ]);
        let history = &session.history;
        let cache_is_cold =
            history.last_request_at().is_none_or(|last| at.duration_since(last) > CACHE_LIFETIME);
        if cache_is_cold || history.epoch.setup != setup {
            let rules = self.rules.current(project).await?;
            let epoch = Epoch {
                setup,
                shared_prompt: prompt::shared(project.role.as_deref(), &rules),
                private_prompt: if *owners_own { prompt::private(&rules) } else { String::new() },
            };
            if epoch != history.epoch {
                session.record(Entry::Epoch(epoch)).await?;
            }
        }
        if session.history.turn_for(*task).is_none() {
            let request = assignment.request(model, &session.history);
            session.record(Entry::Request(request)).await?;
        }
        Ok(())
    }
}

impl Assignment {
    fn request(&self, model: &Model, history: &History) -> Request {
        let local = self.at.to_zoned_datetime(TimeZone::system());
        let date = local.strftime("%a %Y-%m-%d, UTC%:z");
        let speaker = self.speaker.as_ref().map(|name| format!(" {name}")).unwrap_or_default();
        Request {
            task: self.task,
            at: self.at,
            project: self.caller.project.name.clone(),
            context: format!(
                "[{date}. OS: {}. Model: {}. {}]",
                std::env::consts::OS,
                model.name(),
                self.setting
            ),
            posts: self
                .posts
                .iter()
                .filter(|(id, _)| !history.has_seen_post(*id))
                .cloned()
                .collect(),
            text: redact(format!("[{}{speaker}] {}", local.strftime("%H:%M"), self.text)),
        }
    }
}

impl Answer {
    pub fn notice(notice: &str) -> Self {
        Self { said: Vec::new(), notice: Some(notice.to_owned()) }
    }

    /// Words that come with a call may be the whole answer, so only a plain lead-in is dropped.
    fn of(turn: &Turn) -> Self {
        let is_lead_in = |reply: &Reply| {
            let text = reply.speech();
            !reply.calls.is_empty()
                && !text.contains('\n')
                && (text.ends_with([':', '：', '…']) || text.ends_with("..."))
        };
        let replies = turn.steps.iter().map(|step| &step.reply);
        let spoken = replies.filter(|reply| !reply.speech().is_empty() && !is_lead_in(reply));
        let cut_off = turn.steps.last().is_some_and(|step| step.reply.cut_off);
        let notice = match &turn.failure {
            Some(failure) => Some(failure.notice.clone()),
            None => cut_off.then(|| {
                "The answer reached the model's output limit. Ask me to continue.".to_owned()
            }),
        };
        Self { said: spoken.map(|reply| reply.speech().to_owned()).collect(), notice }
    }
}

fn gave_up(why: String) -> Failure {
    Failure { notice: format!("I stopped {why}. Tell me if I should go on."), withdrawn: false }
}
