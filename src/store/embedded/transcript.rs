//! A transcript is a file of JSON lines that only grows: the session's key, then its entries.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Read, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use async_trait::async_trait;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use crate::{
    ids,
    store::{Claim, Entry},
};

pub struct Transcript {
    file: Arc<File>,
    /// A new file is durable only once its folder is.
    unsynced_folder: Option<PathBuf>,
}

pub fn path(sessions_dir: &Path, session: &str) -> PathBuf {
    sessions_dir.join(ids::digest(&[session])).with_extension("jsonl")
}

pub fn open(path: &Path, session: &str) -> io::Result<(Transcript, Vec<Entry>)> {
    let mut file = File::options().read(true).append(true).create(true).open(path)?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;

    // A crash can tear the last line. Nothing was done on the strength of it.
    let whole = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
    if whole < bytes.len() {
        file.set_len(whole as u64)?;
    }
    if whole == 0 {
        append_line(&file, &json!({"session": session}))?;
    }
    let text = String::from_utf8_lossy(&bytes[..whole]);
    let entries = text.lines().zip(1..).skip(1).filter_map(|(line, number)| {
        serde_json::from_str(line)
            .inspect_err(|_| tracing::error!("skipped a damaged line, {}:{number}", path.display()))
            .ok()
    });
    let unsynced_folder = path.parent().filter(|_| whole == 0).map(Path::to_owned);
    Ok((Transcript { file: Arc::new(file), unsynced_folder }, entries.collect()))
}

pub fn archive(path: &Path) -> io::Result<()> {
    let archived = path.with_extension(format!("{}.jsonl", Timestamp::now().as_microsecond()));
    match fs::rename(path, archived) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

fn append_line(mut file: &File, value: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    file.write_all(&line)
}

#[async_trait]
impl Claim for Transcript {
    /// Writes in place: it only reaches the page cache, and a turn that is stopped then leaves no
    /// write running behind the next claim.
    async fn append(&mut self, entry: &Entry) -> Result<()> {
        Ok(append_line(&self.file, entry)?)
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
