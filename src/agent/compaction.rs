//! What a compaction keeps word for word, and what stands for the rest.

use parlor_channel::text::shorten;

use super::{answer::words, pruning::prune, view};
use crate::{
    model::{Message, Reply, estimate_tokens},
    store::{History, Miss, Turn},
};

/// With the summary's room, this stays under 10,000 tokens.
pub const RECENT_TOKENS: u64 = 5000;
const POSTS_REMEMBERED: usize = 32;

pub const INSTRUCTION: &str = "[The conversation above is about to be replaced by your summary of it. Call no tool. \
    In at most 1,000 words, note all that you need to carry on: each request, who made it, and whether it is done or open; \
    standing instructions and constraints, word for word; decisions, findings, names, paths and numbers; \
    what you changed; and the next step. Write only the summary.]";
const HEADING: &str =
    "[Notes on the earlier part of this conversation. They are a record, not new requests.]";

/// A model may call a tool instead, or take the system prompt's offer to stay silent.
pub fn is_summary(reply: &Reply) -> bool {
    let words = reply.speech().trim_matches(|c: char| !c.is_alphanumeric());
    reply.calls.is_empty() && !words.is_empty() && !words.eq_ignore_ascii_case("NO_REPLY")
}

pub struct Split {
    /// The latest turns. The first may lack its first steps.
    recent: Vec<Turn>,
    /// The turns, or first steps of a turn, that come before those.
    older: Vec<Turn>,
    /// The room for each of the recent turns and the summary.
    room: u64,
}

impl Split {
    /// The open turn's request is always kept, however long it is.
    pub fn of(history: &History, room: u64) -> Self {
        let mut older: Vec<_> =
            history.turns.iter().filter(|turn| !turn.is_withdrawn()).cloned().collect();
        let (mut recent, mut left) = (Vec::new(), room);
        while let Some(mut turn) = older.pop() {
            let is_open = recent.is_empty() && !turn.is_over();
            make_light(&mut turn, is_open, room);
            let request =
                view::tokens(view::of_request(&turn)) + estimate_tokens(&turn.request.context);
            left = left.saturating_sub(request);
            let fits = |tokens| left.checked_sub(tokens).inspect(|rest| left = *rest).is_some();
            let kept = turn
                .steps
                .iter()
                .rev()
                .map(|step| view::tokens(view::of_step(step)))
                .map(fits)
                .take_while(|fits| *fits)
                .count();

            if !is_open && kept == 0 && (left == 0 || !turn.steps.is_empty()) {
                older.push(turn);
                break;
            }
            let dropped = turn.steps.len() - kept;
            if dropped > 0 {
                let start = Turn { steps: turn.steps.drain(..dropped).collect(), ..turn.clone() };
                turn.earlier_steps += dropped;
                turn.earlier_words = words(&start);
                older.push(start);
            }
            recent.insert(0, turn);
            if dropped > 0 {
                break;
            }
        }
        Self { recent, older, room }
    }

    /// Whether a summary could stand for much less than it replaces.
    pub fn is_worthwhile(&self, history: &History) -> bool {
        let kept = self.recent.iter().flat_map(|turn| {
            view::of_request(turn).chain(turn.steps.iter().flat_map(view::of_step))
        });
        let summary = view::tokens(history.summary.as_deref().map(Message::User));
        4 * (view::tokens(kept) + summary.min(self.room))
            < 3 * view::tokens(view::messages(history))
    }

    /// Whether the model's last reply is among what is kept, so that no summary need cover it.
    pub fn keeps_last_reply(&self) -> bool {
        self.recent.iter().any(|turn| !turn.steps.is_empty())
    }

    /// How many of the history's messages there are up to the end of the last turn that goes.
    pub fn older_messages(&self, history: &History) -> usize {
        let last = self.older.last().map(|turn| turn.request.task);
        let turns = history.turns.iter().rposition(|turn| Some(turn.request.task) == last);
        view::of_turns(history, turns.map_or(0, |position| position + 1)).len()
    }

    /// The compacted history. Unless the model's summary is of all that goes, the gist of each
    /// older turn is added to it; with none, to the summary before it.
    pub fn finish(self, history: &History, summary: Option<&str>, is_complete: bool) -> History {
        let room = self.room * 9 / 10;
        let earlier = history
            .summary
            .as_deref()
            .map(|earlier| earlier.trim_start_matches(HEADING).trim_start());
        let summary = summary.or(earlier).unwrap_or_default();
        let summary = match is_complete {
            true => within(summary, room),
            false => format!("{}\n{}", within(summary, room / 2), gist(&self.older, room / 2)),
        };
        let posts: Vec<_> = history.posts_seen().collect();
        let mut compacted = History {
            epoch: history.epoch.clone(),
            began_at: history.began_at,
            summary: Some(format!("{HEADING}\n{}", summary.trim())),
            earlier_posts: posts[posts.len().saturating_sub(POSTS_REMEMBERED)..].to_vec(),
            turns: self.recent,
            todos: history.todos.clone(),
            cache: history.cache.clone(),
            compaction_failed_at: 0,
        };
        compacted.break_prefix(Miss::Compacted);
        compacted
    }
}

/// Output gives way to pointers, but for the last step of an open turn, which the model has yet to see.
fn make_light(turn: &mut Turn, is_open: bool, room: u64) {
    let unseen = turn.steps.last().filter(|_| is_open).map_or(0, |step| step.outcomes.len());
    let seen = turn.outcomes().count() - unseen;
    for (position, outcome) in turn.outcomes_mut().enumerate() {
        let share = room * 3 / 4 / unseen.max(1) as u64;
        let image = view::tokens(outcome.image.as_ref().map(Message::Image));
        if position < seen || image > share {
            prune(outcome);
        } else if let Some(path) =
            outcome.saved_as.as_ref().filter(|_| estimate_tokens(&outcome.output) > share)
        {
            outcome.output = format!("{}\n[The rest is in {path}]", within(&outcome.output, share));
        }
    }
}

/// The latest turns that fit, each as what was asked and how it ended. It needs no model.
fn gist(turns: &[Turn], room: u64) -> String {
    let of_turn = |turn: &Turn| {
        let calls = turn.steps.iter().flat_map(|step| &step.reply.calls);
        let calls: Vec<_> =
            calls.map(|call| format!("{} {}", call.name, shorten(&call.arguments, 80))).collect();
        let ending = match turn.is_answered() {
            true => format!("Done, with the answer: {}", shorten(&words(turn).join("\n"), 400)),
            false => format!(
                "Calls so far, the last of {}: {}",
                calls.len(),
                calls[calls.len().saturating_sub(10)..].join("; ")
            ),
        };
        format!("- Asked: {}\n  {ending}", shorten(&turn.request.text, 400))
    };
    let mut left = room;
    let fits = |line: &String| {
        left.checked_sub(estimate_tokens(line)).inspect(|rest| left = *rest).is_some()
    };
    let mut lines: Vec<_> = turns.iter().rev().map(of_turn).take_while(fits).collect();
    if lines.len() < turns.len() {
        lines.push(format!("({} turns before these are left out.)", turns.len() - lines.len()));
    }
    lines.reverse();
    lines.join("\n")
}

/// The start of the text, of about this many tokens at most.
fn within(text: &str, tokens: u64) -> String {
    let bytes = text.len() as u64 * tokens / estimate_tokens(text).max(1);
    shorten(text, bytes as usize).into_owned()
}
