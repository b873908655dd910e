//! What the bundled skills `remember` and `recall` do with a task. Neither can name another's memory.

use anyhow::{Context, Result, ensure};

use super::Caller;
use crate::{
    level::Level,
    memory::{Memory, Topic},
};

const PROJECT: &str = "project/";
const DEFAULT_TOPIC: &str = "notes";
const WORTH_MERGING_BYTES: usize = 4000;

pub fn remember(caller: &Caller, task: &str) -> Result<String> {
    ensure!(caller.is_person, "Not allowed: this task has no memory.");
    // The colon of a time or an address has no space after it.
    let colon = task
        .match_indices([':', '：'])
        .find(|(at, colon)| *colon == "：" || task[at + 1..].starts_with(char::is_whitespace));
    let (topic, text) = colon
        .map(|(at, colon)| (task[..at].trim(), task[at + colon.len()..].trim()))
        .filter(|(topic, _)| topic.split_whitespace().count() <= 4 && topic.len() <= 48)
        .unwrap_or((DEFAULT_TOPIC, task));
    ensure!(!text.is_empty(), "The note is empty.");

    let replaced = topic.strip_prefix("--replace ");
    let (memory, topic) = caller.memory_to_change(replaced.unwrap_or(topic)).context(
        "Not allowed: the project's notes steer everyone, so only an owner writes them, in private.",
    )?;
    if replaced.is_some() {
        return memory.rewrite(topic, text).and(Ok(format!("Rewrote {topic}.")));
    }
    let advice = match memory.add(topic, text)? > WORTH_MERGING_BYTES {
        true => " It is getting long: recall it, and merge it with `--replace topic: text`.",
        false => "",
    };
    Ok(format!("Added to {topic}.{advice}"))
}

pub fn recall(caller: &Caller, task: &str) -> String {
    if let Some(topic) = caller.topic(task) {
        return topic.text;
    }
    let shared = (caller.level >= Level::Read).then(|| caller.project_memory().search(task));
    let shared =
        shared.into_iter().flatten().map(|hit| hit.replacen('(', &format!("({PROJECT}"), 1));
    let hits: Vec<_> = caller.memory().search(task).into_iter().chain(shared).collect();
    if hits.is_empty() { "Nothing that is kept has those words.".into() } else { hits.join("\n") }
}

/// All of these block.
impl Caller {
    pub fn topic(&self, name: &str) -> Option<Topic> {
        match name.strip_prefix(PROJECT) {
            Some(name) => self.project_memory().topic(name).filter(|_| self.level >= Level::Read),
            None => self.memory().topic(name),
        }
    }

    /// The memory that `name` points into, and the rest of the name. `None` without the right.
    pub fn memory_to_change<'a>(&self, name: &'a str) -> Option<(Memory, &'a str)> {
        match name.strip_prefix(PROJECT) {
            Some(name) => self.owners_own.then(|| (self.project_memory(), name)),
            None => Some((self.memory(), name)),
        }
    }

    pub fn memory_index(&self) -> Vec<String> {
        let indexed = self.indexed_memories();
        indexed.flat_map(|(prefix, memory)| memory.index(prefix)).collect()
    }

    /// It changes when a prompt's index may hold what this caller must no longer be shown.
    pub fn memory_generation(&self) -> String {
        let times = self.indexed_memories().map(|(_, memory)| memory.last_forgot_at());
        format!("{:?}", Vec::from_iter(times))
    }

    /// People of different levels may share a session's prompt, which then omits the project's.
    fn indexed_memories(&self) -> impl Iterator<Item = (&str, Memory)> {
        let has_project = self.level >= Level::Read && !self.shares_session;
        [("", self.memory())]
            .into_iter()
            .chain(has_project.then(|| (PROJECT, self.project_memory())))
    }
}
