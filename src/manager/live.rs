//! Shows that a turn is under way: by typing, and then by one message that grows.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use parlor_channel::{Button, ChatKind, Destination, Fault, Live, Part, markdown};
use tokio::time::sleep;

use super::{
    Attached, ChannelManager,
    job::{Job, Turn},
    outbox::Ticket,
    previews::Previews,
    progress::Progress,
};
use crate::{ids, language::say, store::OpenPreview};

/// A quick answer, or a quick silence, shows nothing at all.
const TICK: Duration = Duration::from_millis(500);
const TICKS_BEFORE_PREVIEW: u32 = 2;
const TICKS_BEFORE_STOP_CARD: u32 = 20;
const TICKS_BETWEEN_TYPING: u32 = 8;
/// Telegram takes twenty changes a minute in a group, answers included.
const GROUP_SLOWDOWN: u32 = 3;

struct Preview<'a> {
    previews: &'a Previews,
    channel: &'a Arc<Attached>,
    ticket: &'a Ticket,
    to: &'a Destination,
    terms: Live,
    ends_at: Timestamp,
    showing: String,
    was_refused: bool,
}

impl ChannelManager {
    /// Returns once the job's `stop` is cancelled, and a change that is under way has ended. That
    /// could otherwise overwrite the answer, or leave a message whose id nobody knows.
    pub(super) async fn show_progress(
        &self,
        job: &Job,
        turn: &Turn,
        progress: &Progress,
    ) -> Option<()> {
        let ticket = job.ticket.as_ref().filter(|_| job.sender.is_some() && !turn.is_overheard)?;
        let (route, previews) = (ticket.route.as_ref()?, &self.outbox.previews);
        let (channel, to) = (&self.channels.named(&route.channel).ok()?, &route.destination);
        let terms =
            channel.adapter.capabilities().live.filter(|_| channel.policy.live.unwrap_or(true));
        let mut preview = terms.map(|terms| {
            let ends_at = turn.assignment.at + terms.lifetime.min(channel.policy.live_seconds.0);
            Preview {
                previews,
                channel,
                ticket,
                to,
                terms,
                ends_at,
                showing: String::new(),
                was_refused: false,
            }
        });
        for tick in 0.. {
            job.stop.run_until_cancelled(sleep(TICK)).await?;
            if channel.throttled.time_left(&to.chat.id).is_some() {
                continue;
            }
            if tick % TICKS_BETWEEN_TYPING == 0 && previews.of(ticket.task).is_none() {
                let (channel, to) = (channel.clone(), to.clone());
                tokio::spawn(async move { channel.adapter.typing(&to).await });
            }
            if tick == TICKS_BEFORE_STOP_CARD {
                let (key, stop) =
                    (ids::digest(&[&ticket.key, "stop"]), stop_button(channel, ticket));
                let title = say!(channel.language, "Working…", "处理中…");
                channel.adapter.show_buttons(to, Part::single(&title, &key, &stop)).await;
            }
            if let Some(ended) = preview.take_if(|preview| Timestamp::now() > preview.ends_at) {
                ended.retire().await;
            }
            if let Some(preview) = preview
                .as_mut()
                .filter(|preview| tick >= TICKS_BEFORE_PREVIEW && !preview.was_refused)
            {
                preview.refresh(progress).await;
            }
        }
        None
    }
}

fn stop_button(channel: &Attached, ticket: &Ticket) -> [Button; 1] {
    [Button {
        label: say!(channel.language, "Stop", "停止"),
        command: format!("/stop #{}", ticket.task.0),
    }]
}

impl Preview<'_> {
    async fn refresh(&mut self, progress: &Progress) -> Option<()> {
        let (channel, chat) = (self.channel, &self.to.chat);
        let blank = self.terms.is_placeholder && self.showing.is_empty();
        let text = progress.markdown().or(blank.then(|| "…".to_owned()))?;
        let text = markdown::split(&text, |part| channel.adapter.fits(part)).into_iter().next()?;
        if text == self.showing || channel.recently_edited.time_left(&chat.id).is_some() {
            return None;
        }
        let slowdown = if chat.kind == ChatKind::Group { GROUP_SLOWDOWN } else { 1 };
        channel.recently_edited.hold(&chat.id, self.terms.every * slowdown);
        match self.show(&text).await {
            Ok(()) => self.showing = text,
            Err(Fault::Throttled(wait)) => channel.throttled.hold(&chat.id, wait),
            Err(fault) => {
                tracing::warn!(%fault, "a live reply stops growing");
                self.was_refused = true;
            }
        }
        Some(())
    }

    async fn show(&self, markdown: &str) -> Result<(), Fault> {
        let (adapter, task) = (&self.channel.adapter, self.ticket.task);
        let (key, stop) =
            (ids::digest(&[&self.ticket.key, "preview"]), stop_button(self.channel, self.ticket));
        let part = Part::single(markdown, &key, &stop);
        match self.previews.of(task) {
            Some(shown) => adapter.update_preview(self.to, &shown.id, part).await,
            None => {
                let shown = OpenPreview {
                    id: adapter.open_preview(self.to, part).await?,
                    ends_at: self.ends_at,
                };
                self.previews
                    .add(task, shown)
                    .await
                    .map_err(|error| Fault::Passing(error.to_string()))
            }
        }
    }

    /// Ends it before the platform does, so that nothing is left "thinking".
    async fn retire(self) {
        let Some(shown) = self.previews.of(self.ticket.task) else { return };
        let words = say!(
            self.channel.language,
            "Still working. The answer will follow.",
            "仍在处理，稍后回复。"
        );
        let (channel, to) = (self.channel.clone(), self.to.clone());
        tokio::spawn(async move { channel.retract(&to, &shown.id, &words).await });
        let _ = self.previews.forget(self.ticket.task).await;
    }
}
