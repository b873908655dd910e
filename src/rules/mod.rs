//! The workspace's files that go into the prompt or set up the tools.

mod book;
mod revising;

use std::{collections::BTreeMap, path::Path};

use cap_std::fs::Dir;
use serde::{Deserialize, Serialize};

pub use self::{book::RuleBook, revising::Draft};
use crate::{
    config::{McpServer, McpServers, Project},
    disk, ids,
    skills::{Digests, Library},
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
