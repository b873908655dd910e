use std::{
    collections::BTreeMap,
    env,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use parlor_channel::Secret;
use serde::Deserialize;

use super::{
    Learning, McpServer, McpServers, check_name,
    source::{self, Source},
};

/// A variable with one of these in its name is masked in all output.
const SECRET_WORDS: [&str; 6] =
    ["KEY", "TOKEN", "SECRET", "PASSWORD", "CREDENTIAL", "AUTHORIZATION"];

/// What leaves the sandbox for good.
const NEED_APPROVAL: [&str; 13] = [
    "git push",
    "gh pr merge",
    "gh release create",
    "cargo publish",
    "npm publish",
    "pnpm publish",
    "yarn publish",
    "twine upload",
    "uv publish",
    "poetry publish",
    "gem push",
    "docker * push",
    "mvn * deploy",
];

/// A workspace, and the terms on which the tools work in it.
pub struct Project {
    pub name: String,
    pub workspace: PathBuf,
    /// Replaces the opening of the system prompt.
    pub role: Option<String>,
    /// Beyond the system directories. It includes the global skills' folders.
    pub readable: Vec<PathBuf>,
    /// Passed to commands.
    pub env: Vec<(String, String)>,
    pub network: bool,
    /// Whether the web tools and the browser work.
    pub web: bool,
    /// Whether notes are taken that nobody asked for.
    pub auto_memory: bool,
    pub learning: Learning,
    pub sandboxed: bool,
    /// The operator's servers, and the file that lists them.
    pub mcp: McpServers,
    pub mcp_file: Option<PathBuf>,
    /// Commands that wait for an owner, each as its first words.
    pub approve: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProjectConfig {
    workspace: Option<PathBuf>,
    role: Option<String>,
    readable: Vec<PathBuf>,
    env: Vec<String>,
    network: Option<bool>,
    web: Option<bool>,
    auto_memory: Option<bool>,
    learning: Learning,
    sandbox: Option<Switch>,
    mcp: Option<PathBuf>,
    approve: Option<Vec<String>>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Switch {
    On,
    Off,
}

/// The server's own paths.
pub struct Places<'a> {
    /// What relative paths start from.
    pub base: &'a Path,
    pub file: Option<&'a Path>,
    pub data_dir: &'a Path,
    pub files_dir: &'a Path,
    pub skills_dirs: &'a [PathBuf],
}

pub fn resolve_all(
    configs: BTreeMap<String, ProjectConfig>,
    places: &Places<'_>,
    source: &Source<'_>,
) -> Result<BTreeMap<String, Arc<Project>>> {
    let mut projects = BTreeMap::new();
    for (name, config) in configs {
        check_name(source, "projects", &name)?;
        let project = config
            .resolve(&name, places)
            .map_err(|(key, problem)| source.error(&["projects", &name, key], problem))?;
        projects.insert(name, Arc::new(project));
    }
    let workspaces = projects.iter().map(|(name, project)| (name, "workspace", &project.workspace));
    let readable = projects.iter().flat_map(|(name, project)| {
        project.readable.iter().map(move |path| (name, "readable", path))
    });
    for (name, key, path) in workspaces.chain(readable) {
        if let Some(problem) = places.exposure(path, key == "workspace", &projects) {
            let is_for_skills = key == "readable" && places.skills_dirs.contains(path);
            let keys = if is_for_skills { &["skills_dirs"][..] } else { &["projects", name, key] };
            return Err(source.error(keys, format!("{} {problem}", path.display())));
        }
    }
    Ok(projects)
}

impl ProjectConfig {
    fn resolve(self, name: &str, places: &Places<'_>) -> Result<Project, (&'static str, String)> {
        let sandboxed = self.sandbox != Some(Switch::Off);
        let network = self.network.unwrap_or(true);
        if !network && !sandboxed {
            return Err(("network", "only the sandbox can turn the network off".into()));
        }
        let pass = |name: String| {
            let value =
                env::var(&name).map_err(|_| ("env", format!("the variable {name} is not set")))?;
            if is_secret(&name) {
                Secret::register(&value);
            }
            Ok((name, value))
        };
        let workspace = self.workspace.unwrap_or(places.workspaces_dir().join(name));
        let mcp_file = self.mcp.map(|path| resolve(places.base, &path));
        let read = |path: &PathBuf| {
            McpServer::read_all(&source::read(path).map_err(|error| format!("{error:#}"))?, None)
        };
        Ok(Project {
            mcp: mcp_file
                .as_ref()
                .map(read)
                .transpose()
                .map_err(|problem| ("mcp", problem))?
                .unwrap_or_default(),
            mcp_file,
            auto_memory: self.auto_memory.unwrap_or(true),
            learning: self.learning,
            web: self.web.unwrap_or(true),
            name: name.to_owned(),
            workspace: resolve(places.base, &workspace),
            role: self.role,
            readable: self
                .readable
                .iter()
                .map(|path| resolve(places.base, path))
                .chain(places.skills_dirs.iter().cloned())
                .collect(),
            env: self.env.into_iter().map(pass).collect::<Result<_, _>>()?,
            network,
            sandboxed,
            approve: self.approve.unwrap_or(NEED_APPROVAL.map(str::to_owned).into()),
        })
    }
}

impl Places<'_> {
    fn workspaces_dir(&self) -> PathBuf {
        self.data_dir.join("workspaces")
    }

    /// Why it would be unsafe to open `path` to the tools, if it would.
    fn exposure(
        &self,
        path: &Path,
        writable: bool,
        projects: &BTreeMap<String, Arc<Project>>,
    ) -> Option<String> {
        let program = env::current_exe().ok().filter(|_| writable);
        let guarded = [
            ("the config file", self.file),
            ("the data folder", Some(self.data_dir)),
            ("the chats' files", Some(self.files_dir)),
            ("the parlor program", program.as_deref()),
        ];
        if let Some((what, _)) =
            guarded.iter().find(|(_, inner)| inner.is_some_and(|inner| inner.starts_with(path)))
        {
            return Some(format!("holds {what}, which the agent must not reach"));
        }
        if projects
            .values()
            .flat_map(|project| &project.mcp_file)
            .any(|file| file.starts_with(path))
        {
            return Some("holds an `mcp` file, which can name the server's keys. In a workspace, use .mcp.json instead".into());
        }
        let private = ["store", "sessions", "ledger", "audit"].map(|name| self.data_dir.join(name));
        if path.starts_with(self.files_dir) || private.iter().any(|dir| path.starts_with(dir)) {
            return Some("lies within the server's private data".into());
        }
        if writable && self.skills_dirs.iter().any(|dir| dir.starts_with(path)) {
            return Some("holds one of `skills_dirs`, whose skills are trusted unseen".into());
        }
        let holds =
            |other: &&Arc<Project>| path != other.workspace && other.workspace.starts_with(path);
        if let Some(inner) = projects.values().find(holds) {
            return Some(format!("holds the workspace of the project `{}`", inner.name));
        }
        // A command could swap it for a link to anywhere.
        let outer = projects
            .values()
            .find(|other| path != other.workspace && path.starts_with(&other.workspace))?;
        Some(format!("lies within the workspace of the project `{}`", outer.name))
    }
}

pub fn is_secret(name: &str) -> bool {
    SECRET_WORDS.iter().any(|word| name.to_uppercase().contains(word))
}

/// An absolute path with no link or `..` in it, as far as it exists yet. `~` is the user's home.
pub fn resolve(base: &Path, path: &Path) -> PathBuf {
    let in_home =
        path.strip_prefix("~").ok().zip(env::home_dir()).map(|(rest, home)| home.join(rest));
    in_home.unwrap_or_else(|| base.join(path)).components().fold(
        PathBuf::new(),
        |mut resolved, component| {
            match component {
                Component::ParentDir => drop(resolved.pop()),
                other => resolved.push(other),
            }
            resolved.canonicalize().unwrap_or(resolved)
        },
    )
}
