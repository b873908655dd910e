//! `[hooks]`: the webhook that starts tasks, and the lifecycle hooks.

use std::time::Duration;

use parlor_channel::{
    Secret,
    http::{self, Proxy},
};
use serde::{Deserialize, Serialize};
use url::Url;

use super::Seconds;
use crate::level::Level;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HooksTable {
    pub token: Option<Secret>,
    pub tools: Level,
    before_model_resolve: Vec<Hook>,
    before_prompt_build: Vec<Hook>,
    before_tool_call: Vec<Hook>,
    after_tool_call: Vec<Hook>,
    agent_end: Vec<Hook>,
}

impl Default for HooksTable {
    fn default() -> Self {
        let (
            before_model_resolve,
            before_prompt_build,
            before_tool_call,
            after_tool_call,
            agent_end,
        ) = Default::default();
        Self {
            token: None,
            tools: Level::Read,
            before_model_resolve,
            before_prompt_build,
            before_tool_call,
            after_tool_call,
            agent_end,
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Moment {
    BeforeModelResolve,
    BeforePromptBuild,
    BeforeToolCall,
    AfterToolCall,
    AgentEnd,
}

/// In the order of [`Moment`].
#[derive(Default)]
pub struct Lifecycle([Vec<Hook>; 5]);

impl HooksTable {
    pub(super) fn take_lifecycle(&mut self) -> Lifecycle {
        let Self {
            before_model_resolve,
            before_prompt_build,
            before_tool_call,
            after_tool_call,
            agent_end,
            ..
        } = self;
        Lifecycle(
            [
                before_model_resolve,
                before_prompt_build,
                before_tool_call,
                after_tool_call,
                agent_end,
            ]
            .map(std::mem::take),
        )
    }
}

impl Lifecycle {
    pub fn at(&self, moment: Moment) -> &[Hook] {
        &self.0[moment as usize]
    }

    /// The words of all commands, any of which may be a path.
    pub(super) fn words(&self) -> impl Iterator<Item = &str> {
        let commands = self.0.iter().flatten().filter_map(|hook| match &hook.target {
            Target::Command(command) => Some(command),
            Target::Url(_) => None,
        });
        commands
            .flat_map(|command| {
                command.split(|c: char| c.is_whitespace() || "\"'`;|&<>()=:".contains(c))
            })
            .filter(|word| !word.is_empty())
    }
}

#[derive(Deserialize)]
#[serde(try_from = "HookTable")]
pub struct Hook {
    pub target: Target,
    pub token: Option<Secret>,
    pub timeout: Duration,
    pub client: reqwest::Client,
}

pub enum Target {
    Command(String),
    Url(Url),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HookTable {
    command: Option<String>,
    url: Option<Url>,
    token: Option<Secret>,
    #[serde(default)]
    timeout_seconds: Seconds<5000>,
}

impl TryFrom<HookTable> for Hook {
    type Error = String;

    fn try_from(
        HookTable { command, url, token, timeout_seconds }: HookTable,
    ) -> Result<Self, String> {
        let target = match (command, url) {
            (Some(command), None) => Target::Command(command),
            (None, Some(url)) if matches!(url.scheme(), "http" | "https") => Target::Url(url),
            _ => return Err("a hook takes either a `command` or an http `url`".into()),
        };
        let client = http::client(&Proxy::default()).map_err(|error| error.to_string())?;
        Ok(Self { target, token, timeout: timeout_seconds.0, client })
    }
}
