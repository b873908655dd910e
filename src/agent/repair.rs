//! Ways to go on when the provider refuses a history. Each gives `None` if it has nothing to take out.

use super::view;
use crate::{
    model::Message,
    store::{History, Loss, Miss, Outcome},
};

const IMAGE_LEFT_OUT: &str = "\n[The image itself cannot be shown to you.]";
const PAST_LEFT_OUT: &str = "[The earlier conversation cannot be shown to you.]";

pub fn without_reasoning(history: &History) -> Option<History> {
    let mut steps = history.turns.iter().flat_map(|turn| &turn.steps);
    steps.any(|step| step.reply.verbatim.is_some()).then(|| changed(history, |_| {}))
}

pub fn without_images(history: &History) -> Option<History> {
    view::messages(history).iter().find(|message| matches!(message, Message::Image(_)))?;
    Some(changed(history, |history| {
        for turn in &mut history.turns {
            turn.outcomes_mut().for_each(leave_image_out);
            turn.request.text.extend(turn.request.images.drain(..).map(|_| IMAGE_LEFT_OUT));
        }
        note(history, Loss::Image);
    }))
}

pub fn leave_image_out(outcome: &mut Outcome) {
    outcome.output.extend(outcome.image.take().map(|_| IMAGE_LEFT_OUT));
}

/// When two requests in a row are refused before their first step, the fault is likely in what
/// they share. Leaving out only the turns would then never help.
pub fn without_past(history: &History) -> Option<History> {
    let [past @ .., refused, open] = &history.turns[..] else { return None };
    let has_past = past.iter().any(|turn| !turn.is_withdrawn()) || history.summary.is_some();
    let was_refused = refused
        .failure
        .as_ref()
        .is_some_and(|failure| failure.withdrawn && failure.overrun.is_none());
    (has_past && was_refused && refused.steps.is_empty() && open.steps.is_empty()).then(|| {
        changed(history, |history| {
            history.earlier_posts = history.posts_seen().collect();
            (history.summary, history.turns) = (Some(PAST_LEFT_OUT.to_owned()), vec![open.clone()]);
            note(history, Loss::Past);
        })
    })
}

fn changed(history: &History, change: impl FnOnce(&mut History)) -> History {
    let mut repaired = history.clone();
    change(&mut repaired);
    repaired.break_prefix(Miss::Repaired);
    repaired
}

fn note(history: &mut History, loss: Loss) {
    if let Some(turn) = history.turns.last_mut() {
        turn.loss = Some(loss);
    }
}
