//! Sees each change to the workspace just before it happens, for undo and the trash. It grants
//! nothing: the call then goes on to the broker or to Landlock.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use cap_std::fs::Dir;
use libc::*;

use super::{
    call::{Call, Held, Name},
    plan::{Confinement, Keeping, Report},
};
use crate::{
    changes::{Batch, Keeper, MAX_FILE_BYTES, Taken},
    disk,
};

#[derive(Clone, Copy)]
pub enum Effect {
    /// On the file that a link leads to.
    Alters(Name),
    /// On the name itself.
    Enters(Name),
    MakesFolder(Name),
    Unlinks(Name),
    Moves(Name, Name),
}

/// Those that open a file come here only if they open it for writing.
pub const CALLS: &[(c_long, Effect)] = {
    use Effect::*;
    &[
        (SYS_openat, Alters(Name::at(0))),
        (SYS_truncate, Alters(Name::path(0))),
        (SYS_fchmod, Alters(Name::DESCRIPTOR)),
        (SYS_fchmodat, Alters(Name::at(0))),
        (SYS_symlinkat, Enters(Name::at(1))),
        (SYS_linkat, Enters(Name::at(2))),
        (SYS_mkdirat, MakesFolder(Name::at(0))),
        (SYS_unlinkat, Unlinks(Name::at(0))),
        (SYS_renameat, Moves(Name::at(0), Name::at(2))),
        (SYS_renameat2, Moves(Name::at(0), Name::at(2))),
        #[cfg(target_arch = "x86_64")]
        (SYS_open, Alters(Name::path(0))),
        #[cfg(target_arch = "x86_64")]
        (SYS_creat, Alters(Name::path(0))),
        #[cfg(target_arch = "x86_64")]
        (SYS_chmod, Alters(Name::path(0))),
        #[cfg(target_arch = "x86_64")]
        (SYS_symlink, Enters(Name::path(1))),
        #[cfg(target_arch = "x86_64")]
        (SYS_link, Enters(Name::path(1))),
        #[cfg(target_arch = "x86_64")]
        (SYS_rmdir, Enters(Name::path(0))),
        #[cfg(target_arch = "x86_64")]
        (SYS_mkdir, MakesFolder(Name::path(0))),
        #[cfg(target_arch = "x86_64")]
        (SYS_unlink, Unlinks(Name::path(0))),
        #[cfg(target_arch = "x86_64")]
        (SYS_rename, Moves(Name::path(0), Name::path(1))),
    ]
};

pub struct Witness {
    workspace: PathBuf,
    keeper: Keeper,
    trash: Batch,
    reported: Vec<(Taken, bool)>,
}

impl Witness {
    pub fn new(Keeping { workspace, task_folder, trash }: Keeping) -> io::Result<Self> {
        let keeper = Keeper::new(&workspace, &task_folder)?;
        Ok(Self { workspace, keeper, trash: trash.new_batch(), reported: Vec::new() })
    }

    /// Returns whether the call has been carried out here.
    pub fn observe(&mut self, call: &Call, confinement: Option<&Confinement>) -> Option<bool> {
        let (_, effect) = CALLS.iter().find(|(number, _)| *number == call.number)?;
        let entry = |name| call.entry(name).ok().map(|(folder, name)| folder.location.join(name));
        match *effect {
            Effect::Alters(name) => self.touch(
                &call.open(name, true).ok().map(|held| held.location).or_else(|| entry(name))?,
                false,
            ),
            Effect::Enters(name) => self.touch(&entry(name)?, false),
            Effect::MakesFolder(name) => {
                self.touch(&entry(name).filter(|folder| !folder.exists())?, true)
            }
            Effect::Moves(from, to) => {
                let (folder, name) = call.entry(from).ok()?;
                // The names in a folder that the command cannot read must not show in its task.
                if confinement.is_none_or(|confinement| confinement.lets_write(&folder.location)) {
                    self.touch_both(folder, name.into(), entry(to)?);
                }
            }
            Effect::Unlinks(name) => {
                let location = entry(name)?;
                self.touch(&location, false);
                // Other programs delete their own scratch files, which nobody wants back.
                return call.is_by("rm").then(|| self.discard(&location))?;
            }
        }
        Some(false)
    }

    /// From now on, changes belong to another task.
    pub fn redirect(&mut self, task_folder: &Path) -> io::Result<()> {
        self.keeper = Keeper::new(&self.workspace, task_folder)?;
        Report::Redirected.send();
        Ok(())
    }

    fn covers(&mut self, location: &Path, is_folder: bool) -> bool {
        location.strip_prefix(&self.workspace).is_ok_and(|path| self.keeper.covers(path, is_folder))
    }

    fn touch(&mut self, location: &Path, becomes_folder: bool) {
        if self.covers(location, becomes_folder || is_folder(location)) {
            self.save(location);
        }
    }

    fn save(&mut self, location: &Path) {
        let Ok(path) = location.strip_prefix(&self.workspace) else { return };
        if let Some(version) = self.keeper.save(path) {
            Report::Touching(path.to_owned(), version).send();
            if self.keeper.is_full() {
                Report::Overflowed.send();
            }
        }
    }

    /// Moving a folder changes every path under it.
    fn touch_both(&mut self, Held { file, location }: Held, moved: PathBuf, to: PathBuf) {
        let (source, mut waiting) = (Dir::from(file), vec![(moved.clone(), to)]);
        while let Some((name, to)) = waiting.pop().filter(|_| !self.keeper.is_full()) {
            let (from, is_folder) = (
                location.join(&name),
                source.symlink_metadata(&name).is_ok_and(|metadata| metadata.is_dir()),
            );
            // With only one end saved, undo would lose the file.
            let is_covered = self.covers(&from, is_folder) || self.covers(&to, is_folder);
            let is_large = source
                .symlink_metadata(&name)
                .is_ok_and(|metadata| !is_folder && metadata.len() > MAX_FILE_BYTES as u64);
            let ends = [&from, &to].map(|end| end.strip_prefix(&self.workspace).ok()?.to_str());
            if (if is_covered { is_large } else { name != moved })
                && !to.exists()
                && let [Some(from), Some(to)] = ends
            {
                Report::Carrying(from.into(), to.into()).send();
                continue;
            }
            if !is_covered {
                continue;
            }
            self.save(&from);
            self.save(&to);
            if is_folder {
                let inner = disk::entries(&source, &name).map(|entry| entry.file_name());
                waiting.extend(inner.map(|inner| (name.join(&inner), to.join(&inner))));
            }
        }
    }

    fn discard(&mut self, location: &Path) -> Option<bool> {
        let path = location.strip_prefix(&self.workspace).ok()?;
        if is_folder(location) {
            return self.trash.note_folder(path).ok().and(None);
        }
        let is_in_ignored_folder = self.keeper.is_in_ignored_folder(path);
        let taken = self.trash.take(&self.keeper.workspace, path, is_in_ignored_folder).ok()?;
        if !self.reported.contains(&(taken, is_in_ignored_folder)) {
            self.reported.push((taken, is_in_ignored_folder));
            Report::Trashed(path.to_string_lossy().into_owned(), taken).send();
        }
        Some(taken == Taken::Moved)
    }
}

fn is_folder(location: &Path) -> bool {
    fs::symlink_metadata(location).is_ok_and(|metadata| metadata.is_dir())
}
