//! What a transcript holds.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::TaskId;
use crate::model::Reply;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Epoch(Epoch),
    /// Opens a turn. The entries below belong to the turn that was opened last.
    Request(Request),
    Reply(Reply),
    /// For the first call of the last reply that has none yet.
    Outcome(Outcome),
    /// From here on, the model sees no turn before this one, counting from zero.
    Trim {
        first_turn: usize,
    },
    Failure(Failure),
}

/// Freezes the system prompt until the next epoch.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Epoch {
    /// A digest of all else that the prompt is bound to: model, tools and project.
    pub setup: String,
    pub shared_prompt: String,
    pub private_prompt: String,
}

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub task: TaskId,
    pub at: Timestamp,
    pub project: String,
    /// The date, platform and so on. The model is told when it changes.
    pub context: String,
    /// What other tasks have posted to the chat since the last request.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub posts: Vec<(TaskId, String)>,
    pub text: String,
}

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub output: String,
    pub failed: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Failure {
    /// What the chat was told.
    pub notice: String,
    /// The turn is left out of later requests, which it would make fail too.
    pub withdrawn: bool,
}
