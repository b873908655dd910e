//! What the inbox and the outbox hold.

use std::{collections::VecDeque, path::PathBuf};

use jiff::Timestamp;
use parlor_channel::{Button, Destination, Inbound, PreviewId};
use serde::{Deserialize, Serialize};

use crate::{ids, model::ToolCall};

/// Counts up in the order of acceptance, from 1, and is never used twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TaskId(pub u64);

#[derive(Serialize, Deserialize)]
pub struct Task {
    pub id: TaskId,
    pub accepted_at: Timestamp,
    pub work: Work,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Message {
        channel: String,
        message: Box<Inbound>,
        cause: Cause,
    },
    Webhook(WebhookTask),
    /// The server's own words, to someone who did not ask.
    Notice {
        key: String,
        route: Route,
        text: String,
        buttons: Vec<Button>,
    },
}

/// Why a message is work.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Addressed,
    /// It was said in a group in which the bot reads everything.
    Overheard,
    Pressed,
    /// The server wrote it, to carry a person's request on after a choice or a denial.
    Decided,
    /// The same, after an approval.
    Approved {
        call: ToolCall,
        project: String,
    },
}

#[derive(Serialize, Deserialize)]
pub struct WebhookTask {
    pub run_id: String,
    pub name: Option<String>,
    pub prompt: String,
    pub deliver_to: Option<Route>,
}

impl Work {
    /// The same for each delivery of this work, and for no other.
    pub fn identity(&self) -> String {
        match self {
            Self::Message { channel, message, .. } => ids::digest(&[channel, message.id.as_str()]),
            Self::Webhook(task) => ids::digest(&[&task.run_id]),
            Self::Notice { key, .. } => ids::digest(&["notice", "", key]),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Route {
    pub channel: String,
    pub destination: Destination,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct OpenPreview {
    pub id: PreviewId,
    /// After this, a platform may acknowledge a change and discard it.
    pub ends_at: Timestamp,
}

/// The reply to one task.
#[derive(Clone, Serialize, Deserialize)]
pub struct Delivery {
    pub task: TaskId,
    pub route: Route,
    /// The parts' idempotency keys derive from it.
    pub key: String,
    pub created_at: Timestamp,
    /// It need not wait for the chat's other deliveries.
    pub urgent: bool,
    /// The message that the first part is to replace.
    pub preview: Option<OpenPreview>,
    /// Markdown, each within the platform's limit.
    pub parts_left: VecDeque<String>,
    /// For the last part.
    pub buttons: Vec<Button>,
    /// They follow the parts.
    pub files_left: Vec<PathBuf>,
    pub parts_done: usize,
    /// A part was refused, and the last one says so.
    pub ends_in_apology: bool,
}

impl Delivery {
    pub fn is_complete(&self) -> bool {
        self.parts_left.is_empty() && self.files_left.is_empty()
    }
}
