//! What a call used, and what that costs.

use std::ops::{Add, AddAssign};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::config::Price;

/// Roughly what providers charge for an image of the size that we send.
pub const IMAGE_TOKENS: u64 = 1600;

/// Four ASCII bytes to a token, and three of any other: about one Chinese character.
pub fn estimate_tokens(text: &str) -> u64 {
    let wide = text.bytes().filter(|byte| !byte.is_ascii()).count();
    (3 * text.len() + wide).div_ceil(12) as u64
}

/// Tokens by kind. The four kinds of input do not overlap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub input: u64,
    /// `None` where the provider does not say, which is not the same as none.
    pub cache_read: Option<u64>,
    pub cache_write: u64,
    pub cache_write_long: u64,
    pub output: u64,
    /// The provider did not report these, so they are our own guess.
    pub estimated: bool,
    /// What the provider says that it charged.
    #[serde(skip)]
    pub charged: Option<f64>,
}

/// What budgets count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    /// A cache read counts a tenth.
    pub tokens: f64,
    pub dollars: f64,
}

impl Usage {
    pub fn guessed(input: u64) -> Self {
        Self { input, estimated: true, ..Self::default() }
    }

    pub fn prompt(&self) -> u64 {
        self.input + self.cache_read.unwrap_or(0) + self.cache_write + self.cache_write_long
    }

    pub fn dollars(&self, price: Option<&Price>) -> Option<f64> {
        let listed = price.map(|price| {
            let kinds = [
                (self.input, price.input),
                (self.cache_read.unwrap_or(0), price.cache_read),
                (self.cache_write, price.cache_write),
                (self.cache_write_long, price.cache_write_long),
                (self.output, price.output),
            ];
            let factor = price
                .surcharge
                .filter(|(above, _)| self.prompt() > *above)
                .map_or(1.0, |(_, factor)| factor);
            kinds.iter().map(|(tokens, price)| *tokens as f64 * price).sum::<f64>() * factor / 1e6
        });
        self.charged.or(listed)
    }

    pub fn cost(&self, dollars: Option<f64>) -> Cost {
        let read = self.cache_read.unwrap_or(0) as f64;
        Cost {
            tokens: (self.prompt() + self.output) as f64 - 0.9 * read,
            dollars: dollars.unwrap_or(0.0),
        }
    }

    /// Keeps a guess of the output, for a stream that ends before its counts come.
    pub(super) fn add_streamed<'a>(
        &mut self,
        pieces: impl IntoIterator<Item = &'a Option<String>>,
    ) {
        let tokens: u64 = pieces.into_iter().flatten().map(|piece| estimate_tokens(piece)).sum();
        self.output += tokens;
        self.estimated |= tokens > 0;
    }

    /// Takes in Anthropic's counts. Each is a running total, and any may be absent.
    pub(super) fn update_from_anthropic(&mut self, usage: &Value) {
        if let Some(input) = count(&usage["input_tokens"]) {
            (self.input, self.estimated) = (input, false);
        }
        self.cache_read = count(&usage["cache_read_input_tokens"]).or(self.cache_read);
        self.output = count(&usage["output_tokens"]).unwrap_or(self.output);
        if let Some(written) = count(&usage["cache_creation_input_tokens"]) {
            let long = count(&usage["cache_creation"]["ephemeral_1h_input_tokens"]);
            self.cache_write_long = long.unwrap_or(self.cache_write_long).min(written);
            self.cache_write = written - self.cache_write_long;
        }
    }

    /// Reads the counts of either OpenAI format, in which the prompt includes the cached tokens.
    pub(super) fn from_openai(usage: &Value) -> Option<Self> {
        let first = |paths: &[&str]| paths.iter().find_map(|path| count(usage.pointer(path)?));
        let prompt = first(&["/prompt_tokens", "/input_tokens"])?;
        let cache_read = first(&[
            "/prompt_tokens_details/cached_tokens",
            "/input_tokens_details/cached_tokens",
            "/prompt_cache_hit_tokens",
            "/cached_tokens",
        ]);
        let written = first(&[
            "/prompt_tokens_details/cache_write_tokens",
            "/input_tokens_details/cache_write_tokens",
            "/prompt_tokens_details/cache_creation_input_tokens",
        ])
        .unwrap_or(0);
        let long = first(&["/input_tokens_details/cache_write_tokens_details/ttl_12h_tokens"]);
        let cache_write_long = long.unwrap_or(0).min(written);
        Some(Self {
            input: prompt.saturating_sub(cache_read.unwrap_or(0) + written),
            cache_read,
            cache_write: written - cache_write_long,
            cache_write_long,
            output: first(&["/completion_tokens", "/output_tokens"]).unwrap_or(0),
            estimated: false,
            charged: usage["cost"].as_f64().filter(|dollars| *dollars >= 0.0),
        })
    }
}

/// Bounded, so that no provider's figure can overflow a sum.
fn count(value: &Value) -> Option<u64> {
    value.as_u64().map(|count| count.min(u32::MAX.into()))
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { tokens: self.tokens + other.tokens, dollars: self.dollars + other.dollars }
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn kinds(usage: Usage) -> (u64, Option<u64>, u64, u64, u64) {
        (usage.input, usage.cache_read, usage.cache_write, usage.cache_write_long, usage.output)
    }

    #[test]
    fn each_vendors_counts_are_read() {
        let long = json!({"cached_tokens": 60, "cache_write_tokens": 30, "cache_write_tokens_details": {"ttl_12h_tokens": 20}});
        for (reported, expected) in [
            (
                json!({"prompt_tokens": 100, "completion_tokens": 5, "prompt_tokens_details": null}),
                (100, None, 0, 0, 5),
            ),
            (json!({"prompt_tokens": 100, "prompt_cache_hit_tokens": 64}), (36, Some(64), 0, 0, 0)),
            (json!({"prompt_tokens": 100, "cached_tokens": 0}), (100, Some(0), 0, 0, 0)),
            (
                json!({"input_tokens": 100, "output_tokens": 5, "input_tokens_details": long}),
                (10, Some(60), 10, 20, 5),
            ),
        ] {
            assert_eq!(kinds(Usage::from_openai(&reported).unwrap()), expected);
        }
        let mut usage = Usage::guessed(999);
        let by_lifetime = json!({"ephemeral_1h_input_tokens": 20});
        usage.update_from_anthropic(&json!({"input_tokens": 1, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30, "cache_creation": by_lifetime, "output_tokens": 1}));
        usage.update_from_anthropic(
            &json!({"cache_creation_input_tokens": 30, "input_tokens": null, "output_tokens": 5}),
        );
        assert_eq!((kinds(usage), usage.estimated), ((1, Some(60), 10, 20, 5), false));
    }

    #[test]
    fn a_long_prompt_pays_its_surcharge_and_the_providers_own_figure_wins() {
        let price = Price::listed("claude-haiku-5-5-20261001");
        let cents = |usage: Usage| (usage.dollars(price.as_ref()).unwrap() * 100.0).round();
        assert_eq!([100_000, 200_000].map(Usage::guessed).map(cents), [1.0, 10.0]);
        assert_eq!(
            cents(Usage::from_openai(&json!({"prompt_tokens": 1, "cost": 0.07})).unwrap()),
            7.0
        );
    }
}
