//! A tool's output: an excerpt for the model, and the whole in a file that the agent can read.
//!
//! The file lies under `~`, which depends on the level, so a guest in a group cannot read there
//! what a colleague's command printed.

use std::io::Write;

use anyhow::Result;
use cap_std::fs::{Dir, File, OpenOptions};

use super::{Caller, excerpt::Excerpt, scope::Intent};
use crate::{disk::Retention, ids, store::Outcome};

const FOLDER: &str = ".outputs";
/// Less than this is not worth replacing by a pointer.
const SMALLEST_SAVED: usize = 500;
const LARGEST_SAVED: usize = 64 << 20;
/// For one audience.
const RETENTION: Retention = Retention { entries: 2000, bytes: 256 << 20, days: 90 };

pub struct Output {
    caller: Caller,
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

impl Output {
    pub fn new(caller: Caller, shown_bytes: usize) -> Self {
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
                    tokio::task::spawn_blocking(move || RETENTION.apply(&folder));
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
        Outcome { output: self.excerpt.into_text(&rest), saved_as, ..Outcome::default() }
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
