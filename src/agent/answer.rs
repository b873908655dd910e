//! What a turn has to tell the chat.

use std::time::Duration;

use crate::{
    language::{Language, say},
    model::Reply,
    store::{Loss, Overrun, Pause, Turn},
};

#[derive(Default)]
pub struct Answer {
    /// The model's words from each step, unfiltered.
    pub said: Vec<String>,
    /// The server's words, on what went wrong.
    pub notices: Vec<String>,
    /// The budget that ended the turn.
    pub overrun: Option<Overrun>,
    /// That budget stopped a task halfway, or a command, and not a message that was never begun.
    pub cut_short: bool,
    pub pause: Option<Pause>,
    /// It took many steps or several failures, and ended well.
    pub was_hard: bool,
    /// The session is long, and should be compacted if it stays idle for this time.
    pub compact_in: Option<Duration>,
}

impl Answer {
    pub fn notice(notice: String) -> Self {
        Self { notices: vec![notice], ..Self::default() }
    }

    pub(super) fn of(turn: &Turn, language: Language) -> Self {
        let cut_off = turn.steps.last().is_some_and(|step| step.reply.cut_off);
        let (ending, overrun) = match turn.failure.clone() {
            Some(failure) if failure.overrun.is_some() => (None, failure.overrun),
            Some(failure) => (Some(failure.notice), None),
            None => (
                cut_off.then(|| {
                    say!(
                        language,
                        "The answer reached the model's output limit. Ask me to continue.",
                        "回答达到了模型的输出上限，可以让我继续。"
                    )
                }),
                None,
            ),
        };
        let loss = turn.loss.map(|loss| match loss {
            Loss::Image => say!(
                language,
                "This model could not be shown an image, so it answered without it.",
                "这个模型看不了图片，回答时没有参考图片。"
            ),
            Loss::Past => say!(
                language,
                "The model's provider keeps rejecting this conversation, so I have started afresh.",
                "模型服务商一直拒绝这段对话，所以我重新开始了。"
            ),
        });
        let notices = loss.into_iter().chain(ending).collect();
        Self {
            said: words(turn),
            notices,
            overrun,
            cut_short: turn.has_begun(),
            pause: turn.pause().cloned(),
            was_hard: super::memorising::was_hard(turn),
            compact_in: None,
        }
    }
}

/// Words that come with a call may be the whole answer, so only a plain lead-in is dropped.
pub(super) fn words(turn: &Turn) -> Vec<String> {
    let is_lead_in = |reply: &Reply| {
        let text = reply.speech();
        !reply.calls.is_empty()
            && !text.contains('\n')
            && (text.ends_with([':', '：', '…']) || text.ends_with("..."))
    };
    let replies = turn.steps.iter().map(|step| &step.reply);
    let spoken = replies.filter(|reply| !reply.speech().is_empty() && !is_lead_in(reply));
    turn.earlier_words
        .iter()
        .cloned()
        .chain(spoken.map(|reply| reply.speech().to_owned()))
        .collect()
}
