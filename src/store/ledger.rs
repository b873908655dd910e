//! What the ledger holds: a row for every model call.

use jiff::{Timestamp, civil::Date};
use serde::{Deserialize, Serialize};

use crate::model::{Cost, Usage};

#[derive(Clone, Serialize, Deserialize)]
pub struct LedgerRow {
    pub at: Timestamp,
    /// In the server's time zone.
    pub day: Date,
    #[serde(flatten)]
    pub account: Account,
    pub purpose: Purpose,
    pub model: String,
    pub tokens: Usage,
    /// `None` when the model's price is not known.
    pub dollars: Option<f64>,
    /// A call that fails or is stopped may be billed too.
    pub ok: bool,
    pub miss: Option<Miss>,
}

/// Whose spending a call is.
#[derive(Clone, Serialize, Deserialize)]
pub struct Account {
    pub person: String,
    pub chat: Option<String>,
    pub project: String,
    pub job: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Turn,
    Person,
    Chat,
    Project,
    Server,
}

impl Scope {
    /// Those that the ledger keeps totals for.
    pub const DAILY: [Self; 4] = [Self::Person, Self::Chat, Self::Project, Self::Server];
}

impl Account {
    /// The name of this account's daily totals in that scope, if it has any.
    pub fn key(&self, scope: Scope) -> Option<String> {
        match scope {
            Scope::Turn => None,
            Scope::Person => Some(format!("person:{}", self.person)),
            Scope::Chat => Some(format!("chat:{}", self.chat.as_ref()?)),
            Scope::Project => Some(format!("project:{}", self.project)),
            Scope::Server => Some("server".to_owned()),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Turn,
    Compaction,
    IdleCompaction,
    Memory,
    Transcription,
}

/// Why a call could not read its conversation from the cache.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Miss {
    Expired,
    Compacted,
    Pruned,
    ModelChanged,
    PromptChanged,
    /// The provider refused an image or its own reasoning, which was then taken out.
    Repaired,
    /// We changed nothing.
    NotKept,
}

/// A budget that refused a call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Overrun {
    pub scope: Scope,
    pub day: Date,
    /// The key in `[budget]`.
    pub setting: String,
    pub limit: f64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Totals {
    pub calls: u64,
    pub cost: Cost,
    /// Calls that are missing from the dollars.
    pub unpriced_calls: u64,
    /// These two cover only the calls whose provider reported on its cache.
    pub prompt_tokens: u64,
    pub cached_tokens: u64,
    pub last_miss: Option<Miss>,
}

impl Totals {
    pub(super) fn add(&mut self, LedgerRow { tokens, dollars, miss, .. }: &LedgerRow) {
        self.calls += 1;
        self.cost += tokens.cost(*dollars);
        self.unpriced_calls += u64::from(dollars.is_none());
        if let Some(cached) = tokens.cache_read {
            self.prompt_tokens += tokens.prompt();
            self.cached_tokens += cached;
        }
        self.last_miss = miss.or(self.last_miss);
    }
}
