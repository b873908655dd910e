//! Lists the files under a folder, in order, as git would see them.
//!
//! `ignore`'s own walker opens ordinary paths, which a command could swap for links under it. This
//! one goes from handle to handle, and follows no link.

use std::{
    io::Read,
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use cap_std::fs::Dir;
use globset::{GlobBuilder, GlobMatcher};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::{
    Deadline,
    scope::{Confined, open_regular},
};

const MAX_DEPTH: usize = 64;
const MAX_IGNORE_FILE_BYTES: u64 = 256 << 10;

pub struct Found<'a> {
    pub dir: &'a Dir,
    /// In `dir`.
    pub name: &'a Path,
    /// As the caller would write it.
    pub shown: PathBuf,
}

/// Visits the files at or under `start` that match `pattern`. A pattern with no slash matches names
/// at any depth. Returns a note if the walk ran out of time.
pub fn walk(
    start: &Confined,
    pattern: Option<&str>,
    deadline: &Deadline,
    visit: &mut dyn FnMut(Found<'_>) -> ControlFlow<()>,
) -> Result<Option<&'static str>> {
    let cannot_open = || format!("Cannot open {}", start.prefix.join(&start.path).display());
    let base = start.root.canonicalize(&start.path).with_context(cannot_open)?;
    if !start.root.is_dir(&base) {
        let _ = visit(Found { dir: &start.root, name: &base, shown: start.prefix.join(&base) });
        return Ok(None);
    }
    let dir = start.root.open_dir(&base).with_context(cannot_open)?;
    let base = base.strip_prefix(".").unwrap_or(&base);
    let above = base.ancestors().skip(1).collect::<Vec<_>>().into_iter().rev();
    let mut walk = Walk {
        start,
        base,
        pattern: pattern.map(matcher).transpose()?,
        ignores: above.map(|folder| ignore_rules(&start.root, folder)).collect(),
        deadline,
        visit,
    };
    let stopped_early = walk.descend(&dir, base).is_break();
    Ok((stopped_early && deadline.has_passed())
        .then_some("[The search ran out of time. Narrow it.]"))
}

fn matcher(pattern: &str) -> Result<GlobMatcher> {
    let anchored = if pattern.contains('/') {
        pattern.trim_start_matches("./").to_owned()
    } else {
        format!("**/{pattern}")
    };
    Ok(GlobBuilder::new(&anchored).literal_separator(true).build()?.compile_matcher())
}

fn ignore_rules(root: &Dir, folder: &Path) -> Gitignore {
    let mut bytes = Vec::new();
    for name in [".gitignore", ".ignore"] {
        if let Ok(file) = open_regular(root, &folder.join(name)) {
            let _ = file.take(MAX_IGNORE_FILE_BYTES).read_to_end(&mut bytes);
            bytes.push(b'\n');
        }
    }
    let mut rules = GitignoreBuilder::new(Path::new("/").join(folder));
    for line in String::from_utf8_lossy(&bytes).lines() {
        // As for git, a bad line is no rule.
        let _ = rules.add_line(None, line.trim_start_matches('\u{feff}'));
    }
    rules.build().unwrap_or_else(|_| Gitignore::empty())
}

struct Walk<'a> {
    start: &'a Confined,
    base: &'a Path,
    pattern: Option<GlobMatcher>,
    /// From the root down to the current folder.
    ignores: Vec<Gitignore>,
    deadline: &'a Deadline,
    visit: &'a mut dyn FnMut(Found<'_>) -> ControlFlow<()>,
}

impl Walk<'_> {
    fn descend(&mut self, dir: &Dir, folder: &Path) -> ControlFlow<()> {
        self.ignores.push(ignore_rules(&self.start.root, folder));
        let entries = dir.entries().into_iter().flatten().flatten();
        let mut entries: Vec<_> = entries
            .filter_map(|entry| Some((entry.file_name(), entry.file_type().ok()?)))
            .collect();
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));

        for (name, kind) in entries {
            if self.deadline.has_passed() {
                return ControlFlow::Break(());
            }
            let path = folder.join(&name);
            if name == ".git" || self.is_ignored(&path, kind.is_dir()) {
                continue;
            }
            if kind.is_dir() && self.ignores.len() < MAX_DEPTH {
                if let Ok(inner) = dir.open_dir(&name) {
                    self.descend(&inner, &path)?;
                }
            } else if kind.is_file() && self.is_wanted(&path) {
                (self.visit)(Found {
                    dir,
                    name: name.as_ref(),
                    shown: self.start.prefix.join(path),
                })?;
            }
        }
        self.ignores.pop();
        ControlFlow::Continue(())
    }

    /// The innermost rule that speaks of the path decides.
    fn is_ignored(&self, path: &Path, is_dir: bool) -> bool {
        let path = Path::new("/").join(path);
        let mut verdicts = self.ignores.iter().rev().map(|rules| rules.matched(&path, is_dir));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }

    fn is_wanted(&self, path: &Path) -> bool {
        let below_base = path.strip_prefix(self.base).unwrap_or(path);
        self.pattern.as_ref().is_none_or(|pattern| pattern.is_match(below_base))
    }
}
