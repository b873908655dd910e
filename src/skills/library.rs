//! Fills each project's shelf from all the places that hold skills. All of it blocks.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, ensure};
use parking_lot::Mutex;
use parlor_packs::Key;

use super::{
    Archive, Digests, Front, Origin, Shelf, Skill, Version,
    shelf::{Stored, key},
};
use crate::{
    config::{Project, SkillsConfig},
    disk,
};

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

/// Each source with its root and its files, in the order in which they override.
type Sources = Vec<(Origin, PathBuf, Digests)>;

/// A shelf, with what it was filled from and when.
type Filled = (Sources, Instant, Arc<Shelf>);

pub struct Library {
    pub archive: Archive,
    config: SkillsConfig,
    /// By project.
    shelves: Mutex<HashMap<String, Filled>>,
}

impl Library {
    /// In a workspace. A later one overrides an earlier.
    const PROJECT_FOLDERS: [&str; 4] =
        [".claude/skills", ".clacky/skills", ".agents/skills", "skills"];

    pub fn new(config: SkillsConfig, archive_dir: PathBuf) -> Self {
        Self { archive: Archive::new(archive_dir), config, shelves: Mutex::default() }
    }

    /// As they are on disk, trusted or not.
    pub fn found_in(&self, project: &Project) -> Digests {
        let Ok(dir) = disk::open_dir(&project.workspace) else { return Digests::new() };
        let present = Self::PROJECT_FOLDERS.iter().filter(|folder| dir.is_dir(folder));
        present.flat_map(|folder| self.archive.scan(&project.workspace, &dir, folder)).collect()
    }

    /// `trusted` stands for the project's own skills.
    pub fn shelf(&self, project: &Project, trusted: &Digests) -> Arc<Shelf> {
        let shared = |(origin, root): (Origin, &PathBuf)| {
            Some((origin, root.clone(), self.archive.scan(root, &disk::open_dir(root).ok()?, ".")))
        };
        let own = |folder: &str| {
            let files = trusted.iter().filter(|(path, _)| Path::new(path).starts_with(folder));
            (
                Origin::Project,
                project.workspace.clone(),
                files.map(|(path, digest)| (path.clone(), digest.clone())).collect(),
            )
        };
        let sources: Sources = [(Origin::Installed, &self.config.installed_dir)]
            .into_iter()
            .chain(self.config.dirs.iter().map(|dir| (Origin::Global, dir)))
            .filter_map(shared)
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

    /// All of its file.
    pub fn text(&self, skill: &Skill) -> Result<String> {
        match &skill.stored {
            Stored::Embedded(text) => Ok((*text).to_owned()),
            Stored::Archived(digest) => self.archive.text(digest),
        }
    }

    /// With the licence that opened them, if they are sealed.
    pub fn instructions(&self, skill: &Skill) -> Result<(String, Option<&Key>)> {
        let (_, body) = Front::parse(&self.text(skill)?, "")?;
        Ok(self.unseal(&body).map_or((body, None), |(text, licence)| (text, Some(licence))))
    }

    pub fn unseal(&self, sealed: &str) -> Option<(String, &Key)> {
        self.config.licences.iter().find_map(|key| Some((key.open(sealed)?, key)))
    }

    /// Those that were ever trusted of a project's own skill, which may since have been deleted.
    pub fn versions(&self, project: &Project, shelf: &Shelf, name: &str) -> Vec<Version> {
        let present = shelf.find(name).and_then(|skill| skill.place.as_ref());
        let mut versions = self.archive.versions(&project.name);
        versions.retain(|Version { path, .. }| {
            key(&own_name(path.as_ref())) == key(name)
                || present.is_some_and(|(_, file)| file == Path::new(path))
        });
        versions
    }

    fn fill(&self, project: &Project, sources: &Sources) -> Shelf {
        let mut shelf = Shelf::default();
        for text in BUNDLED {
            if let Ok((front, _)) = Front::parse(text, "") {
                let stored = Stored::Embedded(text);
                shelf.add(Skill { front, origin: Origin::Bundled, place: None, stored }, None);
            }
        }
        for (origin, root, files) in sources {
            let mut taken = HashMap::new();
            for (path, digest) in files {
                let mut add = || {
                    let digest = digest.clone().map_err(|why| anyhow!(why))?;
                    let (front, body) =
                        Front::parse(&self.archive.text(&digest)?, &own_name(&root.join(path)))?;
                    let lack = match front.is_sealed && self.unseal(&body).is_none() {
                        true => {
                            Some("it is sealed, and no key in `skills_licences` opens it".into())
                        }
                        false => front.needs.unmet(project),
                    };
                    if lack.is_none() {
                        let first = *taken.entry(key(&front.name)).or_insert(path);
                        ensure!(first == path, "{first} has the same name");
                    }
                    let (place, stored) =
                        (Some((root.clone(), path.into())), Stored::Archived(digest));
                    shelf.add(Skill { front, origin: *origin, place, stored }, lack);
                    anyhow::Ok(())
                };
                if let Err(error) = add() {
                    shelf.broken.push((root.join(path), error.to_string()));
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
