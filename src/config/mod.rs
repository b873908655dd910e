//! The operator's settings, from a file or from the environment. `config.example.toml` documents
//! every key.

mod budget;
mod channel;
mod environment;
mod hooks;
mod mcp;
mod model;
mod project;
mod provider;
mod skills;
mod source;
mod web;

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    num::NonZeroU32,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use parlor_channel::{Backoff, BaseUrl, Secret, http::Proxy};
use serde::{
    Deserialize, Deserializer,
    de::{Error, IgnoredAny},
};
use url::Url;

use self::{budget::Amount, model::ModelTable, project::ProjectConfig, source::Source};
pub use self::{
    budget::Budget,
    channel::{Binding, ConfiguredChannel, Platform, Policy, Resets},
    hooks::{Hook, HooksTable, Lifecycle, Moment, Target},
    mcp::{McpServer, McpServers},
    model::{Api, CacheStyle, FALLBACK_MODEL, Filler, MAIN_MODEL, ModelConfig},
    project::Project,
    provider::Price,
    skills::{Learning, SkillsConfig},
    web::{BrowserConfig, Exemption, SearchEngine, SearchProvider, WebConfig},
};

pub const DEFAULT_PROJECT: &str = "default";

pub struct Config {
    /// Absolute, like every path here.
    pub file: Option<PathBuf>,
    pub data_dir: PathBuf,
    pub files_dir: PathBuf,
    pub landlock_level: Option<u8>,
    pub listen: SocketAddr,
    pub control_token: Option<Secret>,
    /// Empty, or with one named [`MAIN_MODEL`].
    pub models: BTreeMap<String, ModelConfig>,
    pub transcription: Option<Transcription>,
    pub budget: Budget,
    pub projects: BTreeMap<String, Arc<Project>>,
    pub channels: Vec<ConfiguredChannel>,
    pub web: WebConfig,
    pub browser: BrowserConfig,
    pub hooks: HooksTable,
    pub lifecycle: Lifecycle,
    /// What relative paths start from.
    pub base: PathBuf,
    pub skills: SkillsConfig,
    pub limits: Limits,
    pub backoff: Backoff,
    /// What is missing or has no effect. The server starts all the same.
    pub remarks: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Document {
    data_dir: Option<PathBuf>,
    files_dir: Option<PathBuf>,
    skills_dirs: Option<Vec<PathBuf>>,
    skills_index: Option<String>,
    skills_licences: Vec<skills::Licence>,
    landlock_level: Option<u8>,
    server: Server,
    models: BTreeMap<String, ModelTable>,
    transcription: Option<Transcription>,
    budget: Budget,
    projects: BTreeMap<String, ProjectConfig>,
    /// Each is read apart, by its own platform.
    channels: BTreeMap<String, BTreeMap<String, IgnoredAny>>,
    web: WebConfig,
    browser: BrowserConfig,
    hooks: HooksTable,
    limits: Limits,
    retry: Retry,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Server {
    listen: Option<SocketAddr>,
    token: Option<Secret>,
    public_url: Option<BaseUrl>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Transcription {
    pub base_url: BaseUrl,
    pub api_key: Option<Secret>,
    pub model: String,
    #[serde(default)]
    pub proxy: Proxy,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub turns: Count<256>,
    pub commands: Count<16>,
    /// By default, a share of the host's memory.
    pub command_megabytes: Option<NonZeroU32>,
    pub command_processes: Count<256>,
    pub queue: Count<32>,
    pub webhook_tasks: Count<256>,
    pub steps: Count<100>,
    pub turn_seconds: Seconds<1_800_000>,
    /// For browsers and MCP servers.
    pub helper_idle_seconds: Seconds<300_000>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Retry {
    first_seconds: Seconds<1000>,
    max_seconds: Seconds<60_000>,
}

/// A number above zero.
#[derive(Clone, Copy, Default, Deserialize)]
pub struct Count<const DEFAULT: usize>(Option<NonZeroU32>);

impl<const DEFAULT: usize> Count<DEFAULT> {
    pub fn get(self) -> usize {
        self.0.map_or(DEFAULT, |count| count.get() as usize)
    }
}

/// A span of time, written in seconds.
#[derive(Clone, Copy)]
pub struct Seconds<const DEFAULT_MILLISECONDS: u64>(pub Duration);

impl<const DEFAULT_MILLISECONDS: u64> Default for Seconds<DEFAULT_MILLISECONDS> {
    fn default() -> Self {
        Self(Duration::from_millis(DEFAULT_MILLISECONDS))
    }
}

impl<'de, const DEFAULT_MILLISECONDS: u64> Deserialize<'de> for Seconds<DEFAULT_MILLISECONDS> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match f64::deserialize(deserializer)? {
            seconds @ 0.001..=604_800.0 => Ok(Self(Duration::from_secs_f64(seconds))),
            _ => Err(D::Error::custom("expected seconds, from 0.001 to 604800 (a week)")),
        }
    }
}

impl Config {
    /// Reads `file`, or else `./config.toml`, or else the environment. Changes nothing on disk.
    pub fn load(file: Option<&Path>, platforms: &[Platform], menu: channel::Menu) -> Result<Self> {
        let file = file.or(Some(Path::new("config.toml")).filter(|path| path.exists()));
        let text = match file {
            Some(path) => source::read(path)?,
            None => environment::document(platforms),
        };
        let source = Source::parse(file, &text)?;
        let mut document: Document = source.read(&[], |_| true, &[])?;

        let file = file.map(std::path::absolute).transpose()?;
        let base = file.as_deref().and_then(Path::parent);
        let base = base.map_or_else(std::env::current_dir, |dir| Ok(dir.to_owned()))?;
        let data_dir =
            project::resolve(&base, &document.data_dir.unwrap_or_else(environment::data_dir));
        let files_dir =
            project::resolve(&base, &document.files_dir.unwrap_or(data_dir.join("files")));
        let file = file.map(|file| project::resolve(&base, &file));

        document.projects.entry(DEFAULT_PROJECT.into()).or_default();
        let skills_dirs = document.skills_dirs.unwrap_or(vec![data_dir.join("skills")]);
        let locate = |index: String| {
            let file = || Url::from_file_path(project::resolve(&base, index.as_ref())).ok();
            Url::parse(&index).ok().or_else(file)
        };
        let skills = SkillsConfig {
            installed_dir: data_dir.join("installed/skills"),
            dirs: skills_dirs.iter().map(|dir| project::resolve(&base, dir)).collect(),
            index: document.skills_index.and_then(locate),
            licences: document.skills_licences.into_iter().map(|licence| licence.0).collect(),
        };
        let skills_dirs = [std::slice::from_ref(&skills.installed_dir), &skills.dirs].concat();
        let places = project::Places {
            skills_dirs: &skills_dirs,
            base: &base,
            file: file.as_deref(),
            data_dir: &data_dir,
            files_dir: &files_dir,
        };
        let projects = project::resolve_all(document.projects, &places, &source)?;

        let lifecycle = document.hooks.take_lifecycle();
        let is_writable = |word: &&str| {
            projects.values().any(|project| {
                project::resolve(&base, word.as_ref()).starts_with(&project.workspace)
            })
        };
        if let Some(word) = lifecycle.words().find(is_writable) {
            return Err(source.error(&["hooks"], format!("{word} is in a workspace, where the agent could change what runs outside the sandbox")));
        }

        let public_url = document.server.public_url.as_ref();
        let reader =
            channel::Reader { source: &source, platforms, menu, public_url, projects: &projects };
        let channels: Vec<_> =
            document.channels.keys().map(|name| reader.read(name)).collect::<Result<_>>()?;

        let models = model::resolve_all(document.models, &source)?;
        let unpriced = models.iter().filter(|(_, model)| model.price.is_none()).map(|(table, model)| {
            format!("The price of {} is not known, so only the budgets in tokens are sure to hold. Set models.{table}.price.", model.name)
        });
        let mut remarks: Vec<_> = unpriced.collect();
        remarks.extend(environment::missing(
            file.is_some(),
            !models.is_empty(),
            !channels.is_empty(),
            platforms,
        ));

        let Retry { first_seconds: Seconds(first), max_seconds: Seconds(cap) } = document.retry;
        let Document {
            landlock_level,
            transcription,
            budget,
            server,
            web,
            browser,
            hooks,
            limits,
            ..
        } = document;
        let listen = server.listen.map_or_else(environment::listen, Ok)?;
        let backoff = Backoff { first, cap };
        Ok(Self {
            file,
            data_dir,
            files_dir,
            landlock_level,
            listen,
            control_token: server.token,
            models,
            transcription,
            budget,
            projects,
            channels,
            web,
            browser,
            hooks,
            limits,
            backoff,
            remarks,
            lifecycle,
            base,
            skills,
        })
    }

    /// What no command may read, even where it lies under a system directory.
    pub fn private_paths(&self) -> Vec<PathBuf> {
        let beside_config = self.file.as_ref().map(|file| file.with_file_name(".env"));
        let in_current_dir = std::env::current_dir().ok().map(|dir| dir.join(".env"));
        let workspaces = self
            .projects
            .values()
            .flat_map(|project| project.mcp_file.iter().chain([&project.workspace]).cloned());
        let ours =
            [self.data_dir.clone(), self.files_dir.clone()].into_iter().chain(self.file.clone());
        ours.chain(beside_config).chain(in_current_dir).chain(workspaces).collect()
    }
}

/// Names become parts of URLs, paths and keys.
fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || matches!(c, '-' | '_'))
}

fn check_name(source: &Source<'_>, table: &str, name: &str) -> Result<()> {
    if !is_name(name) {
        return Err(source.error(&[table, name], "a name takes only letters, digits, - and _"));
    }
    Ok(())
}
