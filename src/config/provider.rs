//! What is known about providers and their models.

use serde::Deserialize;

use super::{
    Amount,
    model::Api::{self, Anthropic, Chat, Responses},
};

pub struct Provider {
    pub name: &'static str,
    pub api: Api,
    pub base_url: &'static str,
    /// `None` where there is no sensible default.
    pub model: Option<&'static str>,
}

const fn provider(
    name: &'static str,
    api: Api,
    base_url: &'static str,
    model: &'static str,
) -> Provider {
    Provider { name, api, base_url, model: if model.is_empty() { None } else { Some(model) } }
}

/// A name's first word is the vendor, and the rest its region.
#[rustfmt::skip]
pub const PROVIDERS: &[Provider] = &[
    provider("anthropic", Anthropic, "https://api.anthropic.com", "claude-sonnet-5-6"),
    provider("openai", Responses, "https://api.openai.com/v1", "gpt-6.2-sol"),
    provider("deepseek", Chat, "https://api.deepseek.com", "deepseek-flash"),
    provider("openrouter", Chat, "https://openrouter.ai/api/v1", ""),
    provider("kimi", Chat, "https://api.moonshot.ai/v1", "kimi-k2.6"),
    provider("kimi-cn", Chat, "https://api.moonshot.cn/v1", "kimi-k2.6"),
    provider("qwen", Chat, "https://dashscope.aliyuncs.com/compatible-mode/v1", "qwen3.8-flash"),
    provider("qwen-intl", Chat, "https://dashscope-intl.aliyuncs.com/compatible-mode/v1", "qwen3.8-flash"),
    provider("glm", Chat, "https://api.z.ai/api/paas/v4", "glm-5.4"),
    provider("glm-cn", Chat, "https://open.bigmodel.cn/api/paas/v4", "glm-5.4"),
    provider("minimax", Anthropic, "https://api.minimax.io/anthropic", "MiniMax-M3"),
    provider("minimax-cn", Anthropic, "https://api.minimaxi.com/anthropic", "MiniMax-M3"),
    provider("gemini", Chat, "https://generativelanguage.googleapis.com/v1beta/openai", "gemini-3.8-flash"),
    provider("ollama", Chat, "http://127.0.0.1:11434/v1", ""),
    provider("llamacpp", Chat, "http://127.0.0.1:8080/v1", "local"),
];

impl Provider {
    pub fn vendor(&self) -> &'static str {
        self.name.split('-').next().unwrap_or_default()
    }

    pub fn is_local(&self) -> bool {
        self.base_url.starts_with("http://")
    }
}

/// US dollars for a million tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Price {
    pub input: f64,
    pub cache_write: f64,
    pub cache_write_long: f64,
    pub cache_read: f64,
    pub output: f64,
    /// With a prompt of more tokens than the first number, all prices are times the second.
    pub surcharge: Option<(u64, f64)>,
}

const fn price([input, cache_write, cache_write_long, cache_read, output]: [f64; 5]) -> Price {
    Price { input, cache_write, cache_write_long, cache_read, output, surcharge: None }
}

/// List prices of January 2027, by the start of the model's name.
#[rustfmt::skip]
const PRICES: &[(&str, Price)] = &[
    ("claude-fable-5-2", price([8.0, 10.0, 16.0, 0.20, 40.0])),
    ("claude-opus-5-5", price([4.0, 5.0, 8.0, 0.20, 20.0])),
    ("claude-sonnet-5-5", price([2.0, 2.5, 4.0, 0.10, 10.0])),
    // These two are assumed to cost what their forerunners do.
    ("claude-opus-5-6", price([4.0, 5.0, 8.0, 0.20, 20.0])),
    ("claude-sonnet-5-6", price([2.0, 2.5, 4.0, 0.10, 10.0])),
    ("claude-haiku-5-5", Price { surcharge: Some((100_000, 5.0)), ..price([0.10, 0.125, 0.20, 0.01, 0.50]) }),
    ("claude-sonnet-4-6", price([3.0, 3.75, 6.0, 0.30, 15.0])),
    ("claude-haiku-4-5", price([1.0, 1.25, 2.0, 0.10, 5.0])),
    ("gpt-6.2-sol", price([2.0, 2.5, 5.0, 0.10, 10.0])),
    ("gpt-6.1-terra", price([1.0, 1.25, 2.5, 0.05, 5.0])),
    ("deepseek-flash", price([0.30, 0.30, 0.30, 0.006, 1.20])),
];

impl Price {
    /// The proportions that most providers keep to, for choices where only those matter.
    pub const TYPICAL: Self = price([1.0, 1.25, 2.0, 0.1, 5.0]);
    pub const FREE: Self = price([0.0; 5]);

    pub fn listed(model: &str) -> Option<Self> {
        PRICES.iter().find(|(name, _)| model.starts_with(name)).map(|(_, price)| *price)
    }
}

/// A price in the config. What it leaves out follows from the input's, in the typical proportions.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PriceConfig {
    input: Amount,
    output: Amount,
    cache_read: Option<Amount>,
    cache_write: Option<Amount>,
    cache_write_long: Option<Amount>,
}

impl From<PriceConfig> for Price {
    fn from(config: PriceConfig) -> Self {
        let or_typical = |given: Option<Amount>, typical| {
            given.map_or(config.input.0 * typical, |given| given.0)
        };
        price([
            config.input.0,
            or_typical(config.cache_write, Self::TYPICAL.cache_write),
            or_typical(config.cache_write_long, Self::TYPICAL.cache_write_long),
            or_typical(config.cache_read, Self::TYPICAL.cache_read),
            config.output.0,
        ])
    }
}
