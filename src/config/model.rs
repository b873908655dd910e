use std::collections::BTreeMap;

use anyhow::Result;
use parlor_channel::{BaseUrl, Secret, http::Proxy};
use serde::Deserialize;

use super::{Count, Seconds, source::Source};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelConfig {
    pub api: Api,
    base_url: Option<BaseUrl>,
    pub api_key: Option<Secret>,
    model: Option<String>,
    #[serde(default)]
    pub max_tokens: Count<16_384>,
    reasoning_effort: Option<String>,
    #[serde(default)]
    pub proxy: Proxy,
    #[serde(default)]
    pub attempts: Count<5>,
    #[serde(default)]
    pub idle_seconds: Seconds<180_000>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    Anthropic,
    OpenAi,
}

impl ModelConfig {
    pub fn base_url(&self) -> BaseUrl {
        self.base_url.clone().unwrap_or_else(|| self.makers_url())
    }

    /// Whether this is the service of the API's own maker, and not a compatible one.
    fn is_makers_own(&self) -> bool {
        self.base_url() == self.makers_url()
    }

    pub fn name(&self) -> &str {
        self.model.as_deref().unwrap_or(match self.api {
            Api::Anthropic => "claude-sonnet-5-6",
            // The larger models take tools only over the Responses API.
            Api::OpenAi => "gpt-6.1-terra",
        })
    }

    /// Goes by the name, since these models keep their rules behind a relay.
    pub fn is_openai_reasoner(&self) -> bool {
        let generation = self.name().strip_prefix("gpt-").and_then(|rest| rest.chars().next());
        self.api == Api::OpenAi && generation.is_some_and(|digit| ('5'..='9').contains(&digit))
    }

    /// OpenAI's default model refuses tools over Chat Completions unless this is `none`.
    pub fn reasoning_effort(&self) -> Option<&str> {
        let needs_none = self.is_openai_reasoner();
        self.reasoning_effort.as_deref().or(needs_none.then_some("none"))
    }

    fn makers_url(&self) -> BaseUrl {
        BaseUrl::fixed(match self.api {
            Api::Anthropic => "https://api.anthropic.com",
            Api::OpenAi => "https://api.openai.com/v1",
        })
    }
}

pub fn take_main(
    models: &mut BTreeMap<String, ModelConfig>,
    source: &Source<'_>,
) -> Result<Option<ModelConfig>> {
    match (models.remove("main"), models.keys().next()) {
        (None, Some(other)) => {
            Err(source.error(&["models", other], "one model must be named `main`"))
        }
        (Some(main), _) if main.api_key.is_none() && main.is_makers_own() => {
            Err(source.error(&["models", "main"], "`api_key` is missing"))
        }
        (main, _) => Ok(main),
    }
}
