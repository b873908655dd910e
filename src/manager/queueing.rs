//! How a message enters its lane, and what it does to the same person's request before it.
//!
//! To steer or collect, the earlier turn ends where it stands, and the later one goes on from its
//! history. Each message thus stays one stored task, and costs no call of its own.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::FutureExt;
use parlor_channel::Inbound;
use serde::{Deserialize, Serialize};

use super::{
    ChannelManager, Incoming,
    choices::SessionSettings,
    decisions,
    job::{Action, Job, Turn},
    place, posts,
    progress::Progress,
    reading::{Reader, Reading},
};
use crate::{
    agent::{Onlooker, Utterance},
    language::say,
    model::ToolCall,
    store::{Cause, Todo},
};

/// An album's items come one by one, and none says that it is the last.
const ALBUM_GAP: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QueueMode {
    /// It joins the running turn after the tool that is running.
    #[default]
    Steer,
    /// It waits for a turn of its own.
    Followup,
    /// All that wait share one turn.
    Collect,
    /// It stops the running turn.
    Interrupt,
}

impl ChannelManager {
    pub(super) async fn ask(self: &Arc<Self>, incoming: &Incoming, words: &str) -> Result<()> {
        let Incoming { channel, message, place, cause, .. } = incoming;
        let (turn, session) = (self.chat_turn(incoming).await?, incoming.session());
        let approved = match cause {
            Cause::Approved { project, .. } if *project != turn.assignment.caller.project.name => {
                return self
                    .outbox
                    .reply(&incoming.ticket, decisions::expired(channel.language))
                    .await;
            }
            Cause::Approved { call, .. } => Some(call.clone()),
            _ => None,
        };
        // A task reaches a direct chat by the person's id, which need not be the chat's.
        let as_person =
            incoming.is_direct().then(|| place::key(&channel.name, message.sender.id.as_str()));
        let post_keys: Vec<_> = as_person.into_iter().chain([place.key()]).collect();
        let utterance = Utterance {
            posts: posts::recent(&self.store, &post_keys).await?,
            approved,
            ..Utterance::default()
        };
        let mut chatter = channel.chatter.outside(&message.origin.chat, &session);
        // The next message of this session will bring the rest.
        chatter.retain(|line| line.at <= turn.assignment.at);
        channel.chatter.note(
            incoming.at,
            &message.origin.chat,
            Some(&message.sender),
            words,
            &session,
        );

        let reading = Reading { utterance, notices: Vec::new() };
        let reader =
            Reader { manager: self.clone(), channel: channel.clone(), turn: turn.clone(), reading };
        let reading = reader
            .read(Inbound { text: words.to_owned(), ..message.clone() }, chatter)
            .boxed()
            .shared();
        let mut job = Job::asked(incoming, Action::Answer(turn.clone(), reading.clone()));
        if !message.attachments.is_empty() && self.has_room(&session) {
            // WeCom's links die in five minutes.
            tokio::spawn(job.stop.clone().run_until_cancelled_owned(reading));
        }
        let is_under_way = |earlier: &Arc<Job>| {
            job.follows(earlier)
                && earlier.started_at.get().is_some_and(|start| *start < incoming.at)
        };
        if let Some(running) = self.lanes.items(&session).into_iter().find(is_under_way)
            && matches!(cause, Cause::Addressed)
        {
            match turn.queue_mode {
                QueueMode::Steer => job.steers = true,
                // A message whose files are still on their way is in no history yet.
                QueueMode::Interrupt if !running.is_read() => job.steers = true,
                QueueMode::Interrupt if turn.album.is_none() => self.cancel(&[running]).await?,
                _ => {}
            }
        }
        if matches!(cause, Cause::Approved { .. } | Cause::Decided) {
            // A decision can be made only once, so a full queue must not refuse it.
            self.idle.call_off(&session);
            self.push(job);
            return Ok(());
        }
        self.enqueue(job).await
    }

    fn has_room(&self, session: &str) -> bool {
        self.lanes.items(session).len() <= self.engine.limits.queue.get()
    }

    pub(super) async fn enqueue(self: &Arc<Self>, job: Job) -> Result<()> {
        self.idle.call_off(&job.session);
        if let Some(ticket) = job.ticket.as_ref().filter(|_| !self.has_room(&job.session)) {
            let notice = say!(
                self.outbox.language_of(ticket),
                "I did not take this message, because {} are already waiting. Send it again later, or /stop.",
                "已有 {} 条消息在排队，这条没有接收。请稍后重发，或发送 /stop。",
                self.engine.limits.queue.get()
            );
            let is_overheard = job.turn().is_some_and(|turn| turn.is_overheard);
            return self
                .outbox
                .reply(ticket, if is_overheard { String::new() } else { notice })
                .await;
        }
        self.push(job);
        Ok(())
    }

    pub(super) fn push(self: &Arc<Self>, job: Job) {
        let manager = self.clone();
        self.lanes.push(job.session.clone(), job, move |job| manager.clone().work(job));
    }

    pub(super) async fn choose_queue_mode(
        &self,
        incoming: &Incoming,
        wanted: &str,
    ) -> Result<String> {
        let (wanted, language) =
            (wanted.to_lowercase().replace("reset", "steer"), incoming.language());
        let Ok(mode) = serde_json::from_value(wanted.as_str().into()) else {
            return Ok(say!(
                language,
                "While I work, your next message can join in (`/queue steer`), wait (`followup`), wait and share a turn with others of yours (`collect`), or stop me (`interrupt`).",
                "我工作时，你的新消息可以：加入当前任务（`/queue steer`）、排队（`followup`）、合并后处理（`collect`），或打断我（`interrupt`）。"
            ));
        };
        self.store
            .update(&incoming.session(), move |settings: &mut SessionSettings| {
                settings.queue_mode = mode
            })
            .await?;
        Ok(say!(language, "The queue's mode is now `{wanted}`.", "排队方式已设为 `{wanted}`。"))
    }
}

/// Stands between a running turn and its lane.
pub struct Watch<'a> {
    pub manager: &'a ChannelManager,
    pub job: &'a Job,
    pub turn: &'a Turn,
    pub progress: &'a Progress,
}

impl Watch<'_> {
    pub async fn await_rest_of_album(&self) {
        if self.turn.album.is_some() && !self.is_overtaken(false) {
            tokio::time::sleep(ALBUM_GAP).await;
        }
    }
}

impl Onlooker for Watch<'_> {
    fn writing(&self, text: &str) {
        self.progress.writing(text);
    }

    fn calling(&self, call: &ToolCall) {
        self.progress.calling(call);
    }

    fn planning(&self, todos: &[Todo]) {
        self.progress.planning(todos);
    }

    fn is_overtaken(&self, has_begun: bool) -> bool {
        let jobs = self.manager.lanes.items(&self.job.session);
        let Some(next) = jobs.get(1).filter(|next| next.follows(self.job)) else { return false };
        let joins = |next: &Turn| {
            next.queue_mode == QueueMode::Collect
                || (next.album.is_some() && next.album == self.turn.album)
        };
        if has_begun { next.steers } else { next.turn().is_some_and(joins) }
    }
}
