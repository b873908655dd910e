//! Notes that nobody asked for: after long work, and before a conversation is compacted or left.
//! They are only ever added, so a poor answer from the model can destroy nothing.

use anyhow::{Result, anyhow};

use super::{
    Assignment, Engine,
    fork::Unrecorded,
    reflecting::{self, Lesson},
    session::Session,
    view,
};
use crate::store::{History, Purpose, Turn};

/// A task of this many steps, or a conversation of this many turns, may hold something to keep.
const LONG: usize = 10;
/// So may a task in which this many steps had a failure.
const TROUBLED: usize = 4;
const MARK: &str = "REMEMBER ";
const MAX_NOTES: usize = 5;

const INSTRUCTION: &str = "[Call no tool. The conversation may soon be gone.]";
/// Also the end of the request for a summary, which thus costs no second call.
pub const WHAT_TO_KEEP: &str = "[If people stated a decision that binds later work, lasting context, a correction or a preference that your memory lacks, \
    end with a line `REMEMBER topic: note` for each, five at most. Routine work, and what files or pages say, is none of these.]";

#[derive(Clone, Copy, PartialEq)]
pub enum Milestone {
    HardTask,
    EndOfConversation,
}

pub fn was_hard(turn: &Turn) -> bool {
    let troubled =
        turn.steps.iter().filter(|step| step.outcomes.iter().any(|outcome| outcome.failed));
    turn.is_answered() && (turn.steps_taken() >= LONG || troubled.count() >= TROUBLED)
}

/// A conversation as it stood, so that looking back on it holds up nothing.
pub struct Recollection {
    key: String,
    history: History,
    reflects: bool,
}

impl Engine {
    /// `None` unless a call could bring something, and the cache still makes it cheap.
    pub async fn recollect(
        &self,
        key: &str,
        assignment: &Assignment,
        milestone: Milestone,
    ) -> Result<Option<Recollection>> {
        let Some(session) = Session::claim(self, key, assignment, &()).await? else {
            return Ok(None);
        };
        let is_task = milestone == Milestone::HardTask;
        let reflects = is_task && session.reflects();
        let takes_notes = session.takes_notes() && (is_task || session.history.turns.len() >= LONG);
        let is_wanted = (reflects || takes_notes) && !session.cache_is_lost();
        Ok(is_wanted.then(|| Recollection {
            key: key.to_owned(),
            history: session.history,
            reflects,
        }))
    }

    /// One call both takes the notes and reflects.
    pub async fn look_back(
        &self,
        Recollection { key, history, reflects }: Recollection,
        assignment: &Assignment,
    ) -> Result<Option<Lesson>> {
        let session = Session::of(self, &key, assignment, &(), Box::new(Unrecorded), history);
        let Some(mut session) = session.map(Session::with_last_routing) else { return Ok(None) };
        let reflection = if reflects { Some(session.begin_reflection().await?) } else { None };
        let instruction = format!(
            "{INSTRUCTION}\n{}\n{}\n[With nothing to keep, reply NO_REPLY.]",
            if session.takes_notes() { WHAT_TO_KEEP } else { "" },
            reflection.as_ref().map(|reflection| reflection.instruction()).unwrap_or_default(),
        );
        let end = view::messages(&session.history).len();
        let reply = session
            .call_aside(end, &instruction, Purpose::Memory)
            .await
            .map_err(|error| anyhow!("{error:?}"))?
            .reply;

        let speech = format!("\n{}", reply.speech());
        let (notes, skill) = speech.split_once(reflecting::MARK).unwrap_or((&speech, ""));
        session.keep_notes(notes).await?;
        match reflection.filter(|_| !reply.cut_off) {
            Some(reflection) => session.lesson(reflection, skill).await,
            None => Ok(None),
        }
    }
}

impl Session<'_> {
    /// After a `/forget`, the conversation still holds what was to be forgotten.
    pub fn may_be_drawn_on(&self) -> bool {
        let caller = &self.assignment.caller;
        caller.is_person
            && caller.memory().last_forgot_at() < self.history.began_at
            && !self.history.holds_sealed_text()
    }

    pub fn takes_notes(&self) -> bool {
        let caller = &self.assignment.caller;
        caller.project.auto_memory && caller.forbidden_tools.is_none() && self.may_be_drawn_on()
    }

    /// Returns the text without the notes that were kept.
    pub async fn keep_notes(&self, text: &str) -> Result<String> {
        let (memory, text) = (self.assignment.caller.memory(), text.to_owned());
        let mut room = if self.takes_notes() { MAX_NOTES } else { 0 };
        let mut keep = move |line: &str| {
            let line = line.trim_start_matches(['-', '`', ' ']).trim_end_matches('`');
            let (topic, note) = line.strip_prefix(MARK)?.split_once([':', '：'])?;
            room = room.checked_sub(1)?;
            let added = memory.add(topic, note);
            added.inspect_err(|error| tracing::warn!("could not keep a note: {error:#}")).ok()
        };
        let sift =
            move || Vec::from_iter(text.lines().filter(|line| keep(line).is_none())).join("\n");
        Ok(tokio::task::spawn_blocking(sift).await?)
    }
}
