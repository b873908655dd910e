//! How far a turn has come, as far as that is fit to show.

use parking_lot::Mutex;
use parlor_channel::{markdown::code, redact, text::shorten};
use serde_json::Value;

use super::silence;
use crate::{
    model::{Reply, ToolCall},
    store::Todo,
    tools::checklist,
};

const MAX_STEP_BYTES: usize = 80;
/// No platform's first part holds more.
const MAX_TEXT_BYTES: usize = 24_000;
/// A reply that opens like one of the wrapped forms of silence is held back until it is this long.
const LONGEST_SILENCE: usize = 200;

#[derive(Default)]
pub struct Progress(Mutex<State>);

#[derive(Default)]
struct State {
    text: String,
    step: Option<String>,
    checklist: Option<String>,
}

impl Progress {
    pub fn writing(&self, text: &str) {
        let mut state = self.0.lock();
        match text.get(state.text.len()..) {
            Some(more) if state.text.len() < MAX_TEXT_BYTES => state.text += more,
            Some(_) => {}
            None => state.text = text.to_owned(),
        }
        state.step.take_if(|_| !text.is_empty());
    }

    pub fn calling(&self, call: &ToolCall) {
        let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
        let subject =
            ["command", "pattern", "path", "url", "query", "tool", "action", "skill_name"]
                .iter()
                .find_map(|key| arguments[key].as_str());
        let step = redact(format!("{} {}", call.name, subject.unwrap_or_default()));
        self.0.lock().step = Some(code(shorten(&step, MAX_STEP_BYTES).trim()));
    }

    pub fn planning(&self, todos: &[Todo]) {
        let mut state = self.0.lock();
        (state.checklist, state.step) = ((!todos.is_empty()).then(|| checklist(todos, code)), None);
    }

    pub fn markdown(&self) -> Option<String> {
        let state = self.0.lock();
        let now =
            state.step.as_ref().map(|step| format!("⚙ {step}")).or_else(|| settled(&state.text));
        state
            .checklist
            .clone()
            .into_iter()
            .chain(now)
            .reduce(|checklist, now| format!("{checklist}\n\n{now}"))
    }
}

/// What of an unfinished reply is sure to be neither reasoning, nor silence, nor the start of a secret.
fn settled(text: &str) -> Option<String> {
    let whole_words = text.trim_end_matches(|character: char| character.is_ascii_graphic());
    let reply = Reply { text: redact(whole_words.to_owned()), cut_off: true, ..Reply::default() };
    let speech = reply.speech();
    let may_be_silence = speech.len() < LONGEST_SILENCE && speech.starts_with(['{', '`', '"']);
    let shown = silence::filter(&[speech.to_owned()]).filter(|_| !may_be_silence)?;
    shown.contains(char::is_alphanumeric).then(|| format!("{shown} …"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_prefix_of_a_silent_reply_shows() {
        for reply in [
            "NO_REPLY",
            "** no_reply ** 。",
            "```json\n{ \"action\": \"NO_REPLY\" }\n```",
            "<think>Not for me </think> NO_REPLY\n",
        ] {
            for (end, _) in reply.char_indices() {
                assert_eq!(settled(&reply[..end]), None, "{}", &reply[..end]);
            }
        }
        assert_eq!(settled("Done.\nNO_RE").unwrap(), "Done. …");
        assert_eq!(settled("你好NO_").unwrap(), "你好 …");
    }
}
