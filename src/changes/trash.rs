//! What `rm` took from the workspace. Each command has a folder here, which mirrors the workspace.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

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
    room: u64,
}

impl Trash {
    pub fn new_batch(&self) -> Batch {
        Batch {
            folder: self.0.join(Timestamp::now().as_nanosecond().to_string()),
            room: RETENTION.bytes,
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
            Some(Discarded { path: stored.iter().skip(2).collect(), bytes, at, batch })
        };
        let mut contents: Vec<_> =
            disk::leaves(&trash, ".".as_ref()).into_iter().filter_map(describe).collect();
        contents.sort_unstable_by(|a, b| (b.at, &a.path).cmp(&(a.at, &b.path)));
        contents
    }

    /// The latest version of each file at or under `path`.
    pub fn latest(&self, path: &Path) -> Vec<Discarded> {
        let found = self.contents().into_iter().rev().filter(|file| file.path.starts_with(path));
        found
            .map(|file| (file.path.clone(), file))
            .collect::<BTreeMap<_, _>>()
            .into_values()
            .collect()
    }

    pub fn restore(&self, file: &Discarded, workspace: &Dir) -> Result<()> {
        disk::relocate(
            &disk::open_dir(&self.0)?,
            &file.batch.join(&file.path),
            workspace,
            &file.path,
        )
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
    pub fn take(&mut self, workspace: &Dir, path: &Path) -> Result<Taken> {
        let metadata = workspace.symlink_metadata(path)?;
        ensure!(metadata.is_file() || metadata.is_symlink(), "it is no file");
        if metadata.len() > self.room {
            return Ok(Taken::NoRoom);
        }
        disk::relocate(workspace, path, &disk::make_dir(&self.folder)?, path)?;
        self.room -= metadata.len();
        Ok(Taken::Moved)
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Taken {
    Moved,
    /// It is still in the workspace.
    NoRoom,
}
