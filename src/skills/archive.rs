//! Finds skill files, and keeps each version that it has seen under its digest. So the version that
//! an owner trusts stays at hand, whatever has become of the file. All of it blocks.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use cap_std::fs::{Dir, MetadataExt};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::format::looks_like_a_skill;
use crate::{disk, ids};

pub const MAX_FILE_BYTES: usize = 256 << 10;
const MAX_DEPTH: usize = 6;
const MAX_ENTRIES: usize = 5000;

/// By path: the digest of the file's text, or why it cannot be read.
pub type Digests = BTreeMap<String, Result<String, String>>;

/// Changes whenever a file does.
type Stamp = (u64, u64, i64, i64);

#[derive(Serialize, Deserialize)]
pub struct Version {
    /// In the workspace.
    pub path: String,
    pub digest: String,
    pub at: Timestamp,
}

pub struct Archive {
    folder: PathBuf,
    /// `None` for a file that is no skill.
    known: Mutex<HashMap<PathBuf, (Stamp, Option<String>)>>,
}

impl Archive {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, known: Mutex::default() }
    }

    /// The skills under `folder` of `root`, by their paths from `root`.
    pub fn scan(&self, root: &Path, dir: &Dir, folder: &str) -> Digests {
        let note = |path: &Path, is_loose| {
            Some((
                path.to_str()?.trim_start_matches("./").to_owned(),
                self.note(root, dir, path, is_loose)
                    .map_err(|error| error.to_string())
                    .transpose()?,
            ))
        };
        let (mut found, mut waiting, mut visited) =
            (Digests::new(), vec![(PathBuf::from(folder), 0)], 0);
        while let Some((folder, depth)) = waiting.pop().filter(|_| visited < MAX_ENTRIES) {
            visited += 1;
            if let Some(file) = ["SKILL.md", "skill.md", "Skill.md"]
                .iter()
                .map(|name| folder.join(name))
                .find(|file| dir.symlink_metadata(file).is_ok())
            {
                found.extend(note(&file, false));
                continue;
            }
            for entry in disk::entries(dir, &folder) {
                let (name, path) = (entry.file_name(), folder.join(entry.file_name()));
                match dir.metadata(&path) {
                    _ if name.as_encoded_bytes().starts_with(b".") || name == "node_modules" => {}
                    Ok(metadata) if metadata.is_dir() => {
                        waiting.extend((depth < MAX_DEPTH).then_some((path, depth + 1)))
                    }
                    Ok(_)
                        if depth > 0
                            || !path
                                .extension()
                                .is_some_and(|extension| extension.eq_ignore_ascii_case("md")) => {}
                    // A link that leads out is reported too.
                    _ => found.extend(note(&path, true)),
                }
            }
        }
        found
    }

    pub fn text(&self, digest: &str) -> Result<String> {
        Ok(fs::read_to_string(self.folder.join(digest))?)
    }

    /// Returns its digest.
    pub fn keep(&self, text: &str) -> Result<String> {
        let digest = ids::digest(&[text]);
        if !self.folder.join(&digest).exists() {
            disk::replace(&disk::make_dir(&self.folder)?, digest.as_ref(), text.as_bytes(), None)?;
        }
        Ok(digest)
    }

    /// Call with the versions that have just come to be trusted.
    pub fn log(&self, project: &str, files: Digests) -> Result<()> {
        let mut lines = String::new();
        for (path, digest) in files {
            let Ok(digest) = digest else { continue };
            lines += &serde_json::to_string(&Version { path, digest, at: Timestamp::now() })?;
            lines.push('\n');
        }
        if !lines.is_empty() {
            let mut log = File::options().create(true).append(true).open(self.log_of(project))?;
            log.write_all(lines.as_bytes())?;
        }
        Ok(())
    }

    /// The oldest first.
    pub(super) fn versions(&self, project: &str) -> Vec<Version> {
        let log = fs::read_to_string(self.log_of(project)).unwrap_or_default();
        log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    fn log_of(&self, project: &str) -> PathBuf {
        self.folder.join(format!("{project}.jsonl"))
    }

    fn note(&self, root: &Path, dir: &Dir, path: &Path, is_loose: bool) -> Result<Option<String>> {
        let (metadata, location) = (dir.metadata(path)?, root.join(path));
        let stamp = (metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec());
        if let Some((_, digest)) =
            self.known.lock().get(&location).filter(|(known, _)| *known == stamp)
        {
            return Ok(digest.clone());
        }
        ensure!(metadata.len() <= MAX_FILE_BYTES as u64, "it is over {} KiB", MAX_FILE_BYTES >> 10);
        let text =
            String::from_utf8_lossy(&disk::read_start(dir, path, MAX_FILE_BYTES)?).into_owned();
        let digest =
            (!is_loose || looks_like_a_skill(&text)).then(|| self.keep(&text)).transpose()?;
        self.known.lock().insert(location, (stamp, digest.clone()));
        Ok(digest)
    }
}
