//! A history as the messages that the model is sent.
//!
//! Whatever a crash or a stop left unfinished is filled in here, the same way each time. So the
//! transcript needs no repair, providers accept every request, and each extends the one before.

use crate::{
    model::Message,
    store::{History, Step, Turn},
};

const INTERRUPTED: &str = "Interrupted before it finished. It may have had some or all of its effect: check before repeating it.";
const NOT_STARTED: &str = "Not run, because the call before it was interrupted.";
const UNFINISHED: &str =
    "[The request above was stopped, or failed. Take it up again only if asked.]";
const STEERED: &str = "[This came while you were working. Heed it, and finish whatever of the task above still applies.]";
const WITHDRAWN: &str = "[A request is left out here. Some of its tool calls had already run.]";
const CONTINUED: &str = "[Your first steps on this are covered above. Go on from there.]";

pub fn messages(history: &History) -> Vec<Message<'_>> {
    of_turns(history, history.turns.len())
}

/// The messages up to the end of this many turns.
pub fn of_turns(history: &History, count: usize) -> Vec<Message<'_>> {
    let mut messages = Vec::from_iter(history.summary.as_deref().map(Message::User));
    let mut previous: Option<&Turn> = None;
    for turn in &history.turns[..count] {
        if !turn.is_withdrawn() {
            messages.extend(previous.and_then(ending).map(Message::User));
        }
        if turn.is_withdrawn() {
            let had_effects = turn.outcomes().next().is_some() || turn.earlier_steps > 0;
            messages.extend(had_effects.then_some(Message::User(WITHDRAWN)));
            continue;
        }
        if previous.is_none_or(|previous| previous.request.context != turn.request.context) {
            messages.push(Message::User(&turn.request.context));
        }
        messages.extend(of_request(turn));
        messages.extend(turn.steps.iter().flat_map(of_step));
        previous = Some(turn);
    }
    messages
}

/// What the model must know of how a turn ended.
fn ending(turn: &Turn) -> Option<&'static str> {
    match turn.overtaken {
        true => turn.has_begun().then_some(STEERED),
        false => (!turn.is_answered() && turn.pause().is_none()).then_some(UNFINISHED),
    }
}

pub fn of_request(turn: &Turn) -> impl Iterator<Item = Message<'_>> {
    let posts = turn.request.posts.iter().map(|(_, post)| post.as_str());
    let texts = posts.chain(turn.request.chatter.as_deref()).chain([turn.request.text.as_str()]);
    let images = turn.request.images.iter().map(Message::Image);
    texts
        .map(Message::User)
        .chain(images)
        .chain((turn.earlier_steps > 0).then_some(Message::User(CONTINUED)))
}

pub fn of_step(step: &Step) -> impl Iterator<Item = Message<'_>> {
    let results = step.reply.calls.iter().enumerate().map(|(position, call)| {
        let (output, failed) = match step.outcomes.get(position) {
            Some(outcome) => (outcome.for_the_model(), outcome.failed),
            None if position == step.outcomes.len() => (INTERRUPTED, true),
            None => (NOT_STARTED, true),
        };
        Message::ToolResult { call_id: &call.id, output, failed }
    });
    // Only some formats take an image within a result, and all take one after the results.
    let images =
        step.outcomes.iter().filter_map(|outcome| outcome.image.as_ref()).map(Message::Image);
    let reply = (!step.reply.is_empty()).then_some(Message::Assistant(&step.reply));
    reply.into_iter().chain(results).chain(images)
}

pub fn tokens<'a>(messages: impl IntoIterator<Item = Message<'a>>) -> u64 {
    messages.into_iter().map(|message| message.tokens()).sum()
}

/// Where the model's last reply stands. All before it is the request that it answered.
pub fn last_reply(messages: &[Message<'_>]) -> Option<usize> {
    messages.iter().rposition(|message| matches!(message, Message::Assistant(_)))
}
