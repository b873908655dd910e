//! A model's table, and all that follows from its provider and its name.

use std::{collections::BTreeMap, num::NonZeroU32, time::Duration};

use anyhow::Result;
use parlor_channel::{BaseUrl, Secret, http::Proxy};
use serde::Deserialize;

use super::{
    Count, Seconds,
    provider::{PROVIDERS, Price, PriceConfig, Provider},
    source::{Source, unknown},
};

pub const MAIN_MODEL: &str = "main";
pub const FALLBACK_MODEL: &str = "fallback";

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelTable {
    provider: Option<String>,
    api: Option<Api>,
    base_url: Option<BaseUrl>,
    api_key: Option<Secret>,
    model: Option<String>,
    max_tokens: Option<NonZeroU32>,
    context_tokens: Option<NonZeroU32>,
    #[serde(default)]
    compact_tokens: Count<90_000>,
    cache_seconds: Option<Seconds<0>>,
    images: Option<bool>,
    reasoning_effort: Option<String>,
    price: Option<PriceConfig>,
    #[serde(default)]
    proxy: Proxy,
    #[serde(default)]
    attempts: Count<5>,
    #[serde(default)]
    idle_seconds: Seconds<180_000>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum Api {
    #[serde(rename = "anthropic")]
    Anthropic,
    #[serde(rename = "openai")]
    Chat,
    #[serde(rename = "openai-responses")]
    Responses,
}

pub struct ModelConfig {
    pub api: Api,
    pub base_url: BaseUrl,
    pub api_key: Option<Secret>,
    pub name: String,
    pub max_tokens: u64,
    /// The longest request that leaves room for the reply.
    pub max_input_tokens: u64,
    /// A conversation is compacted when a request would be longer.
    pub compact_tokens: u64,
    pub images: bool,
    pub reasoning_effort: Option<String>,
    /// OpenAI's reasoning models refuse `max_tokens`, and many others its newer name.
    pub wants_max_completion_tokens: bool,
    pub filler: Filler,
    pub cache: Cache,
    pub price: Option<Price>,
    pub proxy: Proxy,
    pub attempts: usize,
    pub idle_timeout: Duration,
}

/// What a provider demands of a reply in the history that has no reasoning of its own.
#[derive(Clone, Copy, PartialEq)]
pub enum Filler {
    Nothing,
    ReasoningAlways,
    ReasoningWithCalls,
    CallSignature,
}

#[derive(Clone, Copy)]
pub struct Cache {
    pub style: CacheStyle,
    /// How long an entry lasts from its last use.
    pub short: Duration,
    /// The dearer lifetime, where there is one to choose.
    pub long: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum CacheStyle {
    /// The provider needs to be told nothing.
    Automatic,
    /// `cache_control` at the end of each prefix to keep.
    Markers,
    /// `prompt_cache_key`.
    Keyed,
    /// That, and `prompt_cache_breakpoint` after the shared prompt.
    Breakpoints,
    /// `prompt_cache_options`, for the lifetime alone.
    Lifetime,
}

pub fn resolve_all(
    tables: BTreeMap<String, ModelTable>,
    source: &Source<'_>,
) -> Result<BTreeMap<String, ModelConfig>> {
    if let Some(other) = tables.keys().next().filter(|_| !tables.contains_key(MAIN_MODEL)) {
        return Err(source.error(&["models", other], "one model must be named `main`"));
    }
    let resolve = |(name, table): (String, ModelTable)| match table.resolve() {
        Ok(config) => Ok((name, config)),
        Err((Some(key), problem)) => Err(source.error(&["models", &name, key], problem)),
        Err((None, problem)) => Err(source.error(&["models", &name], problem)),
    };
    tables.into_iter().map(resolve).collect()
}

type Mistake = (Option<&'static str>, String);

fn missing(keys: &str) -> Mistake {
    (None, format!("{keys} is missing"))
}

impl ModelTable {
    fn resolve(self) -> Result<ModelConfig, Mistake> {
        let provider = self.provider()?;
        let api = self
            .api
            .or(provider.map(|provider| provider.api))
            .ok_or(missing("`provider` or `api`"))?;
        // With only an address, it is most likely a relay for the API's own maker.
        let defaults = provider.unwrap_or(&PROVIDERS[usize::from(api != Api::Anthropic)]);
        if api != defaults.api && defaults.name != "openai" && self.base_url.is_none() {
            return Err(missing("for another API than the provider's usual one, `base_url`"));
        }
        let base_url = self.base_url.unwrap_or(BaseUrl::fixed(defaults.base_url));
        if self.api_key.is_none() && !defaults.is_local() && base_url.as_str() == defaults.base_url
        {
            return Err(missing("`api_key`"));
        }
        // OpenAI's larger models take tools only over Responses.
        let default_name = if (defaults.name, api) == ("openai", Api::Chat) {
            Some("gpt-6.1-terra")
        } else {
            defaults.model
        };
        let name = self.model.or(default_name.map(str::to_owned)).ok_or(missing("`model`"))?;

        // A model keeps its vendor's rules behind a relay.
        let own_name = name.rsplit('/').next().unwrap_or_default();
        let family = own_name.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
        let vendor = provider
            .map(Provider::vendor)
            .filter(|vendor| *vendor != "openrouter")
            .unwrap_or(family);
        let gpt_version = name
            .strip_prefix("gpt-")
            .and_then(|rest| rest.split(['-', 'o']).next()?.parse::<f32>().ok());
        let is_reasoner = gpt_version >= Some(5.0);
        let needs_no_effort = api == Api::Chat && gpt_version >= Some(5.6);

        let is_local = provider.is_some_and(Provider::is_local);
        let context = self
            .context_tokens
            .map_or(if is_local { 32_768 } else { 200_000 }, |tokens| tokens.get().into());
        let max_tokens =
            self.max_tokens.map_or(u64::min(16_384, context / 4), |tokens| tokens.get().into());
        if max_tokens >= context {
            return Err((
                Some("max_tokens"),
                format!("must be less than context_tokens, which is {context}"),
            ));
        }
        let cache = cache_of(api, vendor, &name, gpt_version);
        Ok(ModelConfig {
            api,
            base_url,
            api_key: self.api_key,
            max_tokens,
            max_input_tokens: context - max_tokens,
            compact_tokens: u64::min(
                self.compact_tokens.get() as u64,
                (context - max_tokens) * 4 / 5,
            ),
            images: self.images.unwrap_or(name != "deepseek-v4-pro"),
            reasoning_effort: self.reasoning_effort.or(needs_no_effort.then(|| "none".into())),
            wants_max_completion_tokens: is_reasoner || vendor == "openai",
            filler: match vendor {
                "deepseek" => Filler::ReasoningAlways,
                "kimi" => Filler::ReasoningWithCalls,
                "gemini" => Filler::CallSignature,
                _ => Filler::Nothing,
            },
            cache: Cache {
                short: self.cache_seconds.map_or(cache.short, |Seconds(short)| short),
                ..cache
            },
            price: self
                .price
                .map(Price::from)
                .or(is_local.then_some(Price::FREE))
                .or(Price::listed(&name)),
            name,
            proxy: self.proxy,
            attempts: self.attempts.get(),
            idle_timeout: self.idle_seconds.0,
        })
    }

    /// The one that is named, or else the one whose address this is.
    fn provider(&self) -> Result<Option<&'static Provider>, Mistake> {
        let Some(name) = &self.provider else {
            let address = self.base_url.as_ref().map(|url| url.as_str().trim_end_matches("/v1"));
            let hosted = || PROVIDERS.iter().filter(|provider| !provider.is_local());
            return Ok(hosted()
                .find(|provider| address == Some(provider.base_url.trim_end_matches("/v1"))));
        };
        let named = PROVIDERS.iter().find(|provider| provider.name.eq_ignore_ascii_case(name));
        let names = PROVIDERS.iter().map(|provider| provider.name);
        named.map(Some).ok_or_else(|| (Some("provider"), unknown("provider", name, names)))
    }
}

fn cache_of(api: Api, vendor: &str, model: &str, gpt_version: Option<f32>) -> Cache {
    let (style, short, long) = match (api, vendor) {
        (Api::Anthropic, _) => (CacheStyle::Markers, 5, model.starts_with("claude").then_some(60)),
        (Api::Responses, _) if gpt_version >= Some(5.6) => (CacheStyle::Breakpoints, 30, Some(720)),
        (Api::Chat, _) if gpt_version >= Some(5.6) => (CacheStyle::Breakpoints, 30, None),
        (_, "openai") => (CacheStyle::Keyed, 5, None),
        (Api::Chat, "qwen" | "claude") => (CacheStyle::Markers, 5, None),
        (Api::Chat, "kimi") if !model.contains('/') => (CacheStyle::Lifetime, 5, Some(60)),
        // Kept for hours or days, with no promise.
        (_, "deepseek") => (CacheStyle::Automatic, 120, None),
        _ => (CacheStyle::Automatic, 5, None),
    };
    Cache { style, short: MINUTE * short, long: long.map(|long| MINUTE * long) }
}
