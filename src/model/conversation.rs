//! A conversation in no vendor's format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Value, value::RawValue};

use super::usage::{IMAGE_TOKENS, estimate_tokens};

pub struct Conversation<'a> {
    pub tools: &'a [ToolSpec],
    /// The same for all sessions of a project, so that they share its place in the cache.
    pub shared_prompt: &'a str,
    pub private_prompt: Option<&'a str>,
    pub messages: Vec<Message<'a>>,
    pub caching: Caching<'a>,
}

impl Conversation<'_> {
    pub fn tokens(&self) -> u64 {
        let tools =
            self.tools.iter().flat_map(|tool| [tool.name, tool.description, tool.parameters.get()]);
        let prefix =
            tools.chain([self.shared_prompt]).chain(self.private_prompt).map(estimate_tokens);
        prefix.chain(self.messages.iter().map(Message::tokens)).sum()
    }
}

/// What the provider should keep. The shared prompt is always kept.
#[derive(Clone, Copy)]
pub struct Caching<'a> {
    /// The same for all requests of one session.
    pub key: &'a str,
    /// Positions in the messages, at the end of which a prefix is to be read or written.
    pub marks: [Option<usize>; 2],
    pub lifetime: Lifetime,
    /// At least as long as `lifetime`.
    pub shared_lifetime: Lifetime,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lifetime {
    #[default]
    Short,
    Long,
}

/// The results of a reply's calls follow it directly, one for each.
#[derive(Clone, Copy)]
pub enum Message<'a> {
    User(&'a str),
    Image(&'a Image),
    Assistant(&'a Reply),
    ToolResult { call_id: &'a str, output: &'a str, failed: bool },
}

impl Message<'_> {
    pub fn tokens(&self) -> u64 {
        match *self {
            Self::User(text) | Self::ToolResult { output: text, .. } => estimate_tokens(text),
            Self::Image(_) => IMAGE_TOKENS,
            Self::Assistant(reply) => {
                let calls = reply.calls.iter().flat_map(|call| [&call.name, &call.arguments]);
                calls.chain([&reply.text]).map(|text| estimate_tokens(text)).sum()
            }
        }
    }
}

/// Small enough for every provider, and known to decode.
#[derive(Clone, Serialize, Deserialize)]
pub struct Image {
    pub media_type: String,
    pub base64: String,
}

impl Image {
    pub(super) fn data_url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.base64)
    }
}

pub struct ToolSpec {
    pub name: &'static str,
    pub description: &'static str,
    /// A JSON schema.
    pub parameters: Box<RawValue>,
}

/// Stored in transcripts.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    /// The identity of the model that wrote it.
    pub model: String,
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

    /// The text, unless it is blank, which providers refuse.
    pub(super) fn spoken_text(&self) -> Option<&str> {
        Some(self.text.as_str()).filter(|text| !text.trim().is_empty())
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
