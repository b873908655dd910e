//! What the server and a warden tell each other, in lines of JSON.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::Landlock;
use crate::changes::{Taken, Trash, Version};

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub script: String,
    pub cwd: PathBuf,
    /// The whole environment.
    pub env: Vec<(String, String)>,
    pub confinement: Option<Confinement>,
    pub allowance: Allowance,
    pub keeping: Option<Keeping>,
}

#[derive(Serialize, Deserialize)]
pub struct Confinement {
    pub landlock: Landlock,
    pub listable: Vec<PathBuf>,
    pub access: Access,
}

impl Confinement {
    pub(super) fn lets_write(&self, location: &Path) -> bool {
        self.access.writable.iter().any(|folder| location.starts_with(folder))
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Access {
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    pub network: Network,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Network {
    #[default]
    Off,
    /// It can connect to nothing, but may listen on a Unix socket, as Chromium insists on doing.
    ListenOnly,
    On,
}

/// For all of a command's processes together.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Allowance {
    pub megabytes: u64,
    pub processes: usize,
}

/// Where to save what a command changes or removes.
#[derive(Serialize, Deserialize)]
pub struct Keeping {
    pub workspace: PathBuf,
    pub task_folder: PathBuf,
    pub trash: Trash,
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// A path of the workspace is about to change, and this is what it held.
    Touching(PathBuf, Version),
    /// Something that is ignored or too large to copy is about to be moved, from one path to another.
    Carrying(PathBuf, PathBuf),
    /// No more paths are saved.
    Overflowed,
    /// It has read a line with another task's folder, and saves there from now on.
    Redirected,
    /// Sent for the first file of each kind.
    Trashed(String, Taken),
    /// Why the command was ended.
    Exceeded(String),
    EndedStragglers,
    /// The end of the error stream of a command that has no terminal, or why it could not be run.
    Complaint(String),
}

impl Report {
    pub(super) fn send(&self) {
        let line = serde_json::to_string(self).unwrap_or_default() + "\n";
        let _ = io::stderr().write_all(line.as_bytes());
    }
}
