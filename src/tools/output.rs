//! A tool's output: an excerpt for the model, and the whole in a file that the agent can read.
//!
//! The file lies under `~`, which depends on the level, so a guest in a group cannot read there
//! what a colleague's command printed.

use std::io::Write;

use anyhow::Result;
use cap_std::fs::{Dir, File, OpenOptions};

use super::{Caller, excerpt::Excerpt, scope::Intent};
use crate::{ids, store::Outcome};

const FOLDER: &str = ".outputs";
/// Less than this is not worth replacing by a pointer.
const SMALLEST_SAVED: usize = 500;
const LARGEST_SAVED: usize = 64 << 20;
/// For one audience. The oldest go first.
const MAX_FILES: usize = 2000;
const MAX_BYTES: u64 = 256 << 20;

pub struct Output<'a> {
    caller: &'a Caller,
    excerpt: Excerpt,
    saving: Saving,
}

enum Saving {
    /// Too short so far.
    Pending(Vec<u8>),
    Writing {
        folder: Dir,
        name: String,
        file: File,
    },
    Failed,
}

impl<'a> Output<'a> {
    pub fn new(caller: &'a Caller, shown_bytes: usize) -> Self {
        Self { caller, excerpt: Excerpt::new(shown_bytes), saving: Saving::Pending(Vec::new()) }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let room = LARGEST_SAVED.saturating_sub(self.excerpt.total());
        self.excerpt.push(bytes);
        if let Err(error) = self.save(&bytes[..bytes.len().min(room)]) {
            tracing::warn!("could not keep a tool's output: {error:#}");
            self.saving = Saving::Failed;
        }
    }

    pub fn finish(self) -> Outcome {
        let saved_as = match self.saving {
            Saving::Writing { folder, name, .. } => {
                // Now and then is enough, unless this one is large.
                if name.starts_with('A') || self.excerpt.total() > 1 << 20 {
                    tokio::task::spawn_blocking(move || discard_oldest(&folder));
                }
                Some(format!("~/{FOLDER}/{name}"))
            }
            Saving::Pending(_) | Saving::Failed => None,
        };
        let rest = match &saved_as {
            Some(path) if self.excerpt.total() > LARGEST_SAVED => {
                format!("; the first {} MiB are in {path}", LARGEST_SAVED >> 20)
            }
            Some(path) => format!("; all is in {path}"),
            None => String::new(),
        };
        Outcome {
            output: self.excerpt.into_text(&rest),
            failed: false,
            saved_as,
            image: None,
            pause: None,
        }
    }

    fn save(&mut self, bytes: &[u8]) -> Result<()> {
        match &mut self.saving {
            Saving::Pending(start) if self.excerpt.total() < SMALLEST_SAVED => start.extend(bytes),
            Saving::Pending(start) => {
                let home = self.caller.locate("~", Intent::Write)?.root;
                home.create_dir_all(FOLDER)?;
                let (folder, name) = (home.open_dir(FOLDER)?, ids::random_code(7)?);
                let mut file =
                    folder.open_with(&name, OpenOptions::new().write(true).create_new(true))?;
                file.write_all(&[start, bytes].concat())?;
                self.saving = Saving::Writing { folder, name, file };
            }
            Saving::Writing { file, .. } => file.write_all(bytes)?,
            Saving::Failed => {}
        }
        Ok(())
    }
}

fn discard_oldest(folder: &Dir) {
    let entries = folder.entries().into_iter().flatten().flatten();
    let describe = |entry: cap_std::fs::DirEntry| {
        let metadata = entry.metadata().ok()?;
        Some((metadata.modified().ok()?, metadata.len(), entry.file_name()))
    };
    let mut files: Vec<_> = entries.filter_map(describe).collect();
    files.sort_unstable();
    let mut bytes = 0_u64;
    for (newer, (_, length, name)) in files.into_iter().rev().enumerate() {
        bytes = bytes.saturating_add(length);
        if newer >= MAX_FILES || bytes > MAX_BYTES {
            let _ = folder.remove_file(name);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    #[test]
    fn the_oldest_outputs_make_way() {
        let temp = tempfile::tempdir().unwrap();
        for (name, seconds) in [("b", 1), ("c", 2), ("a", 3)] {
            let file = std::fs::File::create(temp.path().join(name)).unwrap();
            file.set_len(MAX_BYTES / 2).unwrap();
            file.set_modified(UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
        }
        discard_oldest(&Dir::open_ambient_dir(temp.path(), cap_std::ambient_authority()).unwrap());
        assert_eq!(
            ["a", "b", "c"].map(|name| temp.path().join(name).exists()),
            [true, false, true]
        );
    }
}
