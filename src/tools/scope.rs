//! Which files a caller may touch.
//!
//! A path is matched to one of the caller's folders, and then opened through that folder's handle.
//! The kernel refuses any link or `..` that leads out, so no check can go stale.

use std::{
    fs, io,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use cap_std::{
    ambient_authority,
    fs::{Dir, File, OpenOptions, OpenOptionsExt},
};
use parking_lot::{Mutex, MutexGuard};

use super::Caller;
use crate::{ids, level::Level};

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
            root: Dir::open_ambient_dir(root, ambient_authority())
                .with_context(|| format!("Cannot open {}", root.display()))?,
            path: path.to_owned(),
            prefix: if root == start { PathBuf::new() } else { root.to_owned() },
        })
    }
}

/// Refuses pipes and devices, on which a read could wait for ever.
pub fn open_regular(dir: &Dir, path: &Path) -> io::Result<File> {
    let file = dir.open_with(path, OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK))?;
    match file.metadata()?.file_type() {
        kind if kind.is_file() => Ok(file),
        kind if kind.is_dir() => Err(io::Error::other("it is a folder; list it with glob")),
        _ => Err(io::Error::other("it is not a regular file")),
    }
}

/// To hold while a file is changed, so that two chats' edits to it both survive.
pub fn lock_writes() -> MutexGuard<'static, ()> {
    static LOCK: Mutex<()> = Mutex::new(());
    LOCK.lock()
}

impl Confined {
    /// Writes beside the file and renames, so that a crash or a full disk leaves the old text.
    pub fn replace(&self, content: impl AsRef<[u8]>) -> Result<()> {
        // A link is written through, not replaced.
        let exists = self.root.symlink_metadata(&self.path).is_ok();
        let target = if exists { self.root.canonicalize(&self.path)? } else { self.path.clone() };
        if self.root.is_dir(&target) {
            bail!("it is a folder");
        }
        if let Some(parent) = target.parent().filter(|parent| !parent.as_os_str().is_empty()) {
            self.root.create_dir_all(parent)?;
        }
        let draft = target.with_file_name(format!(".parlor-{}", ids::random_code(12)?));
        let mut file =
            self.root.open_with(&draft, OpenOptions::new().write(true).create_new(true))?;
        let mut finish = || {
            if exists {
                file.set_permissions(self.root.metadata(&target)?.permissions())?;
            }
            file.write_all(content.as_ref())?;
            self.root.rename(&draft, &self.root, &target)
        };
        Ok(finish().inspect_err(|_| drop(self.root.remove_file(&draft)))?)
    }
}
