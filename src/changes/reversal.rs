//! Undo and redo. A path is changed only while it is just as the task, or its undoing, left it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use cap_std::fs::Dir;
use jiff::Timestamp;

use super::{
    Claims, Task, Tasks, Version,
    task::{Event, Log},
};
use crate::disk;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    Undo,
    Redo,
}

#[derive(Default)]
pub struct Reversal {
    pub restored: Vec<PathBuf>,
    /// Left alone, as they may hold someone else's work.
    pub changed_by_others: Vec<PathBuf>,
    /// Left alone for want of a copy, or since they hold ignored files.
    pub not_covered: Vec<PathBuf>,
}

struct Move<'a> {
    path: &'a Path,
    from: &'a Version,
    to: &'a Version,
    is_of_a_file: bool,
}

impl Tasks {
    pub fn reverse(&self, task: &Task, direction: Direction, claims: &Claims) -> Result<Reversal> {
        let (workspace, vault) = (disk::open_dir(&self.workspace)?, task.vault());
        let _alone = claims.lock_writes();
        let (mut reversal, mut moves) = (Reversal::default(), Vec::new());
        for (path, change) in &task.changes {
            let is_shared = change.is_contested || claims.is_claimed(&self.workspace.join(path));
            let Some(after) = change.after.as_ref().filter(|_| !is_shared) else {
                reversal.changed_by_others.push(path.clone());
                continue;
            };
            let (from, to) = match direction {
                Direction::Undo => (after, &change.before),
                Direction::Redo => (&change.before, after),
            };
            match Version::of(&workspace, path) {
                _ if [from, to].iter().any(|version| vault.content(version).is_err()) => {
                    reversal.not_covered.push(path.clone())
                }
                found if found == *to => {}
                found if found == *from => {
                    moves.push(Move { path, from, to, is_of_a_file: change.is_of_a_file() })
                }
                _ => reversal.changed_by_others.push(path.clone()),
            }
        }

        // What a folder holds goes before the folder, and comes after it.
        let cleared: Vec<_> =
            moves.iter().rev().map(|step| (step, step.clear(&workspace))).collect();
        for (Move { path, to, is_of_a_file, .. }, cleared) in cleared.into_iter().rev() {
            match cleared.and_then(|()| vault.put(to, &workspace, path)) {
                Ok(()) => reversal.restored.extend(is_of_a_file.then(|| path.to_path_buf())),
                Err(_) => reversal.not_covered.push(path.to_path_buf()),
            }
        }
        let event = match direction {
            Direction::Undo => Event::Undone(Timestamp::now()),
            Direction::Redo => Event::Redone,
        };
        Log::open(&task.folder)?.add(&event).and(Ok(reversal))
    }
}

impl Move<'_> {
    fn clear(&self, workspace: &Dir) -> Result<()> {
        match (self.from, self.to) {
            (Version::Absent, _) | (Version::File { .. }, Version::File { .. }) => {}
            (Version::Folder, _) => workspace.remove_dir(self.path)?,
            _ => workspace.remove_file(self.path)?,
        }
        Ok(())
    }
}
