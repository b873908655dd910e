//! Takes a job through the engine to the outbox.

use std::{convert::Infallible, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use tokio::time::sleep;

use super::{
    ChannelManager,
    job::{Action, Job, Sequel, Turn},
    pairing::GROUP_OFFER,
    place::ChatSettings,
    posts, silence,
};
use crate::{agent::Answer, store::Purpose};

/// A quick answer, or a quick silence, shows no typing at all.
const TYPING_AFTER: Duration = Duration::from_millis(500);
const TYPING_EVERY: Duration = Duration::from_secs(4);

const BROKEN: &str =
    "Something went wrong on my side, and the server's log has the cause. Please try again.";
const RULES_CHANGED: &str =
    "The project's rule files have changed. They apply once you review them with /rules.";

impl ChannelManager {
    /// Whatever happens, the task ends: in a reply, a notice, or silence.
    pub(super) async fn work(self: Arc<Self>, job: Arc<Job>) {
        let outcome = tokio::select! {
            biased;
            () = job.stop.cancelled() => Ok(None),
            outcome = AssertUnwindSafe(self.perform(&job)).catch_unwind() => {
                outcome.unwrap_or_else(|_| Err(anyhow!("it panicked")))
            }
            never = self.show_typing(&job) => match never {},
        };
        // It is past stopping now, and no longer counts as running.
        job.stop.cancel();
        let reply = outcome.unwrap_or_else(|error| {
            tracing::error!(session = job.session, "a turn failed: {error:#}");
            Some(BROKEN.to_owned())
        });
        let Some(ticket) = &job.ticket else { return self.idle.tidy(&job.session) };
        if let Err(error) = self.outbox.reply(ticket, reply).await {
            tracing::error!(
                session = job.session,
                "a task stays in the inbox until the next start: {error:#}"
            );
        }
    }

    async fn perform(self: &Arc<Self>, job: &Job) -> Result<Option<String>> {
        let (Action::Answer(turn) | Action::Compact(turn)) = &job.action else {
            self.store.archive(&job.session).await?;
            return Ok(Some("Started a new conversation.".to_owned()));
        };
        let Answer { said, notices, overrun, cut_short, compact_in } =
            self.consult_engine(job, turn).await?;
        // Nobody comes back to a webhook task's session.
        if let Some(delay) = compact_in.filter(|_| job.sender.is_some()) {
            self.compact_when_idle(
                Job::unasked(job.session.clone(), Action::Compact(turn.clone())),
                delay,
            );
        }
        if job.ticket.is_none() {
            return Ok(None);
        }
        let mut paragraphs: Vec<_> = silence::filter(&said).into_iter().chain(notices).collect();
        if let Some(overrun) = overrun {
            paragraphs
                .extend(self.report_overrun(&overrun, &turn.assignment.account, cut_short).await?);
        }
        if paragraphs.is_empty() {
            return Ok(None);
        }
        self.follow_up(turn, paragraphs).await.map(Some)
    }

    async fn consult_engine(&self, job: &Job, turn: &Turn) -> Result<Answer> {
        let _webhook_slot = match turn.webhook_token {
            Some(_) => Some(self.webhook_slots.acquire().await?),
            None => None,
        };
        let _slot = self.turn_slots.acquire().await?;
        let purpose =
            if job.ticket.is_some() { Purpose::Compaction } else { Purpose::IdleCompaction };
        match job.action {
            Action::Compact(_) => {
                self.engine.compact(&job.session, &turn.assignment, purpose).await
            }
            _ => self.engine.run(&job.session, &turn.assignment).await,
        }
    }

    async fn follow_up(&self, turn: &Turn, mut paragraphs: Vec<String>) -> Result<String> {
        let Turn { assignment, sequel, .. } = turn;
        match sequel {
            Sequel::Post(key) => {
                posts::add(&self.store, key, assignment.task, &paragraphs.join("\n\n")).await?
            }
            Sequel::OfferGroup(key) => {
                let offer =
                    |settings: &mut ChatSettings| !std::mem::replace(&mut settings.offered, true);
                paragraphs
                    .extend(self.store.update(key, offer).await?.then(|| GROUP_OFFER.to_owned()));
            }
            Sequel::CheckRules => {
                let has_news = self.engine.rules.has_news(&assignment.caller.project).await?;
                paragraphs.extend(has_news.then(|| RULES_CHANGED.to_owned()));
            }
            Sequel::Nothing => {}
        }
        Ok(paragraphs.join("\n\n"))
    }

    async fn show_typing(&self, job: &Job) -> Infallible {
        let route = job
            .ticket
            .as_ref()
            .and_then(|ticket| ticket.route.as_ref())
            .filter(|_| job.sender.is_some());
        let Some((route, Ok(channel))) =
            route.map(|route| (route, self.channels.named(&route.channel)))
        else {
            return std::future::pending().await;
        };
        sleep(TYPING_AFTER).await;
        loop {
            channel.adapter.typing(&route.destination).await;
            sleep(TYPING_EVERY).await;
        }
    }
}
