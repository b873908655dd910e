//! The one thread that writes to sled. Writes that arrive together share one flush.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    thread,
};

use anyhow::{Context, Result, anyhow};
use sled::{Batch, Db};
use tokio::sync::{oneshot, watch};

use crate::store::TaskId;

const LARGEST_GROUP: usize = 256;

/// What a write must survive before its caller goes on.
#[derive(PartialEq)]
pub enum Durability {
    Process,
    Disk,
}

/// Tells a write's caller how the flush went.
type Report = Box<dyn FnOnce(&Result<()>)>;

struct Job {
    durability: Durability,
    apply: Box<dyn FnOnce(&Db) -> Report + Send>,
}

pub struct Writer(mpsc::Sender<Job>);

impl Writer {
    pub fn start(
        db: Db,
        dir: &Path,
        last_durable_task: Arc<watch::Sender<TaskId>>,
    ) -> Result<Self> {
        let files = Files { log: File::open(dir.join("db"))?, blobs: dir.join("blobs") };
        let (sender, jobs) = mpsc::channel::<Job>();
        thread::Builder::new().name("store".into()).spawn(move || {
            while let Ok(first) = jobs.recv() {
                let group: Vec<_> =
                    [first].into_iter().chain(jobs.try_iter()).take(LARGEST_GROUP).collect();
                let to_disk = group.iter().any(|job| job.durability == Durability::Disk);
                let reports: Vec<_> = group.into_iter().map(|job| (job.apply)(&db)).collect();
                let flushed = (|| {
                    db.flush()?;
                    if to_disk {
                        files.sync()?;
                        last_durable_task.send_replace(super::last_task(&db)?);
                    }
                    Ok(())
                })();
                reports.into_iter().for_each(|report| report(&flushed));
            }
        })?;
        Ok(Self(sender))
    }

    /// Applies the batch that `prepare` fills, atomically. Nothing else writes while it runs, and
    /// the write goes through even if the caller stops waiting.
    pub async fn write<T: Send + 'static>(
        &self,
        durability: Durability,
        prepare: impl FnOnce(&Db, &mut Batch) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, outcome) = oneshot::channel();
        let apply = Box::new(move |db: &Db| -> Report {
            let mut batch = Batch::default();
            let applied = prepare(db, &mut batch)
                .and_then(|value| Ok(db.apply_batch(batch).map(|()| value)?));
            Box::new(move |flushed| {
                let _ = sender
                    .send(flushed.as_ref().map_err(|error| anyhow!("{error:#}")).and(applied));
            })
        });
        // If the thread is gone, so is the sender inside the job.
        let _ = self.0.send(Job { durability, apply });
        outcome.await.context("the store has stopped")?.context("cannot write to the store")
    }
}

struct Files {
    log: File,
    /// Where sled puts pages too large for its log. Mostly empty.
    blobs: PathBuf,
}

impl Files {
    /// sled's own flush hands its writes to the disk, but not through the disk's cache.
    fn sync(&self) -> io::Result<()> {
        let blobs: Vec<_> = fs::read_dir(&self.blobs)?.flatten().map(|blob| blob.path()).collect();
        let folder = blobs.first().map(|_| &self.blobs);
        // sled deletes outdated blobs in the background, so one may be gone already.
        for file in blobs.iter().chain(folder).flat_map(File::open) {
            file.sync_all()?;
        }
        self.log.sync_data()
    }
}
