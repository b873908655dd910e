use serde_json::Value;

use super::Usage;

/// A request, in any format.
#[derive(Clone, Debug)]
pub struct Request {
    pub body: Value,
    pub system: String,
    pub blocks: Vec<Block>,
    pub usage: Usage,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Block {
    User(String),
    Assistant(String),
    Call { name: String, arguments: Value },
    Result(String),
    Image { media_type: String, bytes: Vec<u8> },
}

impl Block {
    /// Where a format joins several texts into one message, this takes them apart again.
    pub(super) fn from_user(text: &str) -> impl Iterator<Item = Self> {
        let starts = text.match_indices("\n\n[").map(|(at, _)| at + 2);
        let starts: Vec<_> = [0].into_iter().chain(starts).chain([text.len() + 2]).collect();
        (1..starts.len())
            .map(move |end| Self::User(text[starts[end - 1]..starts[end] - 2].to_owned()))
    }
}

impl Request {
    /// What the person said last, without the `[12:00 …]` before it.
    pub fn words(&self) -> &str {
        let words = self.blocks.iter().rev().find_map(|block| match block {
            Block::User(text) if text.get(3..4) == Some(":") => text.split_once("] "),
            _ => None,
        });
        words.map_or("", |(_, words)| words)
    }

    pub fn asks_for_summary(&self) -> bool {
        matches!(self.blocks.last(), Some(Block::User(text)) if text.contains("Write only the summary"))
    }

    pub fn images(&self) -> Vec<&Block> {
        self.blocks.iter().filter(|block| matches!(block, Block::Image { .. })).collect()
    }

    /// The results since the person last spoke.
    pub fn results(&self) -> Vec<&str> {
        let turn =
            self.blocks.rsplit(|block| matches!(block, Block::User(_))).next().unwrap_or_default();
        turn.iter()
            .filter_map(
                |block| if let Block::Result(text) = block { Some(text.as_str()) } else { None },
            )
            .collect()
    }

    pub fn mentions(&self, text: &str) -> usize {
        self.body.to_string().matches(text).count()
    }
}
