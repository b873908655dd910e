//! The store of a single server: small, hot state in sled, and transcripts and the ledger in files.

mod keys;
mod ledger;
mod lines;
mod transcript;
mod writer;

use std::{
    collections::HashMap,
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use jiff::{Timestamp, civil::Date, tz::TimeZone};
use serde::de::DeserializeOwned;
use sled::{Batch, Db};
use tokio::{sync::watch, task::spawn_blocking};

use self::{
    ledger::Ledger,
    writer::{Durability, Writer},
};
use super::{
    AuditRow, Change, Claim, Cursor, Delivery, History, LedgerRow, Store, Task, TaskId, Totals,
    Work,
};

/// Covers all of the data folder. Any change to what is stored raises it, with a migration.
const FORMAT: u32 = 1;
const TASKS_AT_ONCE: usize = 64;

pub struct Embedded {
    db: Db,
    writer: Writer,
    /// sled shows a write before it is on disk, but a task must not start until then.
    last_durable_task: Arc<watch::Sender<TaskId>>,
    sessions_dir: PathBuf,
    audit_dir: PathBuf,
    ledger: Ledger,
}

impl Embedded {
    pub fn open(data_dir: &Path) -> Result<Self> {
        check_format(&data_dir.join("format"))?;
        let (store_dir, sessions_dir) = (data_dir.join("store"), data_dir.join("sessions"));
        let audit_dir = data_dir.join("audit");
        [&sessions_dir, &audit_dir].into_iter().try_for_each(fs::create_dir_all)?;
        let config = sled::Config::new().path(&store_dir).cache_capacity(512 << 10);
        let db = match config.flush_every_ms(None).open() {
            Err(error) if error.to_string().contains("acquire lock") => {
                bail!("another Parlor is using it")
            }
            other => other?,
        };
        let last_durable_task = Arc::new(watch::Sender::new(last_task(&db)?));
        let writer = Writer::start(db.clone(), &store_dir, last_durable_task.clone())?;
        Ok(Self {
            db,
            writer,
            last_durable_task,
            sessions_dir,
            audit_dir,
            ledger: Ledger::new(data_dir.join("ledger"))?,
        })
    }
}

fn check_format(path: &Path) -> Result<()> {
    match fs::read_to_string(path) {
        Ok(found) if found.trim() == FORMAT.to_string() => Ok(()),
        Ok(found) if !found.is_empty() => {
            bail!("it has format {}, and this release reads {FORMAT}: upgrade Parlor", found.trim())
        }
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        // Missing, or left empty by a crash during the first start.
        _ => Ok(fs::write(path, format!("{FORMAT}\n"))?),
    }
}

fn read<T: DeserializeOwned>(db: &Db, key: &str) -> Result<Option<T>> {
    Ok(db.get(key)?.map(|bytes| serde_json::from_slice(&bytes)).transpose()?)
}

fn last_task(db: &Db) -> Result<TaskId> {
    Ok(read(db, keys::LAST_TASK)?.unwrap_or_default())
}

/// Skips what cannot be read, and leaves it in place, so that it holds nothing else up.
fn read_all<T: DeserializeOwned>(entries: sled::Iter) -> impl Iterator<Item = Result<T>> {
    entries.filter_map(|entry| match entry {
        Ok((key, bytes)) => serde_json::from_slice(&bytes)
            .inspect_err(|error| tracing::error!(key = %key.escape_ascii(), %error, "skipped a damaged entry"))
            .ok()
            .map(Ok),
        Err(error) => Some(Err(error.into())),
    })
}

fn add_to_inbox(
    db: &Db,
    batch: &mut Batch,
    work: Vec<Work>,
    now: Timestamp,
) -> Result<Vec<Timestamp>> {
    for expired in db.range(keys::seen_expired(now)).keys() {
        batch.remove(expired?);
    }
    let TaskId(mut last) = last_task(db)?;
    let (mut times, mut in_this_batch) = (Vec::new(), HashMap::new());
    for work in work {
        let [today, yesterday] = keys::seen(&work.identity(), now);
        let earlier = read(db, &today)?
            .or(read(db, &yesterday)?)
            .or(in_this_batch.insert(today.clone(), now));
        times.push(earlier.unwrap_or(now));
        if earlier.is_none() {
            last += 1;
            let task = Task { id: TaskId(last), accepted_at: now, work };
            batch.insert(keys::inbox(task.id).as_str(), serde_json::to_vec(&task)?);
            batch.insert(today.as_str(), serde_json::to_vec(&now)?);
            batch.insert(keys::LAST_TASK, serde_json::to_vec(&task.id)?);
        }
    }
    Ok(times)
}

#[async_trait]
impl Store for Embedded {
    async fn accept(&self, work: Vec<Work>, cursor: Option<Cursor>) -> Result<Vec<Timestamp>> {
        let durability = match (work.is_empty(), &cursor) {
            (true, None) => return Ok(Vec::new()),
            (true, Some(_)) => Durability::Process,
            (false, _) => Durability::Disk,
        };
        let write = move |db: &Db, batch: &mut Batch| {
            if let Some(Cursor { channel, position }) = cursor {
                batch.insert(keys::cursor(&channel).as_str(), serde_json::to_vec(&position)?);
            }
            add_to_inbox(db, batch, work, Timestamp::now())
        };
        self.writer.write(durability, write).await
    }

    async fn cursor(&self, channel: &str) -> Result<Option<String>> {
        read(&self.db, &keys::cursor(channel))
    }

    async fn tasks_after(&self, mut after: TaskId) -> Result<Vec<Task>> {
        let mut durable = self.last_durable_task.subscribe();
        loop {
            let last = *durable.wait_for(|last| *last > after).await?;
            let waiting = self.db.range(keys::inbox(TaskId(after.0 + 1))..=keys::inbox(last));
            let tasks: Vec<_> = read_all(waiting).take(TASKS_AT_ONCE).collect::<Result<_>>()?;
            if !tasks.is_empty() {
                return Ok(tasks);
            }
            after = last;
        }
    }

    async fn claim(&self, session: &str) -> Result<(Box<dyn Claim>, History)> {
        let path = transcript::path(&self.sessions_dir, session);
        let session = session.to_owned();
        let open = move || {
            transcript::open(&path, &session)
                .with_context(|| format!("cannot open {}", path.display()))
        };
        let (transcript, history) = spawn_blocking(open).await??;
        Ok((Box::new(transcript), history))
    }

    async fn finish(&self, task: TaskId, reply: Option<&Delivery>) -> Result<()> {
        let reply = reply.map(serde_json::to_vec).transpose()?;
        let write = move |_: &Db, batch: &mut Batch| {
            batch.remove(keys::inbox(task).as_str());
            if let Some(reply) = reply {
                batch.insert(keys::outbox(task).as_str(), reply);
            }
            Ok(())
        };
        self.writer.write(Durability::Process, write).await
    }

    async fn outbox(&self) -> Result<Vec<Delivery>> {
        read_all(self.db.scan_prefix(keys::OUTBOX)).collect()
    }

    async fn save_progress(&self, delivery: &Delivery) -> Result<()> {
        let key = keys::outbox(delivery.task);
        let rest = (!delivery.is_complete()).then(|| serde_json::to_vec(delivery)).transpose()?;
        let write = move |_: &Db, batch: &mut Batch| {
            match rest {
                Some(rest) => batch.insert(key.as_str(), rest),
                None => batch.remove(key.as_str()),
            }
            Ok(())
        };
        self.writer.write(Durability::Process, write).await
    }

    async fn record_call(&self, row: LedgerRow) -> Result<()> {
        self.ledger.record(&row).context("cannot write to the ledger")
    }

    async fn totals(&self, day: Date, keys: &[String]) -> Result<Vec<Totals>> {
        self.ledger.totals(day, keys).context("cannot read the ledger")
    }

    async fn audit(&self, row: &AuditRow) -> Result<()> {
        let day = row.at.to_zoned_datetime(TimeZone::system()).date();
        let opened = lines::open(&self.audit_dir.join(format!("{day}.jsonl")));
        opened
            .and_then(|(file, _)| lines::append(&file, row))
            .map(drop)
            .context("cannot write to the audit log")
    }

    async fn read_record(&self, kind: &str, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.db.get(keys::record(kind, key))?.map(|bytes| bytes.to_vec()))
    }

    async fn change_record(&self, kind: &str, key: &str, change: Change) -> Result<()> {
        let key = keys::record(kind, key);
        let write = move |db: &Db, batch: &mut Batch| {
            batch.insert(key.as_str(), change(db.get(&key)?.as_deref())?);
            Ok(())
        };
        self.writer.write(Durability::Disk, write).await
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;
    use crate::store::WebhookTask;

    #[test]
    fn a_repeat_is_known_for_a_day_and_its_mark_is_gone_after_two() {
        let db = sled::Config::new().temporary(true).open().unwrap();
        let start: Timestamp = "2027-01-02T23:59:00Z".parse().unwrap();
        let accept = |run_ids: &[&str], hours| {
            let task = |id: &&str| WebhookTask {
                run_id: id.to_string(),
                name: None,
                prompt: String::new(),
                deliver_to: None,
            };
            let (work, mut batch) =
                (run_ids.iter().map(task).map(Work::Webhook).collect(), Batch::default());
            let times =
                add_to_inbox(&db, &mut batch, work, start + SignedDuration::from_hours(hours));
            db.apply_batch(batch).unwrap();
            (times.unwrap()[0], last_task(&db).unwrap().0)
        };
        assert_eq!(accept(&["a", "a"], 0), (start, 1));
        assert_eq!(accept(&["a"], 24), (start, 1));
        assert_eq!(accept(&["b"], 48).1, 2);
        assert_eq!(db.scan_prefix("seen/").count(), 1);
    }
}
