//! How a table of the config becomes a [`Channel`].

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error},
};
use url::Url;

use crate::Channel;

/// A channel's table, without the keys that every channel has.
pub trait ChannelConfig: DeserializeOwned {
    /// For running with no config file: variables and the keys that they fill. The channel exists
    /// when any of them is set.
    const ENVIRONMENT: &[(&str, &str)];

    /// Does no I/O.
    fn build(self, setup: Setup) -> Result<Box<dyn Channel>, BadConfig>;
}

pub struct Setup {
    /// The `kind` that chose the adapter, for one that is registered under several.
    pub kind: &'static str,
    /// Goes through the channel's proxy.
    pub http: reqwest::Client,
    /// Where the platform can reach this channel's webhook, if the operator has said.
    pub webhook_url: Option<Url>,
    /// For the platform's command menu.
    pub commands: &'static [CommandInfo],
}

#[derive(Clone, Copy, Debug)]
pub struct CommandInfo {
    pub name: &'static str,
    /// One lower-case word for what may follow the name.
    pub argument: Option<&'static str>,
    pub description: &'static str,
}

#[derive(Debug, PartialEq)]
pub struct BadConfig {
    pub key: &'static str,
    pub problem: String,
}

impl BadConfig {
    pub fn new(key: &'static str, problem: impl Into<String>) -> Self {
        Self { key, problem: problem.into() }
    }

    /// For a key that only some modes need.
    pub fn unless_set<T>(value: Option<T>, key: &'static str, mode: &str) -> Result<T, Self> {
        value.ok_or_else(|| Self::new(key, format!("is required with mode = \"{mode}\"")))
    }
}

/// An id in the config, written as a string or a number.
#[derive(Clone, Debug, PartialEq)]
pub struct Id(pub String);

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected an id, as a string or a whole number")]
        enum Written {
            Text(String),
            Number(i64),
        }
        Ok(Self(match Written::deserialize(deserializer)? {
            Written::Text(text) => text.trim().to_owned(),
            Written::Number(number) => number.to_string(),
        }))
    }
}

/// An HTTP address that paths are appended to. It displays without a trailing slash.
#[derive(Clone, Debug, PartialEq)]
pub struct BaseUrl(String);

impl BaseUrl {
    pub fn fixed(url: &'static str) -> Self {
        Self(url.to_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for BaseUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl<'de> Deserialize<'de> for BaseUrl {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Url::parse(&String::deserialize(deserializer)?) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => {
                Ok(Self(url.as_str().trim_end_matches('/').to_owned()))
            }
            _ => Err(D::Error::custom("expected an address that starts with http:// or https://")),
        }
    }
}
