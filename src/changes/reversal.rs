//! Undo and redo. A path is changed only while it is just as the task, or its undoing, left it.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use cap_std::fs::Dir;
use jiff::Timestamp;

use super::{
    Batch, Claims, Taken, Task, Tasks, Trash, Version,
    task::{Event, Log},
};
use crate::disk;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    Undo,
    Redo,
}

/// What became of a path. All but the first two were left alone.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Restored,
    /// To the trash.
    Removed,
    ChangedByOthers,
    NoCopy,
    /// It would have been removed, but may be where a file went that cannot be restored.
    MayBeOnlyCopy,
    /// A folder that holds something else, or a failure of the disk.
    Stuck,
}

struct Move<'a> {
    path: &'a Path,
    from: &'a Version,
    to: &'a Version,
    is_of_a_file: bool,
}

impl Tasks {
    /// Whether one of its commands is still at work on its files.
    pub fn is_running(&self, task: &Task, claims: &Claims) -> bool {
        task.changes.iter().any(|(path, change)| {
            change.after().is_none() && claims.is_claimed(&self.workspace.join(path))
        })
    }

    pub fn reverse(
        &self,
        task: &Task,
        direction: Direction,
        claims: &Claims,
        trash: &Trash,
    ) -> Result<Vec<(PathBuf, Fate)>> {
        let (workspace, vault) = (disk::open_dir(&self.workspace)?, task.vault());
        let _alone = claims.lock_writes();
        let (mut fates, mut moves, mut misses_a_file) =
            (Vec::new(), Vec::new(), task.is_incomplete);
        for (path, change) in &task.changes {
            let after = change.after().unwrap_or(&Version::Unknown);
            let (from, to) = match direction {
                Direction::Undo => (after, &change.before),
                Direction::Redo => (&change.before, after),
            };
            let is_shared = change.is_contested
                || change.after().is_none()
                || claims.is_claimed(&self.workspace.join(path));
            let fate = match Version::of(&workspace, path) {
                _ if is_shared => Fate::ChangedByOthers,
                _ if *from == Version::Unknown || vault.content(to).is_err() => Fate::NoCopy,
                found if found == *to => continue,
                found if found == *from => {
                    moves.push(Move { path, from, to, is_of_a_file: change.is_of_a_file() });
                    continue;
                }
                _ => Fate::ChangedByOthers,
            };
            misses_a_file |= *from == Version::Absent;
            fates.push((path.clone(), fate));
        }
        let spared = moves.extract_if(.., |step| misses_a_file && *step.to == Version::Absent);
        fates.extend(
            spared
                .filter(|step| step.is_of_a_file)
                .map(|step| (step.path.to_owned(), Fate::MayBeOnlyCopy)),
        );

        fates.extend(carry_back(task, direction, &workspace));

        // What a folder holds goes before the folder, and comes after it.
        let mut batch = trash.new_batch();
        let cleared: Vec<_> =
            moves.iter().rev().map(|step| (step, step.clear(&workspace, &mut batch))).collect();
        for (Move { path, to, is_of_a_file, .. }, cleared) in cleared.into_iter().rev() {
            let fate = match cleared.and_then(|()| vault.put(to, &workspace, path)) {
                Err(_) => Fate::Stuck,
                Ok(()) if !is_of_a_file && task.files().next().is_some() => continue,
                Ok(()) if **to == Version::Absent => Fate::Removed,
                Ok(()) => Fate::Restored,
            };
            fates.push((path.to_path_buf(), fate));
        }
        let event = match direction {
            Direction::Undo => Event::Undone(Timestamp::now()),
            Direction::Redo => Event::Redone,
        };
        Log::open(&task.folder)?.add(&event).and(Ok(fates))
    }
}

/// A move overwrites nothing, so what has changed inside since then simply goes along.
fn carry_back(task: &Task, direction: Direction, workspace: &Dir) -> Vec<(PathBuf, Fate)> {
    let moves: Vec<_> = match direction {
        Direction::Undo => task.carried.iter().rev().map(|(from, to)| (to, from)).collect(),
        Direction::Redo => task.carried.iter().map(|(from, to)| (from, to)).collect(),
    };
    let carry = |(from, to): (&PathBuf, &PathBuf)| {
        workspace.symlink_metadata(from).ok()?;
        let fate = if disk::relocate(workspace, from, workspace, to).is_ok() {
            Fate::Restored
        } else {
            Fate::Stuck
        };
        Some((to.clone(), fate))
    };
    moves.into_iter().filter_map(carry).collect()
}

impl Move<'_> {
    fn clear(&self, workspace: &Dir, trash: &mut Batch) -> Result<()> {
        match (self.from, self.to) {
            (Version::Absent, _) | (Version::File { .. }, Version::File { .. }) => {}
            (Version::Folder, _) => workspace.remove_dir(self.path)?,
            _ => ensure!(
                trash.take(workspace, self.path, false)? == Taken::Moved,
                "the trash is full"
            ),
        }
        Ok(())
    }
}
