//! A transcript read as turns, and as the messages that the model is sent.
//!
//! Whatever a crash or a stop left unfinished is filled in here, the same way each time, so the
//! transcript needs no repair and every request is one that providers accept.

use jiff::Timestamp;

use crate::{
    model::{Message, Reply},
    store::{Entry, Epoch, Failure, Outcome, Request, TaskId},
};

const INTERRUPTED: &str = "Interrupted before it finished. It may have had some or all of its effect: check before repeating it.";
const NOT_STARTED: &str = "Not run, because the call before it was interrupted.";
const UNFINISHED: &str =
    "[The request above was stopped, or failed. Take it up again only if asked.]";
const WITHDRAWN: &str = "[A request is left out here. Some of its tool calls had already run.]";

#[derive(Default)]
pub struct History {
    pub epoch: Epoch,
    turns: Vec<Turn>,
}

pub struct Turn {
    pub request: Request,
    pub steps: Vec<Step>,
    pub failure: Option<Failure>,
    /// The first turn that the model saw during this one.
    first_visible: usize,
}

pub struct Step {
    pub reply: Reply,
    /// For the reply's calls, in order, as far as they have finished.
    pub outcomes: Vec<Outcome>,
}

impl Turn {
    pub fn is_answered(&self) -> bool {
        self.steps.last().is_some_and(|step| step.reply.calls.is_empty())
    }

    fn is_withdrawn(&self) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.withdrawn)
    }
}

impl History {
    pub fn apply(&mut self, entry: Entry) {
        if matches!(entry, Entry::Epoch(_) | Entry::Trim { .. }) {
            // Reasoning is bound to everything before it, which has now changed.
            let steps = self.turns.iter_mut().flat_map(|turn| &mut turn.steps);
            steps.for_each(|step| step.reply.verbatim = None);
        }
        let first_visible = self.first_visible();
        match (entry, self.turns.last_mut()) {
            (Entry::Epoch(epoch), _) => self.epoch = epoch,
            (Entry::Request(request), _) => {
                self.turns.push(Turn { request, steps: Vec::new(), failure: None, first_visible });
            }
            (Entry::Reply(reply), Some(turn)) => {
                turn.steps.push(Step { reply, outcomes: Vec::new() })
            }
            (Entry::Outcome(outcome), Some(Turn { steps, .. })) => {
                if let Some(step) = steps.last_mut() {
                    step.outcomes.push(outcome);
                }
            }
            (Entry::Trim { first_turn }, Some(turn)) => turn.first_visible = first_turn,
            (Entry::Failure(failure), Some(turn)) => turn.failure = Some(failure),
            (_, None) => {}
        }
    }

    pub fn turn_for(&self, task: TaskId) -> Option<&Turn> {
        self.turns.iter().rfind(|turn| turn.request.task == task)
    }

    pub fn is_latest(&self, task: TaskId) -> bool {
        self.turns.last().is_some_and(|turn| turn.request.task == task)
    }

    pub fn last_request_at(&self) -> Option<Timestamp> {
        self.turns.last().map(|turn| turn.request.at)
    }

    pub fn has_seen_post(&self, post: TaskId) -> bool {
        self.turns.iter().flat_map(|turn| &turn.request.posts).any(|(seen, _)| *seen == post)
    }

    /// A trim that hides the older half of the earlier turns, if any are still visible.
    pub fn halved(&self) -> Option<Entry> {
        let (first, current) = (self.first_visible(), self.turns.len().checked_sub(1)?);
        (first < current).then(|| Entry::Trim { first_turn: first + (current - first).div_ceil(2) })
    }

    /// A trim that hides nothing more, and so only drops the reasoning, if there is any.
    pub fn without_reasoning(&self) -> Option<Entry> {
        let mut steps = self.turns.iter().flat_map(|turn| &turn.steps);
        steps
            .any(|step| step.reply.verbatim.is_some())
            .then(|| Entry::Trim { first_turn: self.first_visible() })
    }

    pub fn messages(&self) -> Vec<Message<'_>> {
        let mut messages = Vec::new();
        let mut previous: Option<&Turn> = None;
        for turn in self.turns.iter().skip(self.first_visible()) {
            if turn.is_withdrawn() {
                let had_effects = turn.steps.iter().any(|step| !step.outcomes.is_empty());
                messages.extend(had_effects.then_some(Message::User(WITHDRAWN)));
                continue;
            }
            let Request { context, posts, text, .. } = &turn.request;
            if previous.is_some_and(|previous| !previous.is_answered()) {
                messages.push(Message::User(UNFINISHED));
            }
            if previous.is_none_or(|previous| previous.request.context != *context) {
                messages.push(Message::User(context));
            }
            messages.extend(posts.iter().map(|(_, post)| Message::User(post)));
            messages.push(Message::User(text));
            for step in turn.steps.iter().filter(|step| !step.reply.is_empty()) {
                messages.push(Message::Assistant(&step.reply));
                messages.extend(step.results());
            }
            previous = Some(turn);
        }
        messages
    }

    /// A withdrawn turn takes back the room that was made for it.
    fn first_visible(&self) -> usize {
        self.turns.iter().rfind(|turn| !turn.is_withdrawn()).map_or(0, |turn| turn.first_visible)
    }
}

impl Step {
    fn results(&self) -> impl Iterator<Item = Message<'_>> {
        self.reply.calls.iter().enumerate().map(|(position, call)| {
            let (output, failed) = match self.outcomes.get(position) {
                Some(outcome) => (outcome.output.as_str(), outcome.failed),
                None if position == self.outcomes.len() => (INTERRUPTED, true),
                None => (NOT_STARTED, true),
            };
            Message::ToolResult { call_id: &call.id, output, failed }
        })
    }
}
