use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use parking_lot::{Mutex, MutexGuard};

use super::{
    Heading, Keeper, Tasks, Version,
    task::{Event, Log},
    version::Vault,
};
use crate::disk;

/// The paths that running calls have touched, in all workspaces.
#[derive(Default)]
pub struct Claims {
    paths: Mutex<HashMap<PathBuf, Claim>>,
    writing: Mutex<()>,
}

#[derive(Default)]
struct Claim {
    /// A task for each call.
    holders: Vec<u64>,
    is_contested: bool,
}

impl Claims {
    /// To hold while the server itself changes files, so that two chats' edits to one both survive.
    pub fn lock_writes(&self) -> MutexGuard<'_, ()> {
        self.writing.lock()
    }

    pub(super) fn is_claimed(&self, path: &Path) -> bool {
        self.paths.lock().contains_key(path)
    }

    fn take(&self, path: PathBuf, task: u64) {
        let mut paths = self.paths.lock();
        let claim = paths.entry(path).or_default();
        claim.is_contested |= claim.holders.iter().any(|holder| *holder != task);
        claim.holders.push(task);
    }

    /// Returns whether it was contested.
    fn release(&self, path: &Path, task: u64) -> bool {
        let mut paths = self.paths.lock();
        let Some(Claim { holders, is_contested }) = paths.get_mut(path) else { return false };
        if let Some(position) = holders.iter().position(|holder| *holder == task) {
            holders.swap_remove(position);
        }
        let was_contested = *is_contested;
        if holders.is_empty() {
            paths.remove(path);
        }
        if paths.is_empty() {
            paths.shrink_to_fit();
        }
        was_contested
    }
}

/// One call's part in its task's log. A call that touches nothing leaves no trace.
pub struct Recording {
    tasks: Tasks,
    heading: Heading,
    claims: Arc<Claims>,
    log: Option<Log>,
    touched: Vec<PathBuf>,
    carried: Vec<(PathBuf, PathBuf)>,
}

impl Recording {
    pub fn new(tasks: Tasks, heading: Heading, claims: Arc<Claims>) -> Self {
        Self { tasks, heading, claims, log: None, touched: Vec::new(), carried: Vec::new() }
    }

    pub fn task_folder(&self) -> PathBuf {
        self.tasks.folder_of(self.heading.id)
    }

    /// Records work of the server's own on these files. Those outside the workspace are passed over,
    /// and ignored ones are not.
    pub fn around<T>(mut self, files: &[PathBuf], work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (claims, workspace) = (self.claims.clone(), self.tasks.workspace.clone());
        let _alone = claims.lock_writes();
        let mut keeper = Keeper::new(&workspace, &self.task_folder())?;
        let mut found = Vec::new();
        for file in files.iter().flat_map(|file| file.strip_prefix(&workspace)) {
            let missing_folders: Vec<_> = file
                .ancestors()
                .skip(1)
                .filter(|folder| !workspace.join(folder).exists())
                .collect();
            for path in missing_folders.into_iter().chain([file]) {
                found.extend(keeper.save(path).map(|version| (path, version)));
            }
        }
        let result = work();
        for (path, version) in found {
            if version != Version::of(&keeper.workspace, path) {
                self.before(path.to_owned(), version);
            }
        }
        self.finish();
        result
    }

    pub fn before(&mut self, path: PathBuf, version: Version) {
        self.claims.take(self.tasks.workspace.join(&path), self.heading.id);
        self.touched.push(path.clone());
        self.add(&Event::Before(path, version));
    }

    pub fn carry(&mut self, from: PathBuf, to: PathBuf) {
        self.carried.push((from, to));
    }

    pub fn incomplete(&mut self) {
        self.add(&Event::Incomplete);
    }

    pub fn is_empty(&self) -> bool {
        self.touched.is_empty() && self.carried.is_empty()
    }

    pub fn finish(mut self) {
        let (mut vault, workspace) =
            (Vault::new(self.task_folder()), disk::open_dir(&self.tasks.workspace));
        for path in std::mem::take(&mut self.touched) {
            let left = workspace
                .as_ref()
                .map_or(Version::Unknown, |workspace| vault.keep(workspace, &path));
            let is_contested =
                self.claims.release(&self.tasks.workspace.join(&path), self.heading.id);
            self.add(&Event::After { path, left, is_contested });
        }
        for (from, to) in std::mem::take(&mut self.carried) {
            // Otherwise the move failed.
            if workspace
                .as_ref()
                .is_ok_and(|workspace| Version::of(workspace, &from) == Version::Absent)
            {
                self.add(&Event::Carried(from, to));
            }
        }
        if self.log.is_some() || self.task_folder().exists() {
            self.tasks.tidy(self.heading.id);
        }
    }

    /// A failure costs the undo, and not the work.
    fn add(&mut self, event: &Event) {
        if let Err(error) = self.open_log().and_then(|log| log.add(event)) {
            tracing::warn!("could not record a change: {error:#}");
        }
    }

    fn open_log(&mut self) -> Result<&mut Log> {
        let log = match self.log.take() {
            Some(log) => log,
            None => {
                let mut log = Log::open(&self.task_folder())?;
                log.add(&Event::Opened(self.heading.clone()))?;
                log
            }
        };
        Ok(self.log.insert(log))
    }
}
