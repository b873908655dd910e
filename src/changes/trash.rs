//! What `rm` took from the workspace. Each command has a folder here, which mirrors the workspace.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use cap_std::fs::Dir;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::disk::{self, Retention};

const RETENTION: Retention = Retention { entries: 500, bytes: 512 << 20, days: 30 };

/// One audience's, for one project.
#[derive(Clone, Serialize, Deserialize)]
pub struct Trash(pub PathBuf);

pub struct Discarded {
    pub path: PathBuf,
    pub bytes: u64,
    pub at: Timestamp,
    batch: PathBuf,
}

/// Takes in one command's files.
pub struct Batch {
    folder: PathBuf,
    /// Build output has a share of its own, so that it cannot crowd out the rest.
    rooms: [u64; 2],
}

impl Trash {
    pub fn new_batch(&self) -> Batch {
        Batch {
            folder: self.0.join(Timestamp::now().as_nanosecond().to_string()),
            rooms: [RETENTION.bytes / 2, RETENTION.bytes / 4],
        }
    }

    pub fn discard_old(&self) {
        let _ = disk::open_dir(&self.0).map(|trash| RETENTION.apply(&trash));
    }

    /// The newest first.
    pub fn contents(&self) -> Vec<Discarded> {
        self.discard_old();
        let Ok(trash) = disk::open_dir(&self.0) else { return Vec::new() };
        let describe = |(stored, bytes): (PathBuf, u64)| {
            let batch = PathBuf::from(stored.iter().nth(1)?);
            let at = Timestamp::from_nanosecond(batch.to_str()?.parse().ok()?).ok()?;
            Some(Discarded {
                path: Some(PathBuf::from_iter(stored.iter().skip(2)))
                    .filter(|path| path.file_name().is_some())?,
                bytes,
                at,
                batch,
            })
        };
        let mut contents: Vec<_> =
            disk::leaves(&trash, ".".as_ref()).into_iter().filter_map(describe).collect();
        contents.sort_unstable_by(|a, b| (b.at, &a.path).cmp(&(a.at, &b.path)));
        contents
    }

    /// What the last command that took anything at or under `path` took there.
    pub fn latest(&self, path: &Path) -> Vec<Discarded> {
        let mut found = self.contents();
        found.retain(|file| file.path.starts_with(path));
        let latest = found.first().map(|file| file.at);
        found.retain(|file| Some(file.at) == latest);
        found
    }

    pub fn restore(&self, file: &Discarded, workspace: &Dir) -> Result<()> {
        let (trash, stored) = (disk::open_dir(&self.0)?, file.batch.join(&file.path));
        match trash.symlink_metadata(&stored)?.is_dir() {
            true => workspace.create_dir_all(&file.path)?,
            false => disk::relocate(&trash, &stored, workspace, &file.path)?,
        }
        // Only those that are now empty go.
        stored.ancestors().for_each(|folder| drop(trash.remove_dir(folder)));
        Ok(())
    }

    /// Returns how many files went.
    pub fn empty(&self, older_than: SignedDuration) -> Result<usize> {
        let mut old = self.contents();
        old.retain(|file| Timestamp::now().duration_since(file.at) >= older_than);
        for batch in old.chunk_by(|a, b| a.batch == b.batch) {
            std::fs::remove_dir_all(self.0.join(&batch[0].batch))?;
        }
        Ok(old.len())
    }
}

impl Batch {
    /// A path that comes twice keeps its first content, and fails the second time.
    pub fn take(
        &mut self,
        workspace: &Dir,
        path: &Path,
        is_in_ignored_folder: bool,
    ) -> Result<Taken> {
        let metadata = workspace.symlink_metadata(path)?;
        ensure!(metadata.is_file() || metadata.is_symlink(), "it is no file");
        let room = &mut self.rooms[usize::from(is_in_ignored_folder)];
        if metadata.len() > *room {
            return Ok(Taken::NoRoom);
        }
        disk::relocate(workspace, path, &disk::make_dir(&self.folder)?, path)?;
        *room -= metadata.len();
        Ok(Taken::Moved)
    }

    /// git, for one, needs its empty folders back.
    pub fn note_folder(&self, path: &Path) -> Result<()> {
        Ok(disk::make_dir(&self.folder)?.create_dir_all(path)?)
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Taken {
    Moved,
    /// It is still in the workspace.
    NoRoom,
}
