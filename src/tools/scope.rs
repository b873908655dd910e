//! Which files a caller may touch.
//!
//! A path is matched to one of the caller's folders, and then opened through that folder's handle.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cap_std::fs::Dir;

use super::Caller;
use crate::{disk, level::Level};

#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    Read,
    Write,
}

/// A path that the caller may use.
pub struct Confined {
    pub root: Dir,
    /// Relative to `root`.
    pub path: PathBuf,
    /// What to put before such a path, so that the caller can pass it back.
    pub prefix: PathBuf,
    root_location: PathBuf,
}

impl Caller {
    /// A relative path starts at the workspace, or for those without it at their own `files`.
    pub(super) fn locate(&self, written: &str, intent: Intent) -> Result<Confined> {
        let own @ [files, home, _] = &self.own_dirs()?;
        // A group has one `home`, whose dotfiles run with the rights of whoever runs a command next.
        let (own, home) =
            if self.level == Level::All { (&own[..], home) } else { (&own[..1], files) };
        let workspace = &self.project.workspace;
        let start = if self.level == Level::None { files } else { workspace };
        let absolute = match Path::new(written).strip_prefix("~") {
            Ok(in_home) => home.join(in_home),
            Err(_) => start.join(written),
        };

        let mut roots = Vec::from_iter(own);
        match (intent, self.level) {
            (Intent::Read, Level::Read | Level::All) => {
                roots.extend([workspace].into_iter().chain(&self.project.readable))
            }
            (Intent::Write, Level::All) => roots.push(workspace),
            _ => {}
        }
        let Some((root, path)) =
            roots.iter().find_map(|root| Some((root, absolute.strip_prefix(root).ok()?)))
        else {
            let verb = if intent == Intent::Read { "read" } else { "write" };
            let allowed: Vec<_> = roots.iter().map(|root| root.to_string_lossy()).collect();
            bail!(
                "Not allowed: with tool level `{}`, this sender can {verb} only in {}",
                self.level,
                allowed.join(", ")
            );
        };
        // A project may name a single file as readable.
        let (root, path) = match (root.parent(), root.file_name()) {
            (Some(parent), Some(name)) if root.is_file() => (parent, Path::new(name)),
            _ if path.as_os_str().is_empty() => (root.as_path(), Path::new(".")),
            _ => (root.as_path(), path),
        };
        Ok(Confined {
            root: disk::open_dir(root)
                .with_context(|| format!("Cannot open {}", root.display()))?,
            path: path.to_owned(),
            root_location: root.to_owned(),
            prefix: if root == start { PathBuf::new() } else { root.to_owned() },
        })
    }
}

impl Confined {
    /// Where it really is, or would be.
    pub fn location(&self) -> PathBuf {
        self.root_location.join(self.resolved())
    }

    /// Keeps the file's mode. A link is written through, not replaced.
    pub fn replace(&self, content: impl AsRef<[u8]>) -> Result<()> {
        let exists = self.root.symlink_metadata(&self.path).is_ok();
        let existing = exists.then(|| self.root.metadata(&self.path)).transpose()?;
        ensure!(!existing.as_ref().is_some_and(|metadata| metadata.is_dir()), "it is a folder");
        disk::replace(
            &self.root,
            &self.resolved(),
            content.as_ref(),
            existing.map(|metadata| metadata.permissions()),
        )
    }

    /// With no link in it, as far as it exists.
    fn resolved(&self) -> PathBuf {
        let resolve = |known: &Path| {
            Some(
                self.root
                    .canonicalize(known)
                    .ok()?
                    .iter()
                    .chain(self.path.strip_prefix(known).ok()?)
                    .filter(|name| *name != ".")
                    .collect(),
            )
        };
        self.path.ancestors().find_map(resolve).unwrap_or_else(|| self.path.clone())
    }
}
