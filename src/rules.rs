//! The workspace's files that go into the prompt or set up the tools, and when a change to them is trusted.
//!
//! They steer everyone's turns, an owner's too. So they are trusted as first found, and once
//! anyone but an owner may write, a later change waits until an owner accepts it.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use anyhow::Result;
use cap_std::fs::Dir;
use serde::{Deserialize, Serialize};

use crate::{
    changes::unified_diff,
    config::{McpServer, McpServers, Project},
    disk, ids,
    skills::{Archive, Digests, Library, Shelf},
    store::{Record, Store},
};

/// Of these, only the first that is found counts.
const PROJECT_RULES: [&str; 3] = [".clackyrules", ".cursorrules", "CLAUDE.md"];
const SHARED: [&str; 4] = ["AGENTS.md", "TOOLS.md", "SOUL.md", "IDENTITY.md"];
const PRIVATE: [&str; 2] = ["USER.md", "MEMORY.md"];

/// The first of these that is found lists MCP servers.
const MCP_LISTS: [&str; 2] = [".mcp.json", ".clacky/mcp.json"];
/// Holds a script for each extension that it reads, such as `pdf` or `pdf.py`.
const PARSERS: &str = ".parlor/parsers";
const MAX_PARSERS: usize = 32;

const CUT: &str = "\n[Cut here. The file has the rest.]";
const MAX_FILE_CHARS: usize = 20_000;
const MAX_TOTAL_CHARS: usize = 60_000;
/// Of a subfolder's rules, the prompt holds the start and the file's name.
const SUBFOLDER_LINES: usize = 5;
const MAX_SUBFOLDERS: usize = 200;

/// Names and texts.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Rules {
    /// In the order of the prompt.
    prose: Vec<(String, String)>,
    mcp_list: Option<(String, String)>,
    parsers: BTreeMap<String, String>,
    /// Their texts are in the archive, as there may be hundreds.
    skills: Digests,
}

impl Rules {
    fn read(project: &Project, library: &Library) -> Self {
        let Ok(dir) = disk::open_dir(&project.workspace) else {
            return Self::default();
        };
        let file = |name: &str| Some((name.to_owned(), read_text(&dir, name)?));
        let mut files = Vec::from_iter(PROJECT_RULES.into_iter().find_map(file));
        files.extend(SHARED.into_iter().chain(PRIVATE).filter_map(file));
        files.extend(subfolder_rules(&dir));

        let mut room = MAX_TOTAL_CHARS;
        for (_, text) in &mut files {
            *text = parlor_channel::redact(std::mem::take(text));
            if let Some((end, _)) = text.char_indices().nth(room.min(MAX_FILE_CHARS)) {
                text.replace_range(end.., CUT);
            }
            room = room.saturating_sub(text.chars().count());
        }
        let parsers = disk::entries(&dir, PARSERS)
            .take(MAX_PARSERS)
            .filter_map(|entry| file(&format!("{PARSERS}/{}", entry.file_name().to_str()?)));
        Self {
            prose: files,
            mcp_list: MCP_LISTS.into_iter().find_map(file),
            parsers: parsers.collect(),
            skills: library.found_in(project),
        }
    }

    /// The script's name and text.
    pub fn parser_for(&self, extension: &str) -> Option<(&String, &String)> {
        self.parsers.iter().find(|(name, _)| {
            Path::new(name).file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case(extension))
        })
    }

    /// The workspace's and the operator's, whose names count first; and what is wrong with the workspace's list.
    pub fn mcp_servers(&self, project: &Project) -> (McpServers, Option<String>) {
        let read = |(name, json): &(String, String)| {
            McpServer::read_all(json, Some(&project.env))
                .map_err(|problem| format!("{name} is not used: {problem}"))
        };
        let listed = self.mcp_list.as_ref().map(read).transpose();
        let problem = listed.as_ref().err().cloned();
        (listed.into_iter().flatten().flatten().chain(project.mcp.clone()).collect(), problem)
    }

    /// What does not take effect as it was written.
    pub fn remarks(&self, project: &Project) -> Vec<String> {
        let cut = self.prose.iter().filter(|(_, text)| text.ends_with(CUT));
        cut.map(|(name, _)| format!("{name} is too long for the prompt, and is cut"))
            .chain(self.mcp_servers(project).1)
            .collect()
    }

    pub fn shared(&self) -> impl Iterator<Item = (&str, &str)> {
        self.prose.iter().map(as_strs).filter(|(name, _)| !PRIVATE.contains(name))
    }

    pub fn private(&self) -> impl Iterator<Item = (&str, &str)> {
        self.prose.iter().map(as_strs).filter(|(name, _)| PRIVATE.contains(name))
    }

    fn files(&self) -> impl Iterator<Item = (&str, &str)> {
        let parsers = self.parsers.iter().map(|(name, text)| (name.as_str(), text.as_str()));
        self.prose.iter().chain(&self.mcp_list).map(as_strs).chain(parsers)
    }

    fn fingerprint(&self) -> String {
        ids::digest(&[&serde_json::to_string(self).unwrap_or_default()])[..12].to_owned()
    }
}

fn as_strs((name, text): &(String, String)) -> (&str, &str) {
    (name, text)
}

fn read_text(dir: &Dir, name: &str) -> Option<String> {
    let bytes = disk::read_start(dir, name.as_ref(), 4 * (MAX_FILE_CHARS + 2)).ok()?;
    let text =
        String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').trim().replace("\r\n", "\n");
    if text.contains('\0') {
        tracing::warn!("{name} is not used: save it as UTF-8");
        return None;
    }
    (!text.is_empty()).then_some(text)
}

