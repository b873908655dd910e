//! A conversation in no vendor's format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Value, value::RawValue};

pub struct Conversation<'a> {
    pub tools: &'a [ToolSpec],
    /// The same for all sessions of a project, so that they share its place in the cache.
    pub shared_prompt: &'a str,
    /// May be empty.
    pub private_prompt: &'a str,
    pub messages: Vec<Message<'a>>,
}

/// The results of a reply's calls follow it directly, one for each.
pub enum Message<'a> {
    User(&'a str),
    Assistant(&'a Reply),
    ToolResult { call_id: &'a str, output: &'a str, failed: bool },
}

pub struct ToolSpec {
    pub name: &'static str,
    pub description: &'static str,
    /// A JSON schema.
    pub parameters: Box<RawValue>,
}

/// Stored in transcripts.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub text: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<ToolCall>,
    /// The output limit ended it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cut_off: bool,
    /// The reply as received, where it holds reasoning that must go back unchanged. That is valid
    /// only for the same model and after the same prompt and history.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verbatim: Option<Value>,
}

impl Reply {
    pub fn is_empty(&self) -> bool {
        self.speech().is_empty() && self.calls.is_empty()
    }

    /// The text without the reasoning that some models open it with.
    pub fn speech(&self) -> &str {
        let mut text = self.text.trim();
        while reasoning_tag_end(text, "<").is_some() {
            let closed =
                text.match_indices("</").find_map(|(at, _)| reasoning_tag_end(&text[at..], "</"));
            match closed {
                Some(rest) => text = rest.trim_start(),
                None if self.cut_off => return "",
                None => break,
            }
        }
        text
    }
}

/// What follows the tag, if the text starts with one that marks reasoning.
fn reasoning_tag_end<'a>(text: &'a str, opening: &str) -> Option<&'a str> {
    let text = text.strip_prefix(opening)?;
    ["think>", "thinking>", "thought>"].into_iter().find_map(|tag| {
        text.split_at_checked(tag.len())
            .filter(|(name, _)| name.eq_ignore_ascii_case(tag))
            .map(|(_, rest)| rest)
    })
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// Always a JSON object, since providers refuse a history that holds anything else.
    pub arguments: String,
    /// Why it must not run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flaw: Option<Flaw>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flaw {
    /// A call in a reply that was cut off can look complete, and not be.
    CutOff,
    Malformed,
}

impl ToolCall {
    pub(super) fn received(id: String, name: String, arguments: &str, cut_off: bool) -> Self {
        let arguments = if arguments.trim().is_empty() { "{}" } else { arguments };
        let is_object = serde_json::from_str::<BTreeMap<String, IgnoredAny>>(arguments).is_ok();
        let flaw =
            if cut_off { Some(Flaw::CutOff) } else { (!is_object).then_some(Flaw::Malformed) };
        let arguments = if flaw.is_some() { "{}" } else { arguments };
        Self { id, name, arguments: arguments.to_owned(), flaw }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leading_reasoning_is_not_speech() {
        for (text, cut_off, speech) in [
            ("<think>a</b></think>\n4", false, "4"),
            ("<Thinking>a</think> <thought>b</thought>4", false, "4"),
            ("<think>only</think>", false, ""),
            ("<think>and then", true, ""),
            ("<think> tags hold reasoning.", false, "<think> tags hold reasoning."),
            ("Use <think>a</think>", false, "Use <think>a</think>"),
        ] {
            assert_eq!(Reply { text: text.into(), cut_off, ..Reply::default() }.speech(), speech);
        }
    }
}
