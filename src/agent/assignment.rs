//! What the engine is given.

use jiff::Timestamp;

use crate::{
    language::Language,
    model::{Image, ToolCall},
    store::{TaskId, Todo},
    tools::Caller,
};

/// The terms on which one task is done.
#[derive(Clone)]
pub struct Assignment {
    pub at: Timestamp,
    /// Where this is happening, and what can be shown there.
    pub setting: String,
    pub language: Language,
    pub caller: Caller,
    /// A table of `[models]`, if not the main one.
    pub model: Option<String>,
}

/// One thing to answer.
#[derive(Default)]
pub struct Utterance {
    /// Who speaks, where that is not obvious.
    pub speaker: Option<String>,
    pub text: String,
    pub images: Vec<Image>,
    /// What other tasks have recently posted there.
    pub posts: Vec<(TaskId, String)>,
    /// What others have recently said there, and when.
    pub chatter: Vec<(Timestamp, String)>,
    /// A call that an owner has approved. The turn starts with it.
    pub approved: Option<ToolCall>,
}

/// Whoever waits for a turn.
pub trait Onlooker: Sync {
    /// The text of the current reply so far, unfiltered. Each reply starts from nothing.
    fn writing(&self, _text: &str) {}

    fn calling(&self, _call: &ToolCall) {}

    fn planning(&self, _todos: &[Todo]) {}

    /// Whether a later message is to take the work over from here.
    fn is_overtaken(&self, _has_begun: bool) -> bool {
        false
    }
}

/// Nobody.
impl Onlooker for () {}
