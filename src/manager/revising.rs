//! `/undo`, `/redo` and `/diff`. They wait in the session's lane, and cost no model call.

use std::sync::Arc;

use anyhow::Result;
use parlor_channel::{File, markdown::code_block, redact};

use super::{
    ChannelManager,
    job::Turn,
    outbox::{Reply, Ticket},
    posts,
};
use crate::tools::{Revised, Revision};

/// A longer diff goes as a file too.
const SHOWN_BYTES: usize = 3000;

impl ChannelManager {
    pub(super) async fn revise(
        &self,
        ticket: Option<&Ticket>,
        turn: &Arc<Turn>,
        revision: Revision,
        number: Option<u64>,
    ) -> Result<Reply> {
        let (caller, language) = (&turn.assignment.caller, turn.assignment.language);
        Ok(match self.engine.tools.revise(caller, revision, number, language).await? {
            Revised::Refused(why) => why.into(),
            Revised::Reversed(report) => {
                // The agent would otherwise believe that its changes still stand.
                if let Some(route) = ticket.and_then(|ticket| ticket.route.as_ref()) {
                    posts::add_at(&self.store, route, caller.task, std::slice::from_ref(&report))
                        .await?;
                }
                report.into()
            }
            Revised::Diff(heading, diff) => {
                let diff = redact(diff);
                let shown = parlor_channel::text::shorten(&diff, SHOWN_BYTES);
                let mut reply = Reply::from(format!("{heading}\n{}", code_block("diff", &shown)));
                if diff.len() > SHOWN_BYTES {
                    reply.files.push(caller.stage(
                        &caller.task.0.to_string(),
                        File { name: "changes.diff".into(), bytes: diff.into() },
                    )?);
                }
                reply
            }
        })
    }
}
