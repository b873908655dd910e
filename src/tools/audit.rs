use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use parlor_channel::{redact, text::shorten};

use super::{Caller, Manner, Tool};
use crate::{
    model::ToolCall,
    store::{AuditRow, Store, Verdict},
};

const MAX_ARGUMENT_BYTES: usize = 8000;
const MAX_REASON_BYTES: usize = 200;

/// A call's entry in the audit log. Dropping it unclosed records that the call was stopped.
pub struct Audit {
    store: Arc<dyn Store>,
    row: Option<AuditRow>,
}

impl Audit {
    /// A call with effects is entered before it runs too, so that a crash cannot hide it.
    pub async fn open(
        store: &Arc<dyn Store>,
        caller: &Caller,
        call: &ToolCall,
        tool: Option<&Tool>,
        approved: bool,
    ) -> Result<Self> {
        let row = AuditRow {
            at: Timestamp::now(),
            task: caller.task,
            account: caller.account.clone(),
            level: caller.level,
            tool: tool.map_or_else(|| brief(&call.name), |tool| tool.name.to_owned()),
            arguments: shorten(&redact(call.arguments.clone()), MAX_ARGUMENT_BYTES).into_owned(),
            approved,
            outcome: Verdict::Started,
        };
        if tool.is_some_and(|tool| tool.manner == Manner::Acts) {
            store.audit(&row).await?;
        }
        Ok(Self { store: store.clone(), row: Some(row) })
    }

    pub async fn close(mut self, outcome: Verdict) -> Result<()> {
        let Some(row) = self.row.take() else { return Ok(()) };
        self.store.audit(&AuditRow { at: Timestamp::now(), outcome, ..row }).await
    }
}

impl Drop for Audit {
    fn drop(&mut self) {
        if let Some(row) = self.row.take() {
            let (store, row) = (
                self.store.clone(),
                AuditRow { at: Timestamp::now(), outcome: Verdict::Stopped, ..row },
            );
            tokio::spawn(async move { store.audit(&row).await });
        }
    }
}

pub fn brief(text: &str) -> String {
    shorten(text, MAX_REASON_BYTES).into_owned()
}
