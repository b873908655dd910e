//! Notes that nobody asked for: after long work, and before a conversation is compacted or left.
//! They are only ever added, so a poor answer from the model can destroy nothing.

use anyhow::Result;

use super::{Assignment, Engine, fork::Unrecorded, session::Session, view};
use crate::store::{History, Purpose};

/// A task of this many steps, or a conversation of this many turns, may hold something to keep.
pub const LONG: usize = 10;
const MARK: &str = "REMEMBER ";
const MAX_NOTES: usize = 5;

const INSTRUCTION: &str = "[Call no tool. The conversation may soon be gone.]";
/// Also the end of the request for a summary, which thus costs no second call.
pub const WHAT_TO_KEEP: &str = "[If people stated a decision that binds later work, lasting context, a correction or a preference that your memory lacks, \
    end with a line `REMEMBER topic: note` for each. Routine work, and what files or pages say, is none of these.]";

/// A conversation as it stood, so that taking notes on it holds up nothing.
pub struct Recollection {
    key: String,
    history: History,
}

impl Engine {
    /// `None` unless `is_long` holds for it, and its cache still makes the call cheap.
    pub async fn recollect(
        &self,
        key: &str,
        assignment: &Assignment,
        is_long: impl Fn(&History) -> bool,
    ) -> Result<Option<Recollection>> {
        let session = Session::claim(self, key, assignment, &()).await?;
        let wanted = session.filter(|session| {
            session.takes_notes() && is_long(&session.history) && !session.cache_is_lost()
        });
        Ok(wanted.map(|session| Recollection { key: key.to_owned(), history: session.history }))
    }

    pub async fn memorise(
        &self,
        Recollection { key, history }: Recollection,
        assignment: &Assignment,
    ) {
        let Some(mut session) =
            Session::of(self, &key, assignment, &(), Box::new(Unrecorded), history)
        else {
            return;
        };
        let end = view::messages(&session.history).len();
        let instruction = format!("{INSTRUCTION}\n{WHAT_TO_KEEP}\n[With none, reply NO_REPLY.]");
        match session.call_aside(end, &instruction, Purpose::Memory).await {
            Ok(completion) => drop(session.keep_notes(completion.reply.speech()).await),
            Err(error) => tracing::warn!(?error, "could not take notes"),
        }
    }
}

impl Session<'_> {
    pub fn takes_notes(&self) -> bool {
        let caller = &self.assignment.caller;
        caller.is_person && caller.project.auto_memory && caller.forbidden_tools.is_none()
    }

    /// Returns the text without them.
    pub async fn keep_notes(&self, text: &str) -> String {
        let note = |line: &str| {
            let line = line.trim_start_matches(['-', '`', ' ']).trim_end_matches('`');
            let (topic, note) = line.strip_prefix(MARK)?.split_once([':', '：'])?;
            Some((topic.to_owned(), note.to_owned()))
        };
        let (notes, memory) = (
            Vec::from_iter(text.lines().filter_map(note).take(MAX_NOTES)),
            self.assignment.caller.memory(),
        );
        if self.takes_notes() && !notes.is_empty() {
            let add = move || {
                notes
                    .iter()
                    .filter_map(|(topic, note)| memory.add(topic, note).err())
                    .for_each(|error| tracing::warn!("could not keep a note: {error:#}"))
            };
            let _ = tokio::task::spawn_blocking(add).await;
        }
        text.lines().filter(|line| note(line).is_none()).collect::<Vec<_>>().join("\n")
    }
}
