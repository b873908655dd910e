//! A task's folder holds its vault, and a log of JSON lines that only grows.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::version::{Vault, Version};
use crate::disk::{self, Retention};

const LOG: &str = "log";
const RETENTION: Retention = Retention { entries: 50, bytes: 512 << 20, days: 30 };

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Heading {
    pub id: u64,
    pub at: Timestamp,
    pub person: String,
    /// The start of the request.
    pub title: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Event {
    Opened(Heading),
    Before(PathBuf, Version),
    After {
        path: PathBuf,
        left: Version,
        /// Another task was changing it at the same time.
        is_contested: bool,
    },
    /// It was moved, and no copy was kept.
    Carried(PathBuf, PathBuf),
    /// A command touched more paths than are kept.
    Incomplete,
    Undone(Timestamp),
    Redone,
}

pub(super) struct Log(File);

impl Log {
    pub fn open(task_folder: &Path) -> Result<Self> {
        fs::create_dir_all(task_folder)?;
        Ok(Self(File::options().create(true).append(true).open(task_folder.join(LOG))?))
    }

    /// The line end comes first, so that a torn line spoils no other.
    pub fn add(&mut self, event: &Event) -> Result<()> {
        Ok(self.0.write_all(format!("\n{}", serde_json::to_string(event)?).as_bytes())?)
    }
}

pub struct Change {
    pub(super) before: Version,
    latest: Version,
    /// How many calls have touched it and not ended. If the server died meanwhile, they never do.
    open_calls: usize,
    pub(super) is_contested: bool,
}

#[derive(Default)]
pub struct Task {
    pub heading: Heading,
    pub changes: BTreeMap<PathBuf, Change>,
    pub(super) carried: Vec<(PathBuf, PathBuf)>,
    pub undone_at: Option<Timestamp>,
    pub is_incomplete: bool,
    pub(super) folder: PathBuf,
}

impl Task {
    /// `None` if it changed nothing.
    fn load(folder: PathBuf) -> Option<Self> {
        let log = fs::read(folder.join(LOG)).ok()?;
        let mut task = Self { folder, ..Self::default() };
        log.split(|byte| *byte == b'\n')
            .flat_map(serde_json::from_slice)
            .for_each(|event| task.apply(event));
        task.changes.retain(|_, change| change.after() != Some(&change.before));
        (!task.changes.is_empty() || !task.carried.is_empty()).then_some(task)
    }

    fn apply(&mut self, event: Event) {
        match event {
            Event::Opened(heading) => {
                // A task that undoes itself and goes on starts afresh.
                if self.undone_at.take_if(|undone_at| heading.at > *undone_at).is_some() {
                    self.changes.clear();
                    self.carried.clear();
                }
                self.heading = heading;
            }
            Event::Before(path, found) => {
                let first = || Change {
                    before: found.clone(),
                    latest: found.clone(),
                    open_calls: 0,
                    is_contested: false,
                };
                let change = self.changes.entry(path).or_insert_with(first);
                change.is_contested |= change.after().is_some_and(|left| *left != found);
                change.open_calls += 1;
            }
            Event::After { path, left, is_contested } => {
                if let Some(change) = self.changes.get_mut(&path) {
                    (change.latest, change.open_calls) =
                        (left, change.open_calls.saturating_sub(1));
                    change.is_contested |= is_contested;
                }
            }
            Event::Carried(from, to) => self.carried.push((from, to)),
            Event::Incomplete => self.is_incomplete = true,
            Event::Undone(at) => self.undone_at = Some(at),
            Event::Redone => self.undone_at = None,
        }
    }

    /// Folders that came or went are left out.
    pub fn files(&self) -> impl Iterator<Item = (&Path, &Change)> {
        let changes = self.changes.iter().map(|(path, change)| (path.as_path(), change));
        changes.filter(|(_, change)| change.is_of_a_file())
    }

    pub(super) fn vault(&self) -> Vault {
        Vault::new(self.folder.clone())
    }
}

impl Change {
    pub(super) fn after(&self) -> Option<&Version> {
        (self.open_calls == 0).then_some(&self.latest)
    }

    pub(super) fn is_of_a_file(&self) -> bool {
        !matches!(
            (&self.before, self.after()),
            (Version::Absent, Some(Version::Folder)) | (Version::Folder, Some(Version::Absent))
        )
    }
}

/// One audience's tasks in one project.
#[derive(Clone)]
pub struct Tasks {
    pub folder: PathBuf,
    pub workspace: PathBuf,
}

impl Tasks {
    pub fn folder_of(&self, id: u64) -> PathBuf {
        self.folder.join(id.to_string())
    }

    pub fn newest_first(&self) -> impl Iterator<Item = Task> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut ids: Vec<u64> =
            entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        ids.sort_unstable();
        ids.into_iter().rev().filter_map(|id| self.numbered(id))
    }

    pub fn numbered(&self, id: u64) -> Option<Task> {
        Task::load(self.folder_of(id))
    }

    /// Forgets this task if it has changed nothing so far, and else makes room for it.
    pub(super) fn tidy(&self, id: u64) {
        if self.numbered(id).is_none() {
            let _ = fs::remove_dir_all(self.folder_of(id));
        }
        let _ = disk::open_dir(&self.folder).map(|folder| RETENTION.apply(&folder));
    }
}
