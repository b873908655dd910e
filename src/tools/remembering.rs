//! What the bundled skills `remember` and `recall` do with a task. Neither can name another's memory.

use anyhow::{Result, ensure};

use super::Caller;
use crate::level::Level;

const PROJECT: &str = "project/";
const DEFAULT_TOPIC: &str = "notes";
const WORTH_MERGING_BYTES: usize = 4000;

pub fn remember(caller: &Caller, task: &str) -> Result<String> {
    ensure!(caller.is_person, "Not allowed: this task has no memory.");
    let is_topic = |start: &str| {
        start.split_whitespace().count() <= 3
            && start.len() <= 48
            && !start.ends_with("http")
            && !start.ends_with("https")
    };
    let (topic, rest) = match task.find([':', '：', '=']).map(|end| task.split_at(end)) {
        Some((topic, rest)) if is_topic(topic) => (topic.trim(), rest),
        _ => (DEFAULT_TOPIC, task),
    };
    let (memory, topic) = match topic.strip_prefix(PROJECT) {
        Some(topic) => {
            ensure!(
                caller.owners_own,
                "Not allowed: the project's notes steer everyone, so only an owner writes them, in private."
            );
            (caller.project_memory(), topic)
        }
        None => (caller.memory(), topic),
    };
    if let Some(text) = rest.strip_prefix('=') {
        memory.rewrite(topic, text)?;
        return Ok(format!("Rewrote {topic}."));
    }
    let note = rest.trim_start_matches([':', '：']).trim();
    ensure!(!note.is_empty(), "The note is empty.");
    let advice = if memory.add(topic, note)? > WORTH_MERGING_BYTES {
        " It is getting long: recall it, and merge it with `topic = text`."
    } else {
        ""
    };
    Ok(format!("Added to {topic}.{advice}"))
}

pub fn recall(caller: &Caller, task: &str) -> String {
    let (own, project) =
        (caller.memory(), (caller.level >= Level::Read).then(|| caller.project_memory()));
    let named = match task.strip_prefix(PROJECT) {
        Some(topic) => project.as_ref().and_then(|memory| memory.topic(topic)),
        None => own.topic(task),
    };
    let shared = project
        .iter()
        .flat_map(|memory| memory.search(task))
        .map(|hit| hit.replacen('(', &format!("({PROJECT}"), 1));
    let found = named.map_or_else(
        || own.search(task).into_iter().chain(shared).collect::<Vec<_>>().join("\n"),
        |topic| topic.text,
    );
    if found.is_empty() { "Nothing that is kept has those words.".to_owned() } else { found }
}

impl Caller {
    /// For the prompt. It blocks.
    pub fn memory_index(&self) -> Vec<String> {
        let of_project = (self.level >= Level::Read).then(|| self.project_memory().index(PROJECT));
        self.memory().index("").into_iter().chain(of_project.into_iter().flatten()).collect()
    }
}
