use std::{fs, io, path::PathBuf, sync::Arc};

use jiff::Timestamp;

use crate::{
    changes::{Heading, Tasks, Trash},
    config::Project,
    level::Level,
    memory::Memory,
    store::{Account, TaskId},
};

/// On whose behalf a tool runs, and for what.
#[derive(Clone)]
pub struct Caller {
    pub task: TaskId,
    /// The start of the request.
    pub title: String,
    pub session: String,
    pub account: Account,
    pub level: Level,
    /// Set for a skill's sub-agent.
    pub forbidden_tools: Option<Vec<String>>,
    /// So that a question can be answered.
    pub is_person: bool,
    /// Only an owner can ever see this session.
    pub owners_own: bool,
    /// Others speak in this session too.
    pub shares_session: bool,
    pub project: Arc<Project>,
    /// Holds all that belongs to the audience. Its tools reach only [`Self::own_dirs`].
    pub audience_dir: PathBuf,
}

impl Caller {
    /// The audience's `files`, `home` and `tmp`, which are made on first use.
    pub(super) fn own_dirs(&self) -> io::Result<[PathBuf; 3]> {
        let dirs = ["files", "home", "tmp"].map(|name| self.audience_dir.join(name));
        if !dirs.iter().all(|dir| dir.is_dir()) {
            dirs.iter().try_for_each(fs::create_dir_all)?;
        }
        Ok(dirs)
    }

    /// For what the audience has of one kind in this project.
    pub(super) fn folder(&self, kind: &str) -> PathBuf {
        self.audience_dir.join(kind).join(&self.project.name)
    }

    pub(super) fn tasks(&self) -> Tasks {
        Tasks { folder: self.folder("tasks"), workspace: self.project.workspace.clone() }
    }

    pub fn memory(&self) -> Memory {
        Memory(self.audience_dir.join("memory"))
    }

    pub fn project_memory(&self) -> Memory {
        Memory(self.audience_dir.with_file_name("memory").join(&self.project.name))
    }

    pub(super) fn trash(&self) -> Trash {
        Trash(self.folder("trash"))
    }

    pub(super) fn heading(&self) -> Heading {
        Heading {
            id: self.task.0,
            at: Timestamp::now(),
            person: self.account.person.clone(),
            title: self.title.clone(),
        }
    }
}
