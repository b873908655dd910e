//! Between turns, replaces old tool output and images by pointers to their files, when that pays.
//!
//! Pruning makes the provider write the whole conversation to its cache again, while not pruning
//! makes every call read the old output. Nobody knows how many calls are to come, so it waits until
//! the reading has cost as much as the writing would. That is never more than twice the best choice.

use super::view;
use crate::{
    config::Price,
    model::{Message, estimate_tokens},
    store::{History, Miss, Outcome, Turn},
};

/// When pruning is free, it still loses the output and lengthens the transcript.
const LEAST_WORTH_SAVING: u64 = 1000;

/// For a history whose next turn is about to open: the last one stays whole, as that one will.
pub fn pruned(history: &History, price: &Price, cache_is_lost: bool) -> Option<History> {
    let (last, earlier) = history.turns.split_last()?;
    let (mut savings, mut needless_reads) = (0, 0);
    // The output of a turn could have been gone for all calls from two turns later on.
    let (mut later_calls, mut next_turn) = (0, last);
    for turn in earlier.iter().rev() {
        savings += saving(turn);
        needless_reads += saving(turn) * later_calls;
        later_calls += next_turn.steps.len() as u64;
        next_turn = turn;
    }
    if savings < LEAST_WORTH_SAVING {
        return None;
    }
    // The coming turn will be much like the last.
    let reading = (needless_reads + savings * last.steps.len() as u64) as f64 * price.cache_read;
    let remaining = view::tokens(view::messages(history)).saturating_sub(savings);
    let writing =
        if cache_is_lost { 0.0 } else { remaining as f64 * (price.cache_write - price.cache_read) };
    (reading > writing).then(|| {
        let mut pruned = history.clone();
        for turn in &mut pruned.turns[..earlier.len()] {
            turn.outcomes_mut().for_each(prune);
            // The request names their files.
            turn.request.images.clear();
        }
        pruned.break_prefix(history.cache.broken_by.unwrap_or(Miss::Pruned));
        pruned
    })
}

pub fn prune(outcome: &mut Outcome) {
    if let Some(path) = outcome.saved_as.take() {
        (outcome.output, outcome.image) = (pointer(&path), None);
    }
}

fn pointer(path: &str) -> String {
    format!("[Now only in {path}]")
}

fn saving(turn: &Turn) -> u64 {
    let of_outcome = |outcome: &Outcome| {
        let whole = estimate_tokens(&outcome.output)
            + view::tokens(outcome.image.as_ref().map(Message::Image));
        Some(whole.saturating_sub(estimate_tokens(&pointer(outcome.saved_as.as_ref()?))))
    };
    let images = view::tokens(turn.request.images.iter().map(Message::Image));
    if turn.is_withdrawn() {
        0
    } else {
        images + turn.outcomes().filter_map(of_outcome).sum::<u64>()
    }
}
