use std::{
    collections::{HashMap, HashSet},
    io,
    path::{Path, PathBuf},
};

use cap_std::fs::Dir;

use super::version::{Vault, Version};
use crate::disk::{self, Ignores};

/// Rebuilt by their tools, and often in a workspace that has no ignore file.
const GENERATED: [&str; 3] = ["node_modules", "__pycache__", ".venv"];
const MAX_PATHS: usize = 20_000;

/// Saves what is at a path of the workspace, the first time that one call is about to change it.
pub struct Keeper {
    pub workspace: Dir,
    vault: Vault,
    seen: HashSet<PathBuf>,
    /// By folder. `None` for one that is ignored whole.
    ignores: HashMap<PathBuf, Option<Ignores>>,
}

impl Keeper {
    pub fn new(workspace: &Path, task_folder: &Path) -> io::Result<Self> {
        let (seen, ignores) = Default::default();
        Ok(Self {
            workspace: disk::open_dir(workspace)?,
            vault: Vault::new(task_folder.to_owned()),
            seen,
            ignores,
        })
    }

    /// `None` if it has been saved already, or cannot be.
    pub fn save(&mut self, path: &Path) -> Option<Version> {
        if self.is_full()
            || self.seen.contains(path)
            || path.to_str().is_none()
            || path.file_name().is_none()
        {
            return None;
        }
        self.seen.insert(path.to_owned());
        Some(self.vault.keep(&self.workspace, path))
    }

    pub fn is_full(&self) -> bool {
        self.seen.len() >= MAX_PATHS
    }

    pub fn covers(&mut self, path: &Path, is_folder: bool) -> bool {
        let rules = path.parent().and_then(|folder| self.rules_in(folder));
        rules.is_some_and(|rules| {
            !GENERATED.iter().any(|name| path.ends_with(name)) && !rules.cover(path, is_folder)
        })
    }

    pub fn is_in_ignored_folder(&mut self, path: &Path) -> bool {
        path.parent().and_then(|folder| self.rules_in(folder)).is_none()
    }

    fn rules_in(&mut self, folder: &Path) -> Option<Ignores> {
        let (mut rules, mut path) = (Ignores::default(), PathBuf::new());
        // From the top, so that nothing is remembered of what lies under an ignored folder.
        for name in [Path::new("").as_os_str()].into_iter().chain(folder) {
            path.push(name);
            let own = || {
                let is_ignored = !name.is_empty()
                    && (GENERATED.iter().any(|generated| name == *generated)
                        || rules.cover(&path, true));
                (!is_ignored).then(|| rules.within(&self.workspace, &path))
            };
            rules = self.ignores.entry(path.clone()).or_insert_with(own).clone()?;
        }
        Some(rules)
    }
}
