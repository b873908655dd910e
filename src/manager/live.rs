//! Shows that a turn is under way: by typing, and then by one message that grows.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use parlor_channel::{Button, ChatKind, Destination, Fault, Live, Part, markdown};
use tokio::time::{sleep, timeout};

use super::{
    Attached, ChannelManager,
    job::{Job, Turn},
    outbox::Ticket,
    progress::Progress,
};
use crate::{ids, language::say};

/// A quick answer, or a quick silence, shows nothing at all.
const TICK: Duration = Duration::from_millis(500);
const TICKS_BEFORE_PREVIEW: u32 = 2;
const TICKS_BETWEEN_TYPING: u32 = 8;
/// Telegram takes twenty changes a minute in a group, answers included.
const GROUP_SLOWDOWN: u32 = 3;
/// The answer waits for a call that is under way, which could otherwise overwrite it.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);

struct Preview<'a> {
    manager: &'a ChannelManager,
    channel: &'a Attached,
    ticket: &'a Ticket,
    to: &'a Destination,
    terms: Live,
    showing: String,
}

impl ChannelManager {
    /// Returns soon after the job's `stop` is cancelled.
    pub(super) async fn show_progress(
        &self,
        job: &Job,
        turn: &Turn,
        progress: &Progress,
    ) -> Option<()> {
        let ticket = job.ticket.as_ref().filter(|_| job.sender.is_some() && !turn.is_overheard)?;
        let route = ticket.route.as_ref()?;
        let (channel, to) = (self.channels.named(&route.channel).ok()?, &route.destination);
        let terms =
            channel.adapter.capabilities().live.filter(|_| channel.policy.live.unwrap_or(true));
        let mut preview = terms.map(|terms| Preview {
            manager: self,
            channel: &channel,
            ticket,
            to,
            terms,
            showing: String::new(),
        });
        for tick in 0.. {
            job.stop.run_until_cancelled(sleep(TICK)).await?;
            if channel.throttled.time_left(&to.chat.id).is_some() {
                continue;
            }
            if tick % TICKS_BETWEEN_TYPING == 0 && self.outbox.previews.of(ticket.task).is_none() {
                let (channel, to) = (Arc::clone(&channel), to.clone());
                tokio::spawn(async move { channel.adapter.typing(&to).await });
            }
            if let Some(open) = preview.as_mut().filter(|_| tick >= TICKS_BEFORE_PREVIEW)
                && !open.refresh(turn.assignment.at, progress).await
            {
                preview = None;
            }
        }
        None
    }
}

impl Preview<'_> {
    /// Returns whether it can go on.
    async fn refresh(&mut self, asked_at: Timestamp, progress: &Progress) -> bool {
        let (Self { channel, to, terms, .. }, chat) = (&*self, &self.to.chat);
        if Timestamp::now() > asked_at + terms.lifetime {
            self.retire().await;
            return false;
        }
        let blank = terms.stands_for_typing && self.showing.is_empty();
        let Some(text) = progress.markdown().or(blank.then(|| "…".to_owned())) else {
            return true;
        };
        let text = markdown::split(&text, |part| channel.adapter.fits(part))
            .into_iter()
            .next()
            .unwrap_or_default();
        if text == self.showing || channel.recently_edited.time_left(&chat.id).is_some() {
            return true;
        }
        let slowdown = if to.chat.kind == ChatKind::Group { GROUP_SLOWDOWN } else { 1 };
        channel.recently_edited.hold(&chat.id, terms.every * slowdown);
        match timeout(CALL_TIMEOUT, self.show(&text)).await {
            Ok(Ok(())) => self.showing = text,
            Ok(Err(Fault::Throttled(wait))) => channel.throttled.hold(&chat.id, wait),
            failure => {
                tracing::debug!(?failure, "gave a preview up");
                return false;
            }
        }
        true
    }

    async fn show(&self, markdown: &str) -> Result<(), Fault> {
        let (adapter, previews) = (&self.channel.adapter, &self.manager.outbox.previews);
        let stop = Button {
            label: say!(self.channel.language, "Stop", "停止"),
            command: "/stop".into(),
        };
        let key = ids::digest(&[&self.ticket.key, "preview"]);
        let part = Part {
            markdown,
            index: 0,
            idempotency_key: &key,
            if_cut_short: None,
            buttons: &[stop],
        };
        match previews.of(self.ticket.task) {
            Some(shown) => adapter.update_preview(self.to, &shown, part).await,
            None => {
                let shown = adapter.open_preview(self.to, part).await?;
                previews
                    .add(self.ticket.task, shown)
                    .await
                    .map_err(|error| Fault::Passing(error.to_string()))
            }
        }
    }

    /// Ends it before the platform does, so that nothing is left "thinking".
    async fn retire(&self) {
        let previews = &self.manager.outbox.previews;
        let Some(shown) = previews.of(self.ticket.task) else { return };
        let words = say!(
            self.channel.language,
            "Still working. The answer will follow.",
            "仍在处理，稍后回复。"
        );
        let _ = timeout(CALL_TIMEOUT, self.channel.retract(self.to, &shown, &words)).await;
        let _ = previews.forget(self.ticket.task).await;
    }
}
