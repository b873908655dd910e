//! The layout of the one sled tree. Values are JSON, and numbers are padded so that they sort.

use std::ops::Range;

use jiff::Timestamp;

use crate::store::TaskId;

pub const LAST_TASK: &str = "last-task";
pub const OUTBOX: &str = "outbox/";

pub fn inbox(TaskId(id): TaskId) -> String {
    format!("inbox/{id:016x}")
}

pub fn outbox(TaskId(id): TaskId) -> String {
    format!("{OUTBOX}{id:016x}")
}

pub fn cursor(channel: &str) -> String {
    format!("cursor/{channel}")
}

pub fn record(kind: &str, key: &str) -> String {
    format!("record/{kind}/{key}")
}

/// The marks of work seen today and yesterday. Filing them by day makes expiry one range.
pub fn seen(identity: &str, now: Timestamp) -> [String; 2] {
    [0, 1].map(|days_ago| format!("seen/{:08}/{identity}", now.as_second() / 86_400 - days_ago))
}

pub fn seen_expired(now: Timestamp) -> Range<String> {
    let [_, start_of_yesterday] = seen("", now);
    "seen/".to_owned()..start_of_yesterday
}
