//! What OpenAI's two formats have in common.

use reqwest::RequestBuilder;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Caching, Lifetime, Model};
use crate::config::{Api, CacheStyle};

pub fn post(model: &Model, path: &str, body: &impl Serialize) -> RequestBuilder {
    let request = model.http.post(format!("{}/{path}", model.config.base_url)).json(body);
    match &model.config.api_key {
        Some(key) => request.bearer_auth(key.expose()),
        None => request,
    }
}

/// Top-level fields, each sent only to providers that know it.
#[derive(Serialize)]
pub struct CacheFields<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt_cache_key: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt_cache_options: Option<Value>,
}

impl<'a> CacheFields<'a> {
    pub fn new(model: &Model, caching: &Caching<'a>) -> Self {
        let cache = model.config.cache;
        let long = caching.lifetime == Lifetime::Long && cache.long.is_some();
        let ttl = if model.config.api == Api::Responses { "12h" } else { "1h" };
        Self {
            prompt_cache_key: matches!(cache.style, CacheStyle::Keyed | CacheStyle::Breakpoints)
                .then_some(caching.key),
            prompt_cache_options: long.then(|| json!({"ttl": ttl})),
        }
    }
}

/// Lets all sessions share the prompt. The provider puts its own at the end of the request.
pub fn breakpoint(model: &Model) -> Option<Value> {
    (model.config.cache.style == CacheStyle::Breakpoints).then(|| json!({"mode": "explicit"}))
}
