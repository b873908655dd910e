//! Which skills a project has. All of it blocks.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use parking_lot::Mutex;

use super::{Archive, Digests, Front};
use crate::{config::Project, disk};

const BUNDLED: [&str; 8] = [
    include_str!("../../skills/commit/SKILL.md"),
    include_str!("../../skills/digest/SKILL.md"),
    include_str!("../../skills/explore/SKILL.md"),
    concat!(
        include_str!("../../skills/parlor-help/SKILL.md"),
        "\n",
        include_str!("../../docs/usage.md")
    ),
    include_str!("../../skills/recall/SKILL.md"),
    include_str!("../../skills/remember/SKILL.md"),
    include_str!("../../skills/review/SKILL.md"),
    include_str!("../../skills/write-skill/SKILL.md"),
];
/// A program that a skill needs may have been installed meanwhile.
const RECHECK_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Bundled,
    Global,
    Project,
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Bundled => "bundled",
            Self::Global => "global",
            Self::Project => "project",
        })
    }
}

#[derive(Clone)]
pub struct Skill {
    pub front: Front,
    pub origin: Origin,
    /// The folder that the tools may read, and the skill's file in it.
    pub place: Option<(PathBuf, PathBuf)>,
    source: Source,
}

#[derive(Clone)]
enum Source {
    Embedded(&'static str),
    Archived(String),
}

#[derive(Default)]
pub struct Shelf {
    /// By [`key`].
    pub(super) skills: BTreeMap<String, Skill>,
    /// Each with what it lacks.
    pub gated: Vec<(Skill, String)>,
    /// Files, each with what is wrong with it.
    pub broken: Vec<(PathBuf, String)>,
}

/// So that `/code_review` finds `code-review`.
fn key(name: &str) -> String {
    name.to_lowercase().replace('_', "-")
}

impl Shelf {
    pub fn find(&self, name: &str) -> Option<&Skill> {
        self.skills.get(&key(name))
    }

    pub fn skills(&self) -> impl Iterator<Item = &Skill> {
        self.skills.values()
    }

    pub fn why_not(&self, name: &str) -> Option<&str> {
        self.gated
            .iter()
            .find(|(skill, _)| key(&skill.front.name) == key(name))
            .map(|(_, lack)| lack.as_str())
    }

    fn add(&mut self, skill: Skill, project: &Project) {
        match skill.front.needs.unmet(project) {
            Some(lack) => self.gated.push((skill, lack)),
            None => drop(self.skills.insert(key(&skill.front.name), skill)),
        }
    }
}

/// Each source with its root and its files, in the order in which they override.
type Sources = Vec<(Origin, PathBuf, Digests)>;

/// A shelf, with what it was filled from and when.
type Filled = (Sources, Instant, Arc<Shelf>);

pub struct Library {
    pub archive: Archive,
    global_dirs: Vec<PathBuf>,
    /// By project.
    shelves: Mutex<HashMap<String, Filled>>,
}

impl Library {
    /// In a workspace. A later one overrides an earlier.
    const PROJECT_FOLDERS: [&str; 4] =
        [".claude/skills", ".clacky/skills", ".agents/skills", "skills"];

    pub fn new(global_dirs: Vec<PathBuf>, archive_dir: PathBuf) -> Self {
        Self { archive: Archive::new(archive_dir), global_dirs, shelves: Mutex::default() }
    }

    /// As they are on disk, trusted or not.
    pub fn found_in(&self, project: &Project) -> Digests {
        let Ok(dir) = disk::open_dir(&project.workspace) else { return Digests::new() };
        let present = Self::PROJECT_FOLDERS.iter().filter(|folder| dir.is_dir(folder));
        present.flat_map(|folder| self.archive.scan(&project.workspace, &dir, folder)).collect()
    }

    /// `trusted` stands for the project's own skills.
    pub fn shelf(&self, project: &Project, trusted: &Digests) -> Arc<Shelf> {
        let global = |root: &PathBuf| {
            Some((
                Origin::Global,
                root.clone(),
                self.archive.scan(root, &disk::open_dir(root).ok()?, "."),
            ))
        };
        let own = |folder: &str| {
            let files = trusted.iter().filter(|(path, _)| Path::new(path).starts_with(folder));
            (
                Origin::Project,
                project.workspace.clone(),
                files.map(|(path, digest)| (path.clone(), digest.clone())).collect(),
            )
        };
        let sources: Sources = self
            .global_dirs
            .iter()
            .filter_map(global)
            .chain(Self::PROJECT_FOLDERS.map(own))
            .collect();
        if let Some((_, _, shelf)) = self
            .shelves
            .lock()
            .get(&project.name)
            .filter(|(known, at, _)| *known == sources && at.elapsed() < RECHECK_AFTER)
        {
            return shelf.clone();
        }
        let shelf = Arc::new(self.fill(project, &sources));
        self.shelves.lock().insert(project.name.clone(), (sources, Instant::now(), shelf.clone()));
        shelf
    }

    pub fn instructions(&self, skill: &Skill) -> Result<String> {
        let (_, body) = match &skill.source {
            Source::Embedded(text) => Front::parse(text, "")?,
            Source::Archived(digest) => Front::parse(&self.archive.text(digest)?, "")?,
        };
        Ok(body)
    }

    fn fill(&self, project: &Project, sources: &Sources) -> Shelf {
        let mut shelf = Shelf::default();
        for text in BUNDLED {
            if let Ok((front, _)) = Front::parse(text, "") {
                shelf.add(
                    Skill {
                        front,
                        origin: Origin::Bundled,
                        place: None,
                        source: Source::Embedded(text),
                    },
                    project,
                );
            }
        }
        for (origin, root, files) in sources {
            for (path, digest) in files {
                let read = || {
                    let digest = digest.clone().map_err(|why| anyhow!(why))?;
                    let (front, _) =
                        Front::parse(&self.archive.text(&digest)?, &own_name(&root.join(path)))?;
                    anyhow::Ok(Skill {
                        front,
                        origin: *origin,
                        place: Some((root.clone(), path.into())),
                        source: Source::Archived(digest),
                    })
                };
                match read() {
                    Ok(skill) => shelf.add(skill, project),
                    Err(error) => shelf.broken.push((root.join(path), error.to_string())),
                }
            }
        }
        shelf
    }
}

/// Its folder's name, or for a loose file its own.
fn own_name(file: &Path) -> String {
    let stem = file.file_stem().filter(|stem| !stem.eq_ignore_ascii_case("skill"));
    stem.or_else(|| file.parent()?.file_name()).unwrap_or_default().to_string_lossy().into_owned()
}
