//! A prompt cache with the providers' rules, on a clock that moves only when a test moves it.
//!
//! A token is four bytes. Entries are written only at marks, and found by looking back from one.

use std::{collections::HashMap, time::Duration};

use sha2::{Digest, Sha256};

use super::{Block, Reading};

const FEWEST_CACHED_TOKENS: u64 = 1024;

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub uncached: u64,
    pub read: u64,
    pub written: u64,
    pub written_long: u64,
}

impl Usage {
    pub fn prompt(&self) -> u64 {
        self.uncached + self.read + self.written + self.written_long
    }

    /// In uncached tokens, at Anthropic's proportions.
    pub fn billed(&self) -> f64 {
        self.uncached as f64
            + 0.1 * self.read as f64
            + 1.25 * self.written as f64
            + 2.0 * self.written_long as f64
    }
}

/// The end of a prefix to cache.
pub struct Mark {
    /// How many blocks lie before it, after the tools and the system prompt.
    pub blocks: usize,
    pub lifetime: Duration,
    pub is_long: bool,
    /// How many blocks back it can find an entry.
    pub reach: usize,
}

#[derive(Default)]
pub struct Cache {
    pub now: Duration,
    /// The last use and the lifetime of each prefix.
    entries: HashMap<[u8; 32], (Duration, Duration)>,
}

impl Cache {
    pub fn serve(&mut self, start: &str, reading: &Reading) -> Usage {
        let tokens = |block: &Block| match block {
            Block::Image { .. } => 1600,
            Block::User(text) | Block::Assistant(text) | Block::Result(text) => text.len() / 4,
            Block::Call { name, arguments } => (name.len() + arguments.to_string().len()) / 4,
        };
        let mut hash = Sha256::new().chain_update(start).chain_update(&reading.system);
        let mut prefixes =
            vec![(hash.clone().finalize().into(), (start.len() + reading.system.len()) as u64 / 4)];
        for block in &reading.blocks {
            hash.update(format!("{block:?}"));
            prefixes.push((
                hash.clone().finalize().into(),
                prefixes[prefixes.len() - 1].1 + tokens(block) as u64,
            ));
        }
        let marks: Vec<_> = reading
            .marks
            .iter()
            .filter(|mark| prefixes[mark.blocks].1 >= FEWEST_CACHED_TOKENS)
            .collect();

        let mut read = 0;
        for mark in &marks {
            for (key, size) in prefixes[..=mark.blocks].iter().rev().take(mark.reach) {
                if let Some((used, _)) = self
                    .entries
                    .get_mut(key)
                    .filter(|(used, lifetime)| self.now < *used + *lifetime)
                {
                    (*used, read) = (self.now, read.max(*size));
                    break;
                }
            }
        }
        let end = |long_only: bool| {
            let counted = marks.iter().filter(|mark| mark.is_long || !long_only);
            counted.map(|mark| prefixes[mark.blocks].1).fold(read, u64::max)
        };
        let (long_end, written_end, total) =
            (end(true), end(false), prefixes[reading.blocks.len()].1);
        self.entries
            .extend(marks.iter().map(|mark| (prefixes[mark.blocks].0, (self.now, mark.lifetime))));
        Usage {
            uncached: total - written_end,
            read,
            written: written_end - long_end,
            written_long: long_end - read,
        }
    }
}
