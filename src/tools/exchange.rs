//! Files that people send to the agent, and that it sends to them. All of it blocks.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use parlor_channel::{File, MAX_FILE_BYTES};

use super::{
    Caller,
    scope::{Confined, Intent},
};
use crate::{disk, ids};

const MAX_NAME_BYTES: usize = 120;

impl Caller {
    /// Stores a file in a folder of its own among the audience's files, and returns its path.
    pub fn keep(&self, folder: &str, file: &File) -> Result<PathBuf> {
        let path = self.audience_dir.join("files").join(folder).join(safe_name(&file.name));
        self.locate(&path.to_string_lossy(), Intent::Write)?.replace(&file.bytes)?;
        Ok(path)
    }

    /// For a file that a tool has made or fetched.
    pub(super) fn keep_result(&self, file: &File) -> Result<String> {
        Ok(self
            .keep(&format!("{}-{}", self.task.0, ids::random_code(4)?), file)?
            .to_string_lossy()
            .into_owned())
    }

    /// What was kept in that folder before a restart.
    pub fn kept(&self, folder: &str) -> Option<(PathBuf, File)> {
        let folder = self.audience_dir.join("files").join(folder);
        let Confined { root, path, .. } = self.locate(folder.to_str()?, Intent::Read).ok()?;
        let mut names = root.read_dir(path).ok()?.flatten().map(|entry| entry.file_name());
        let path = folder.join(names.find(|name| !name.as_encoded_bytes().starts_with(b"."))?);
        let file = self.read_whole(path.to_str()?).ok()?;
        Some((path, file))
    }

    /// Copies a file that the caller may read to where no tool can change it before it is sent.
    pub fn copy_for_sending(&self, folder: &str, written: &str) -> Result<PathBuf> {
        self.stage(folder, self.read_whole(written)?)
    }

    pub fn stage(&self, folder: &str, File { name, bytes }: File) -> Result<PathBuf> {
        let folder = self.audience_dir.join("outgoing").join(folder);
        fs::create_dir_all(&folder)?;
        fs::write(folder.join(&name), bytes)?;
        Ok(folder.join(name))
    }

    fn read_whole(&self, written: &str) -> Result<File> {
        let Confined { root, path, .. } = self.locate(written, Intent::Read)?;
        let bytes = disk::read_start(&root, &path, MAX_FILE_BYTES + 1)?;
        ensure!(bytes.len() <= MAX_FILE_BYTES, File::too_large());
        ensure!(!bytes.is_empty(), "it is empty");
        let name = Path::new(written).file_name().context("it is a folder")?;
        Ok(File { name: safe_name(&name.to_string_lossy()), bytes: bytes.into() })
    }
}

/// The end of the name, which tells the type, with nothing that a shell or a path would act on.
fn safe_name(name: &str) -> String {
    let name = name.rsplit(['/', '\\']).next().unwrap_or_default();
    let name = name.replace(|c: char| !c.is_alphanumeric() && !" ._-+,=@".contains(c), "_");
    let start = name.ceil_char_boundary(name.len().saturating_sub(MAX_NAME_BYTES));
    let name = name[start..].trim_start_matches(['.', '-', ' ']).trim_end();
    if name.is_empty() { "file" } else { name }.to_owned()
}
