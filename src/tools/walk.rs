//! Lists the files under a folder, in order, as git would see them.
//!
//! `ignore`'s own walker opens ordinary paths, which a command could swap for links under it. This
//! one goes from handle to handle, and follows no link.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    sync::Arc,
    vec,
};

use anyhow::{Context, Result};
use cap_std::fs::Dir;
use globset::{GlobBuilder, GlobMatcher};

use super::{Deadline, scope::Confined};
use crate::disk::Ignores;

pub const OUT_OF_TIME: &str = "[The search ran out of time. Narrow it.]";
const MAX_DEPTH: usize = 64;

pub struct Found {
    pub dir: Arc<Dir>,
    /// In `dir`.
    pub name: OsString,
    /// As the caller would write it.
    pub shown: PathBuf,
}

/// It ends early once the deadline has passed.
pub struct Walk<'a> {
    start: &'a Confined,
    base: PathBuf,
    pattern: Option<Pattern>,
    deadline: &'a Deadline,
    /// From the base down to the current folder.
    folders: Vec<Folder>,
    single_file: Option<Found>,
}

struct Folder {
    dir: Arc<Dir>,
    path: PathBuf,
    ignores: Ignores,
    /// Each with whether it is a folder.
    entries: vec::IntoIter<(OsString, bool)>,
}

struct Pattern {
    matcher: GlobMatcher,
    /// With no slash, it matches names at any depth.
    is_for_names: bool,
    is_negated: bool,
}

impl Pattern {
    /// It may start with `!`, and may be several between commas.
    fn new(written: &str) -> Result<Self> {
        let glob = written.trim_start_matches('!').trim_start_matches("./");
        let glob = if glob.contains(',') && !glob.contains('{') {
            format!("{{{}}}", glob.replace(", ", ","))
        } else {
            glob.to_owned()
        };
        let matcher = GlobBuilder::new(&glob).literal_separator(true).build()?.compile_matcher();
        Ok(Self {
            matcher,
            is_for_names: !written.contains('/'),
            is_negated: written.starts_with('!'),
        })
    }

    fn matches(&self, folder: &Path, name: &Path) -> bool {
        self.is_negated
            != if self.is_for_names {
                self.matcher.is_match(name)
            } else {
                self.matcher.is_match(folder.join(name))
            }
    }
}

impl<'a> Walk<'a> {
    pub fn new(start: &'a Confined, pattern: Option<&str>, deadline: &'a Deadline) -> Result<Self> {
        let cannot_open = || format!("Cannot open {}", start.prefix.join(&start.path).display());
        let base = start.root.canonicalize(&start.path).with_context(cannot_open)?;
        let pattern = pattern.map(Pattern::new);
        let path = base.strip_prefix(".").unwrap_or(&base).to_owned();
        let mut walk = Self {
            start,
            base: path.clone(),
            pattern: pattern.transpose()?,
            deadline,
            folders: Vec::new(),
            single_file: None,
        };
        if start.root.is_dir(&base) {
            let above = path.ancestors().skip(1).collect::<Vec<_>>().into_iter().rev();
            let ignores =
                above.fold(Ignores::default(), |outer, folder| outer.within(&start.root, folder));
            walk.enter(start.root.open_dir(&base).with_context(cannot_open)?, path, ignores);
        } else {
            walk.single_file = Some(Found {
                dir: Arc::new(start.root.try_clone()?),
                shown: start.prefix.join(&base),
                name: base.into(),
            });
        }
        Ok(walk)
    }

    fn enter(&mut self, dir: Dir, path: PathBuf, mut ignores: Ignores) {
        let describe = |entry: cap_std::fs::DirEntry| {
            let kind = entry.file_type().ok().filter(|kind| kind.is_dir() || kind.is_file())?;
            Some((entry.file_name(), kind.is_dir()))
        };
        let mut entries: Vec<_> =
            dir.entries().into_iter().flatten().flatten().filter_map(describe).collect();
        entries.sort_unstable();
        if entries.iter().any(|(name, _)| Ignores::FILES.iter().any(|file| name == file)) {
            ignores = ignores.within(&self.start.root, &path);
        }
        self.folders.push(Folder {
            dir: Arc::new(dir),
            path,
            ignores,
            entries: entries.into_iter(),
        });
    }
}

impl Iterator for Walk<'_> {
    type Item = Found;

    fn next(&mut self) -> Option<Found> {
        loop {
            let depth = self.folders.len();
            let Some(folder) = self.folders.last_mut() else { return self.single_file.take() };
            let Some((name, is_dir)) = folder.entries.next() else {
                self.folders.pop();
                if self.deadline.has_passed() {
                    self.folders.clear();
                }
                continue;
            };
            let is_wanted = |pattern: &Pattern| {
                pattern.matches(
                    folder.path.strip_prefix(&self.base).unwrap_or(&folder.path),
                    name.as_ref(),
                )
            };
            if !is_dir && !self.pattern.as_ref().is_none_or(is_wanted) {
                continue;
            }
            let path = folder.path.join(Path::new(&name));
            if folder.ignores.cover(&path, is_dir) {
                continue;
            }
            if !is_dir {
                return Some(Found {
                    dir: folder.dir.clone(),
                    name,
                    shown: self.start.prefix.join(path),
                });
            }
            if let Some(inner) = folder.dir.open_dir(&name).ok().filter(|_| depth < MAX_DEPTH) {
                let ignores = folder.ignores.clone();
                self.enter(inner, path, ignores);
            }
        }
    }
}
