//! A channel's table holds keys that every channel has, and others that its platform reads.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use parlor_channel::{
    BaseUrl, Channel, ChannelConfig, CommandInfo, Id, Setup,
    http::{self, Proxy},
};
use serde::{Deserialize, Deserializer};

use super::{
    DEFAULT_PROJECT, Project, Seconds, check_name,
    source::{Source, unknown},
};
use crate::{language::Language, level::Level};

/// The fields of [`Policy`].
const SHARED_KEYS: [&str; 13] = [
    "kind",
    "proxy",
    "owners",
    "allow",
    "tools",
    "binding",
    "project",
    "chat_projects",
    "language",
    "live",
    "live_seconds",
    "reset_idle_seconds",
    "reset_daily_hour",
];

pub type Menu = fn(Language) -> &'static [CommandInfo];
type Build = fn(&Source<'_>, &str, Setup) -> Result<Box<dyn Channel>>;

/// A registered adapter.
pub struct Platform {
    pub(super) kinds: &'static [&'static str],
    pub(super) environment: &'static [(&'static str, &'static str)],
    build: Build,
}

impl Platform {
    pub const fn new<C: ChannelConfig>(kinds: &'static [&'static str]) -> Self {
        Self { kinds, environment: C::ENVIRONMENT, build: build::<C> }
    }

    pub(super) fn main_variable(&self) -> &'static str {
        self.environment[0].0
    }
}

fn build<C: ChannelConfig>(
    source: &Source<'_>,
    name: &str,
    setup: Setup,
) -> Result<Box<dyn Channel>> {
    let config: C =
        source.read(&["channels", name], |key| !SHARED_KEYS.contains(&key), &SHARED_KEYS)?;
    config.build(setup).map_err(|bad| source.error(&["channels", name, bad.key], bad.problem))
}

pub struct ConfiguredChannel {
    pub name: String,
    pub adapter: Box<dyn Channel>,
    pub policy: Policy,
    pub language: Language,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Policy {
    kind: Option<String>,
    proxy: Proxy,
    pub owners: IdList,
    pub allow: IdList,
    pub tools: Level,
    pub binding: Binding,
    project: Option<String>,
    pub chat_projects: BTreeMap<String, String>,
    language: Option<Language>,
    pub live: Option<bool>,
    pub live_seconds: Seconds<900_000>,
    reset_idle_seconds: Option<Seconds<0>>,
    reset_daily_hour: Option<u8>,
}

/// When a message starts a fresh conversation by itself.
#[derive(Clone, Copy, Default)]
pub struct Resets {
    pub idle: Option<Duration>,
    pub daily_hour: Option<u8>,
}

impl Policy {
    pub fn resets(&self) -> Resets {
        Resets {
            idle: self.reset_idle_seconds.map(|Seconds(idle)| idle),
            daily_hour: self.reset_daily_hour,
        }
    }

    pub fn project(&self) -> &str {
        self.project.as_deref().unwrap_or(DEFAULT_PROJECT)
    }

    /// Whether this lets anyone but an owner write. An id in `allow` may be a chat's, and so carry
    /// no such right, but only the platform could tell.
    pub fn lets_others_write(&self) -> bool {
        let may_write = |id: &String| {
            if id == "*" { self.tools == Level::All } else { !self.owners.contains(id) }
        };
        self.allow.0.iter().any(may_write)
    }
}

/// Which messages share a session.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Binding {
    #[serde(alias = ":chat")]
    Chat,
    #[default]
    #[serde(alias = ":chat_user")]
    ChatUser,
    #[serde(alias = ":user")]
    User,
}

/// Written as an array, or as one string with commas, which is what a variable can hold.
#[derive(Default)]
pub struct IdList(Vec<String>);

impl IdList {
    /// WeCom ignores the case of its ids, and no platform has two that differ only by it.
    pub fn contains(&self, id: &str) -> bool {
        self.0.iter().any(|listed| listed.eq_ignore_ascii_case(id))
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<'de> Deserialize<'de> for IdList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected a list of ids")]
        enum Written {
            Many(Vec<Id>),
            One(Id),
        }
        let ids = match Written::deserialize(deserializer)? {
            Written::Many(ids) => ids,
            Written::One(id) => vec![id],
        };
        let split = ids.iter().flat_map(|Id(id)| id.split([',', ';', '，', ' ', '\n']));
        Ok(Self(split.map(str::trim).filter(|id| !id.is_empty()).map(str::to_owned).collect()))
    }
}

pub struct Reader<'a> {
    pub source: &'a Source<'a>,
    pub platforms: &'a [Platform],
    pub menu: Menu,
    pub public_url: Option<&'a BaseUrl>,
    pub projects: &'a BTreeMap<String, Arc<Project>>,
}

impl Reader<'_> {
    pub fn read(&self, name: &str) -> Result<ConfiguredChannel> {
        check_name(self.source, "channels", name)?;
        let error = |key, problem: String| self.source.error(&["channels", name, key], problem);
        let policy: Policy = self.source.read(&["channels", name], |_| true, &[])?;

        let chosen =
            policy.chat_projects.values().map(|project| ("chat_projects", project.as_str()));
        for (key, project) in chosen.chain([("project", policy.project())]) {
            if !self.projects.contains_key(project) {
                return Err(error(
                    key,
                    unknown("project", project, self.projects.keys().map(String::as_str)),
                ));
            }
        }
        if policy.owners.contains("*") {
            return Err(error("owners", "owners must be named one by one".into()));
        }

        if policy.reset_daily_hour > Some(23) {
            return Err(error("reset_daily_hour", "expected an hour from 0 to 23".into()));
        }

        let wanted = policy.kind.as_deref().unwrap_or(name);
        let kinds = || {
            self.platforms
                .iter()
                .flat_map(|platform| platform.kinds.iter().map(move |kind| (*kind, platform)))
        };
        let (kind, platform) =
            kinds().find(|(kind, _)| kind.eq_ignore_ascii_case(wanted)).ok_or_else(|| {
                error("kind", unknown("platform", wanted, kinds().map(|(kind, _)| kind)))
            })?;
        let usual =
            if matches!(kind, "feishu" | "wecom") { Language::Chinese } else { Language::English };
        let language = policy.language.unwrap_or(usual);
        let setup = Setup {
            kind,
            http: http::client(&policy.proxy)
                .map_err(|problem| error("proxy", problem.to_string()))?,
            webhook_url: self
                .public_url
                .map(|url| format!("{url}/channels/{name}").parse())
                .transpose()?,
            commands: (self.menu)(language),
        };
        let adapter = (platform.build)(self.source, name, setup).map_err(|error| {
            let variables: Vec<_> =
                platform.environment.iter().map(|(variable, _)| *variable).collect();
            match self.source.file {
                Some(_) => error,
                None => anyhow!("{error} (the variables are {})", variables.join(", ")),
            }
        })?;
        Ok(ConfiguredChannel { name: name.to_owned(), adapter, policy, language })
    }
}
