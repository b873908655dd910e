use std::{path::Path, sync::Arc};

use cap_std::fs::Dir;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

const MAX_FILE_BYTES: usize = 256 << 10;

/// The ignore rules that hold in one folder: its own, and those of the folders above it.
#[derive(Clone, Default)]
pub struct Ignores(Vec<Arc<Gitignore>>);

impl Ignores {
    pub const FILES: [&str; 2] = [".gitignore", ".ignore"];

    /// For a folder directly under this one. Paths start at `root`.
    pub fn within(&self, root: &Dir, folder: &Path) -> Self {
        let mut rules = GitignoreBuilder::new(folder);
        for bytes in Self::FILES
            .iter()
            .flat_map(|name| super::read_start(root, &folder.join(name), MAX_FILE_BYTES))
        {
            for line in String::from_utf8_lossy(&bytes).lines() {
                // As for git, a bad line is no rule.
                let _ = rules.add_line(None, line.trim_start_matches('\u{feff}'));
            }
        }
        let own = rules.build().ok().filter(|rules| !rules.is_empty()).map(Arc::new);
        Self(self.0.iter().cloned().chain(own).collect())
    }

    /// For an entry of this folder. The innermost rule that speaks of it decides.
    pub fn cover(&self, path: &Path, is_dir: bool) -> bool {
        let mut verdicts = self.0.iter().rev().map(|rules| rules.matched(path, is_dir));
        path.ends_with(".git")
            || verdicts
                .find(|verdict| !verdict.is_none())
                .is_some_and(|verdict| verdict.is_ignore())
    }
}
