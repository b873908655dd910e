//! The usual `mcpServers` JSON. Keys that other programs add to it are passed over.

use std::{collections::BTreeMap, path::PathBuf};

use parlor_channel::Secret;
use serde::Deserialize;

use super::{is_name, project::is_secret, source::expand};

pub type McpServers = BTreeMap<String, McpServer>;

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct McpServer {
    pub description: Option<String>,
    pub command: Option<String>,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub cwd: Option<PathBuf>,
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
    #[serde(rename = "requestTimeoutMs")]
    pub timeout_ms: Option<u32>,
    disabled: bool,
    enabled: Option<bool>,
    /// And not from the operator.
    #[serde(skip)]
    pub is_from_workspace: bool,
}

#[derive(Deserialize)]
struct Document {
    #[serde(rename = "mcpServers", alias = "servers")]
    servers: McpServers,
}

impl McpServer {
    /// A workspace's file sees only the project's variables, which commands have anyway.
    pub fn read_all(
        json: &str,
        project_env: Option<&[(String, String)]>,
    ) -> Result<McpServers, String> {
        let Document { mut servers } = serde_json::from_str(json.trim_start_matches('\u{feff}'))
            .map_err(|error| error.to_string())?;
        servers.retain(|_, server| !server.disabled && server.enabled != Some(false));
        let variable = |name: &str| match project_env {
            Some(env) => {
                env.iter().find(|(known, _)| known == name).map(|(_, value)| value.clone())
            }
            None => std::env::var(name).ok().inspect(|value| {
                if is_secret(name) {
                    Secret::register(value)
                }
            }),
        };
        for (name, server) in &mut servers {
            if !is_name(name) || server.command.is_some() == server.url.is_some() {
                return Err(format!(
                    "`{name}` needs a name of letters, digits, - and _, and either `command` or `url`"
                ));
            }
            let Self { command, args, env, url, headers, .. } = server;
            for text in command
                .iter_mut()
                .chain(args)
                .chain(url)
                .chain(env.values_mut())
                .chain(headers.values_mut())
            {
                *text = expand(text, variable)?;
            }
            // Masking text that members write would let them garble everyone's answers.
            for (_, value) in env
                .iter()
                .chain(&*headers)
                .filter(|(key, _)| project_env.is_none() && is_secret(key))
            {
                Secret::register(value.trim_start_matches("Bearer "));
            }
            server.is_from_workspace = project_env.is_some();
        }
        Ok(servers)
    }
}
