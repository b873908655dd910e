//! What the audit log holds: a row for every tool call, and one before it for a call with effects.

use jiff::Timestamp;
use serde::Serialize;

use super::{Account, TaskId};
use crate::level::Level;

#[derive(Serialize)]
pub struct AuditRow {
    pub at: Timestamp,
    pub task: TaskId,
    #[serde(flatten)]
    pub account: Account,
    pub level: Level,
    pub tool: String,
    pub arguments: String,
    /// By an owner.
    pub approved: bool,
    #[serde(flatten)]
    pub outcome: Verdict,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case", tag = "outcome", content = "reason")]
pub enum Verdict {
    Started,
    Done,
    /// It put a question to a person, or asked for approval.
    Asked,
    Failed(String),
    Stopped,
}
