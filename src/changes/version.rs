use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};
use cap_std::fs::{Dir, MetadataExt, Permissions, PermissionsExt};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::disk;

pub const MAX_FILE_BYTES: usize = 8 << 20;
/// For what one call finds, and again for what it leaves.
const ROOM: usize = 128 << 20;

/// What was at a path at some moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Version {
    Absent,
    Folder,
    Link(String),
    File {
        digest: String,
        mode: u32,
    },
    /// Only known by its size and time.
    TooLarge {
        bytes: u64,
        modified: (i64, i64),
    },
    /// Unreadable, or of a special kind.
    Unknown,
}

impl Version {
    pub fn of(workspace: &Dir, path: &Path) -> Self {
        Self::with_content(workspace, path).0
    }

    fn with_content(workspace: &Dir, path: &Path) -> (Self, Option<Vec<u8>>) {
        let look = || {
            if is_behind_link(workspace, path) {
                return Ok((Self::Absent, None));
            }
            let metadata = workspace.symlink_metadata(path)?;
            if metadata.is_file() && metadata.len() > MAX_FILE_BYTES as u64 {
                return Ok((
                    Self::TooLarge {
                        bytes: metadata.len(),
                        modified: (metadata.mtime(), metadata.mtime_nsec()),
                    },
                    None,
                ));
            }
            if metadata.is_file() {
                let content = disk::read_start(workspace, path, MAX_FILE_BYTES)?;
                return Ok((
                    Self::File { digest: digest(&content), mode: metadata.mode() & 0o777 },
                    Some(content),
                ));
            }
            let version = match metadata.is_dir() {
                true => Self::Folder,
                false => workspace
                    .read_link_contents(path)?
                    .to_str()
                    .map_or(Self::Unknown, |target| Self::Link(target.to_owned())),
            };
            io::Result::Ok((version, None))
        };
        look().unwrap_or_else(|error| match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => (Self::Absent, None),
            _ => (Self::Unknown, None),
        })
    }
}

/// What is found that way has another path of its own.
fn is_behind_link(workspace: &Dir, path: &Path) -> bool {
    path.ancestors()
        .skip(1)
        .any(|folder| workspace.symlink_metadata(folder).is_ok_and(|found| found.is_symlink()))
}

fn digest(content: &[u8]) -> String {
    hex::encode(&Sha256::digest(content)[..16])
}

/// The contents of one task's versions, each in a file named by its digest.
pub struct Vault {
    folder: PathBuf,
    room: usize,
}

impl Vault {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, room: ROOM }
    }

    pub fn keep(&mut self, workspace: &Dir, path: &Path) -> Version {
        let (version, content) = Version::with_content(workspace, path);
        if let (Version::File { digest, .. }, Some(content)) = (&version, content) {
            // Without the copy, the version can still be recognised.
            let _ = self.store(digest, &content);
        }
        version
    }

    fn store(&mut self, digest: &str, content: &[u8]) -> Result<()> {
        let path = self.folder.join(digest);
        if !fs::metadata(&path).is_ok_and(|kept| kept.len() == content.len() as u64) {
            ensure!(content.len() <= self.room, "no room");
            self.room -= content.len();
            fs::create_dir_all(&self.folder)?;
            fs::write(path, content)?;
        }
        Ok(())
    }

    /// A link's content is its target.
    pub fn content(&self, version: &Version) -> Result<Vec<u8>> {
        match version {
            Version::Absent | Version::Folder => Ok(Vec::new()),
            Version::Link(target) => Ok(target.clone().into_bytes()),
            Version::File { digest: expected, .. } => {
                let content = fs::read(self.folder.join(expected))?;
                // Copies do not wait for the disk, so a loss of power can spoil one.
                ensure!(digest(&content) == *expected, "the copy is damaged");
                Ok(content)
            }
            Version::TooLarge { .. } | Version::Unknown => bail!("no copy was kept"),
        }
    }

    /// Nothing but a file may be in the way.
    pub fn put(&self, version: &Version, workspace: &Dir, path: &Path) -> Result<()> {
        let content = self.content(version)?;
        ensure!(
            *version == Version::Absent || !is_behind_link(workspace, path),
            "a link is in the way"
        );
        match version {
            Version::Folder => workspace.create_dir_all(path)?,
            Version::Link(target) => disk::make_parent(workspace, path)
                .and_then(|()| workspace.symlink_contents(target, path))?,
            Version::File { mode, .. } => {
                disk::replace(workspace, path, &content, Some(Permissions::from_mode(*mode)))?
            }
            _ => {}
        }
        Ok(())
    }
}
