use std::collections::HashSet;

use crate::{ids, model::ToolCall, store::Outcome};

const WARN_AT: usize = 2;
const STOP_AT: usize = 4;

/// Notices a turn that goes in circles: steps in which every call, with its result, has been seen
/// before. Polling whose output changes is progress, and so is retrying after an edit.
#[derive(Default)]
pub struct Repetition {
    seen: HashSet<String>,
    step_has_news: bool,
    stale_steps: usize,
}

impl Repetition {
    /// Returns a warning to add to the result, when one is due.
    pub fn observe(&mut self, call: &ToolCall, outcome: &Outcome) -> Option<&'static str> {
        // Equal output is saved under a new name each time.
        let output = outcome.output.replace(outcome.saved_as.as_deref().unwrap_or_default(), "");
        let image = outcome.image.as_ref().map_or("", |image| &image.base64);
        self.step_has_news |=
            self.seen.insert(ids::digest(&[&call.name, &call.arguments, &output, image]));
        (!self.step_has_news && self.stale_steps + 1 >= WARN_AT).then_some(
            "\n[You keep repeating this call and getting this result. Do something else, or say what is in the way.]",
        )
    }

    /// Ends a step, and says whether the turn must end too.
    pub fn is_stuck(&mut self) -> bool {
        self.stale_steps =
            if std::mem::take(&mut self.step_has_news) { 0 } else { self.stale_steps + 1 };
        self.stale_steps >= STOP_AT
    }
}
