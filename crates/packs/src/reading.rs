//! Finds the skills in a folder or an archive. Only regular files count, so no link can lead out.

use std::{
    collections::BTreeMap,
    fs,
    io::{Cursor, Read},
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use flate2::read::GzDecoder;
use zip::ZipArchive;

use crate::{
    Pack,
    pack::{File, MAIN_FILE, SIGNATURE_FILE},
};

/// Of a source, packed or unpacked.
pub const MAX_BYTES: usize = 64 << 20;
const MAX_FILES: usize = 10_000;

impl Pack {
    pub fn all_in_folder(root: &Path) -> Result<Vec<Self>> {
        let (mut tree, mut waiting) = (Tree::default(), vec![root.to_owned()]);
        while let Some(folder) = waiting.pop() {
            for entry in fs::read_dir(folder)? {
                let entry = entry?;
                let (path, metadata) = (entry.path(), entry.metadata()?);
                if metadata.is_file() {
                    let inner = path.strip_prefix(root.parent().unwrap_or(root))?;
                    tree.add(inner, metadata.permissions().mode(), fs::File::open(&path)?)?;
                } else if metadata.is_dir() && entry.file_name() != ".git" {
                    waiting.push(path);
                }
            }
        }
        tree.into_packs()
    }

    pub fn all_in_archive(bytes: &[u8]) -> Result<Vec<Self>> {
        let mut tree = Tree::default();
        match bytes {
            [b'P', b'K', ..] => {
                let mut zip = ZipArchive::new(Cursor::new(bytes))?;
                for index in 0..zip.len() {
                    let entry = zip.by_index(index)?;
                    if entry.is_file() {
                        let path = PathBuf::from(entry.name()?.replace('\\', "/"));
                        tree.add(&path, entry.unix_mode().unwrap_or(0), entry)?;
                    }
                }
            }
            [0x1f, 0x8b, ..] => {
                // Entries that are passed over count too, with room for the headers.
                let unpacked = GzDecoder::new(bytes).take(2 * MAX_BYTES as u64);
                for entry in tar::Archive::new(unpacked).entries()? {
                    let entry = entry?;
                    if entry.header().entry_type().is_file() {
                        let (path, mode) = (entry.path()?.into_owned(), entry.header().mode()?);
                        tree.add(&path, mode, entry)?;
                    }
                }
            }
            _ => bail!("it is neither a zip nor a tar.gz archive"),
        }
        tree.into_packs()
    }
}

#[derive(Default)]
struct Tree {
    files: BTreeMap<PathBuf, File>,
    bytes: usize,
}

impl Tree {
    fn add(&mut self, path: &Path, mode: u32, content: impl Read) -> Result<()> {
        let path: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
        let stays_within = path.components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(stays_within, "{} leads out of it", path.display());

        let mut bytes = Vec::new();
        self.bytes += content.take((MAX_BYTES - self.bytes) as u64 + 1).read_to_end(&mut bytes)?;
        ensure!(self.bytes <= MAX_BYTES, "it holds over {} MiB", MAX_BYTES >> 20);
        ensure!(self.files.len() < MAX_FILES, "it holds over {MAX_FILES} files");

        let is_main = path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(MAIN_FILE));
        let path = if is_main { path.with_file_name(MAIN_FILE) } else { path };
        self.files.insert(path, File { bytes, is_executable: mode & 0o100 != 0 });
        Ok(())
    }

    /// A skill within another is one of its files. Hidden files, such as `.env`, are left out.
    fn into_packs(self) -> Result<Vec<Pack>> {
        let is_skill = |folder: &&Path| self.files.contains_key(&folder.join(MAIN_FILE));
        let mut packs = BTreeMap::new();
        for (path, file) in &self.files {
            let Some(folder) = path.ancestors().filter(is_skill).last() else { continue };
            let inner = path.strip_prefix(folder)?;
            let is_hidden = inner.iter().any(|name| name.as_encoded_bytes().starts_with(b"."));
            if !is_hidden || inner == Path::new(SIGNATURE_FILE) {
                let pack = packs.entry(folder).or_insert_with(|| Pack {
                    folder: folder.file_name().unwrap_or_default().to_string_lossy().into_owned(),
                    files: BTreeMap::new(),
                });
                pack.files.insert(inner.to_owned(), file.clone());
            }
        }
        let packs = Vec::from_iter(packs.into_values());
        Some(packs).filter(|packs| !packs.is_empty()).context("it holds no SKILL.md")
    }
}