fn subfolder_rules(dir: &Dir) -> BTreeMap<String, String> {
    let entries = dir.entries().into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let start = |folder: cap_std::fs::DirEntry| {
        let name = format!("{}/{}", folder.file_name().to_str()?, PROJECT_RULES[0]);
        let text = read_text(dir, &name)?;
        let lines: Vec<_> = text.lines().take(SUBFOLDER_LINES).collect();
        Some((
            name,
            format!("{}\n[Read the whole file before working in its folder.]", lines.join("\n")),
        ))
    };
    folders.take(MAX_SUBFOLDERS).filter_map(start).collect()
}

/// Kept for each project.
#[derive(Default, Serialize, Deserialize)]
struct Trusted {
    rules: Option<Rules>,
    /// The fingerprint of the last change that an owner was told about.
    announced: String,
}

impl Record for Trusted {
    const KIND: &str = "rules";
}

/// Whether anyone but an owner has ever been allowed to write. It is never unset, as what they
/// wrote outlasts their access.
#[derive(Default, Serialize, Deserialize)]
struct OthersMayWrite(bool);

impl Record for OthersMayWrite {
    const KIND: &str = "others-may-write";
}

/// A change that waits for an owner.
pub struct Proposal {
    trusted: Rules,
    found: Rules,
}

impl Proposal {
    /// Names exactly this change, so that an owner accepts what they saw and nothing later.
    pub fn code(&self) -> String {
        self.found.fingerprint()
    }

    pub fn diff(&self, archive: &Archive) -> String {
        let mut texts = BTreeMap::<&str, [String; 2]>::new();
        for (side, rules) in [&self.trusted, &self.found].into_iter().enumerate() {
            for (name, text) in rules.files() {
                texts.entry(name).or_default()[side] = format!("{text}\n");
            }
            let is_changed =
                |path: &&String| self.trusted.skills.get(*path) != self.found.skills.get(*path);
            for (path, digest) in rules.skills.iter().filter(|(path, _)| is_changed(path)) {
                let text = digest
                    .clone()
                    .and_then(|digest| archive.text(&digest).map_err(|error| error.to_string()));
                texts.entry(path).or_default()[side] =
                    text.unwrap_or_else(|why| format!("[{why}]\n"));
            }
        }
        texts.into_iter().map(|(name, [old, new])| unified_diff([name; 2], &old, &new)).collect()
    }
}

#[derive(Clone)]
pub struct RuleBook {
    store: Arc<dyn Store>,
    pub library: Arc<Library>,
}

impl RuleBook {
    pub fn new(store: Arc<dyn Store>, library: Library) -> Self {
        Self { store, library: Arc::new(library) }
    }

    pub async fn with_skills(&self, project: &Arc<Project>) -> Result<(Rules, Arc<Shelf>)> {
        let (rules, library, project) =
            (self.current(project).await?, self.library.clone(), project.clone());
        let shelve = move || {
            let shelf = library.shelf(&project, &rules.skills);
            (rules, shelf)
        };
        Ok(tokio::task::spawn_blocking(shelve).await?)
    }

    /// The rules to put in a prompt.
    pub async fn current(&self, project: &Arc<Project>) -> Result<Rules> {
        let proposal = self.review(project).await?;
        Ok(proposal.trusted)
    }

    pub async fn pending(&self, project: &Arc<Project>) -> Result<Option<Proposal>> {
        Ok(Some(self.review(project).await?).filter(|proposal| proposal.found != proposal.trusted))
    }

    /// Whether a change waits that no owner has been told about. It then counts as told.
    pub async fn has_news(&self, project: &Arc<Project>) -> Result<bool> {
        let Some(code) = self.pending(project).await?.map(|proposal| proposal.code()) else {
            return Ok(false);
        };
        if self.store.get::<Trusted>(&project.name).await?.announced == code {
            return Ok(false);
        }
        self.store.update(&project.name, |trusted: &mut Trusted| trusted.announced = code).await?;
        Ok(true)
    }

    pub async fn accept(&self, project: &Project, proposal: Proposal) -> Result<()> {
        self.trust(project, proposal.found).await
    }

    /// Call before anyone but an owner is allowed to write. The files as they are now, which only
    /// owners can have written, are the last to be trusted unseen.
    pub async fn guard(&self, projects: impl Iterator<Item = &Arc<Project>>) -> Result<()> {
        for project in projects {
            self.review(project).await?;
        }
        if !self.is_guarded().await? {
            self.store.update("", |OthersMayWrite(may)| *may = true).await?;
        }
        Ok(())
    }

    pub async fn is_guarded(&self) -> Result<bool> {
        Ok(self.store.get::<OthersMayWrite>("").await?.0)
    }

    /// Reads the files, and trusts them if that needs no owner.
    async fn review(&self, project: &Arc<Project>) -> Result<Proposal> {
        let (to_read, library) = (project.clone(), self.library.clone());
        let found = tokio::task::spawn_blocking(move || Rules::read(&to_read, &library)).await?;
        match self.store.get::<Trusted>(&project.name).await?.rules {
            Some(trusted) if trusted == found || self.is_guarded().await? => {
                Ok(Proposal { trusted, found })
            }
            _ => {
                self.trust(project, found.clone()).await?;
                Ok(Proposal { trusted: found.clone(), found })
            }
        }
    }

    async fn trust(&self, project: &Project, rules: Rules) -> Result<()> {
        self.store.update(&project.name, |trusted: &mut Trusted| trusted.rules = Some(rules)).await
    }
}
