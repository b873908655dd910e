//! A transcript is a file of JSON lines that only grows: the session's key, then its entries.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use async_trait::async_trait;
use serde_json::json;

use super::lines;
use crate::{
    ids,
    store::{Claim, Entry, History},
};

/// How an [`Entry::Checkpoint`] starts. No line end can occur within a line.
const CHECKPOINT: &str = "\n{\"checkpoint\":";

pub struct Transcript {
    file: Arc<File>,
    /// A new file is durable only once its folder is.
    unsynced_folder: Option<PathBuf>,
}

pub fn path(sessions_dir: &Path, session: &str) -> PathBuf {
    sessions_dir.join(ids::digest(&[session])).with_extension("jsonl")
}

/// Reads from the last checkpoint, so that the work is bounded however old the session is.
pub fn open(path: &Path, session: &str) -> io::Result<(Transcript, History)> {
    let (file, length) = lines::open(path)?;
    if length == 0 {
        lines::append(&file, &json!({"session": session}))?;
    }
    let start = lines::find_last(&file, length, CHECKPOINT)?.unwrap_or(0);
    let mut history = History::default();
    // The first line is the session's key, or the end of the one before the checkpoint.
    lines::read(&file, start, 1, path, |entry| history.apply(entry))?;
    let unsynced_folder = path.parent().filter(|_| length == 0).map(Path::to_owned);
    Ok((Transcript { file: Arc::new(file), unsynced_folder }, history))
}

#[async_trait]
impl Claim for Transcript {
    /// Writes in place: it only reaches the page cache, and a turn that is stopped then leaves no
    /// write running behind the next claim.
    async fn append(&mut self, entry: &Entry) -> Result<()> {
        Ok(lines::append(&self.file, entry).map(drop)?)
    }

    async fn sync(&mut self) -> Result<()> {
        let (file, folder) = (self.file.clone(), self.unsynced_folder.take());
        let sync = move || {
            file.sync_data()?;
            folder.map_or(Ok(()), |folder| File::open(folder)?.sync_all())
        };
        Ok(tokio::task::spawn_blocking(sync).await??)
    }
}
