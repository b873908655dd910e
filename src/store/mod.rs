//! Everything that outlives the process, behind an interface of whole operations.
//!
//! When an operation returns, its effect survives a crash of the process. Those that say "durably"
//! have also waited for the disk, and survive a loss of power.

mod audit;
mod embedded;
mod history;
mod ledger;
mod task;

use anyhow::Result;
use async_trait::async_trait;
use jiff::{Timestamp, civil::Date};
use serde::{Serialize, de::DeserializeOwned};

pub use self::{
    audit::{AuditRow, Verdict},
    embedded::Embedded,
    history::{
        CacheState, Entry, Epoch, Failure, Fork, History, LastCall, Loss, Outcome, Pause, Request,
        Sealed, Step, Todo, Turn,
    },
    ledger::{Account, LedgerRow, Miss, Overrun, Purpose, Scope, Totals},
    task::{Cause, Delivery, OpenPreview, Route, Task, TaskId, WebhookTask, Work},
};

#[async_trait]
pub trait Store: Send + Sync {
    /// Durably adds the work to the inbox and moves the channel's cursor, in one write. Work that
    /// came before, within at least a day, is not added again. Returns when each first came.
    async fn accept(&self, work: Vec<Work>, cursor: Option<Cursor>) -> Result<Vec<Timestamp>>;

    async fn cursor(&self, channel: &str) -> Result<Option<String>>;

    /// Waits until the inbox holds tasks later than this one, and returns the next few in order.
    async fn tasks_after(&self, task: TaskId) -> Result<Vec<Task>>;

    /// Opens a session's transcript for one writer, and returns what it holds so far.
    async fn claim(&self, session: &str) -> Result<(Box<dyn Claim>, History)>;

    /// Takes the task out of the inbox and puts its reply in the outbox, in one write.
    async fn finish(&self, task: TaskId, reply: Option<&Delivery>) -> Result<()>;

    /// What is yet to be delivered, oldest first.
    async fn outbox(&self) -> Result<Vec<Delivery>>;

    /// Records how far a delivery has come. Once complete, it leaves the outbox.
    async fn save_progress(&self, delivery: &Delivery) -> Result<()>;

    /// Adds a model call to the ledger, and to its day's totals.
    async fn record_call(&self, row: LedgerRow) -> Result<()>;

    /// That day's totals under each of these [`Account::key`]s.
    async fn totals(&self, day: Date, keys: &[String]) -> Result<Vec<Totals>>;

    /// Adds to the audit log, which only grows.
    async fn audit(&self, row: &AuditRow) -> Result<()>;

    async fn read_record(&self, kind: &str, key: &str) -> Result<Option<Vec<u8>>>;

    /// Durably replaces a record, with no other change to it in between.
    async fn change_record(&self, kind: &str, key: &str, change: Change) -> Result<()>;
}

pub struct Cursor {
    pub channel: String,
    pub position: String,
}

/// From a record's bytes, if it exists, to its new bytes.
pub type Change = Box<dyn FnOnce(Option<&[u8]>) -> Result<Vec<u8>> + Send>;

/// The right to extend one transcript.
#[async_trait]
pub trait Claim: Send + Sync {
    async fn append(&mut self, entry: &Entry) -> Result<()>;

    /// Makes all that was appended durable.
    async fn sync(&mut self) -> Result<()>;
}

/// A small setting, such as who is paired. One that was never written reads as its default.
pub trait Record: Default + Serialize + DeserializeOwned + 'static {
    const KIND: &str;
}

impl dyn Store {
    pub async fn get<R: Record>(&self, key: &str) -> Result<R> {
        decode(self.read_record(R::KIND, key).await?.as_deref())
    }

    pub async fn update<R: Record, T: Send + 'static>(
        &self,
        key: &str,
        update: impl FnOnce(&mut R) -> T + Send + 'static,
    ) -> Result<T> {
        let (sender, result) = tokio::sync::oneshot::channel();
        let change = move |bytes: Option<&[u8]>| {
            let mut record = decode(bytes)?;
            let _ = sender.send(update(&mut record));
            Ok(serde_json::to_vec(&record)?)
        };
        self.change_record(R::KIND, key, Box::new(change)).await?;
        Ok(result.await?)
    }
}

fn decode<R: Record>(bytes: Option<&[u8]>) -> Result<R> {
    Ok(bytes.map(serde_json::from_slice).transpose()?.unwrap_or_default())
}
