//! What waits in a session's lane, and how it is taken through the engine to the outbox.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use jiff::Timestamp;
use parlor_channel::UserId;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{
    ChannelManager, Incoming, binding,
    outbox::Ticket,
    pairing::GROUP_OFFER,
    people::Standing,
    phrasing,
    place::{self, ChatSettings, Place},
    posts, silence,
};
use crate::{
    agent::{Answer, Assignment},
    config::{Binding, Project},
    ids,
    level::Level,
    store::WebhookTask,
    tools::Caller,
};

/// A quick answer, or a quick silence, shows no typing at all.
const TYPING_AFTER: Duration = Duration::from_millis(500);
const TYPING_EVERY: Duration = Duration::from_secs(4);

const BROKEN: &str =
    "Something went wrong on my side, and the server's log has the cause. Please try again.";
const RULES_CHANGED: &str =
    "The project's rule files have changed. They apply once you review them with /rules.";

pub struct Job {
    pub ticket: Ticket,
    pub session: String,
    /// `None` for a webhook task.
    pub sender: Option<UserId>,
    pub stop: CancellationToken,
    /// `None` starts the session afresh.
    turn: Option<Box<Turn>>,
}

/// Rights and project are fixed when the message enters its lane.
struct Turn {
    assignment: Assignment,
    sequel: Sequel,
    /// Counts a webhook task for as long as it exists.
    webhook_token: Option<Arc<()>>,
}

/// What follows from an answer, besides its delivery.
enum Sequel {
    Nothing,
    /// It enters the history of the chat with this key.
    Post(String),
    /// The owner is told how to let in the group with this key.
    OfferGroup(String),
    /// The owner is told of any change to the rules.
    CheckRules,
}

impl Job {
    pub fn reset(incoming: &Incoming) -> Self {
        Self {
            ticket: incoming.ticket.clone(),
            session: incoming.session(),
            sender: Some(incoming.message.sender.id.clone()),
            stop: CancellationToken::new(),
            turn: None,
        }
    }
}

impl ChannelManager {
    pub(super) async fn chat_job(&self, incoming: &Incoming, words: &str) -> Result<Job> {
        let Incoming { channel, message, place, standing, .. } = incoming;
        let (policy, sender) = (&channel.policy, &message.sender);
        let (is_direct, is_owner) = (incoming.is_direct(), *standing == Standing::Owner);
        let audience = binding::audience(policy.binding, place, &sender.id);
        // A task reaches a direct chat by the person's id, which need not be the chat's.
        let as_person = is_direct.then(|| place::key(&channel.name, sender.id.as_str()));
        let post_keys: Vec<_> = as_person.into_iter().chain([place.key()]).collect();

        let assignment = Assignment {
            task: incoming.ticket.task,
            at: incoming.at,
            speaker: (!is_direct).then(|| phrasing::speaker(sender)),
            text: phrasing::message(words, message),
            setting: phrasing::setting(channel.adapter.capabilities(), place.kind),
            posts: posts::recent(&self.store, &post_keys).await?,
            owners_own: is_owner && is_direct && policy.binding != Binding::User,
            caller: self.caller(standing.level(), self.project(Some((channel, place)))?, &audience),
        };
        let sequel = match (is_owner, is_direct) {
            (true, true) => Sequel::CheckRules,
            (true, false) if place.admission(policy).is_none() && !place.was_offered() => {
                Sequel::OfferGroup(place.chat_key())
            }
            _ => Sequel::Nothing,
        };
        Ok(Job {
            turn: Some(Box::new(Turn { assignment, sequel, webhook_token: None })),
            ..Job::reset(incoming)
        })
    }

    /// A webhook task has a session and an audience of its own, and its chat's project.
    pub(super) async fn webhook_job(
        &self,
        ticket: Ticket,
        at: Timestamp,
        webhook: WebhookTask,
    ) -> Result<Job> {
        let (project, setting, sequel) = match &webhook.deliver_to {
            Some(route) => {
                let channel = self.channels.named(&route.channel)?;
                let place =
                    Place::find(&self.store, &channel.name, &route.destination.chat, &[]).await?;
                let setting = phrasing::setting(channel.adapter.capabilities(), place.kind);
                (self.project(Some((&channel, &place)))?, setting, Sequel::Post(place.key()))
            }
            None => (self.project(None)?, phrasing::NO_CHAT.to_owned(), Sequel::Nothing),
        };
        let session = format!("hook:{}:{}", webhook.run_id, ticket.task.0);
        let assignment = Assignment {
            task: ticket.task,
            at,
            speaker: Some(phrasing::webhook_speaker(webhook.name.as_deref())),
            text: webhook.prompt,
            setting,
            posts: Vec::new(),
            owners_own: false,
            caller: self.caller(self.webhook_level, project, &session),
        };
        let webhook_token = Some(self.webhook_tasks.clone());
        let turn = Some(Box::new(Turn { assignment, sequel, webhook_token }));
        Ok(Job { ticket, session, sender: None, stop: CancellationToken::new(), turn })
    }

    fn caller(&self, level: Level, project: Arc<Project>, audience: &str) -> Caller {
        Caller { level, project, audience_dir: self.files_dir.join(ids::digest(&[audience])) }
    }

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
        if let Err(error) = self.outbox.reply(&job.ticket, reply).await {
            tracing::error!(
                session = job.session,
                "a task stays in the inbox until the next start: {error:#}"
            );
        }
    }

    async fn perform(&self, job: &Job) -> Result<Option<String>> {
        let Some(Turn { assignment, sequel, webhook_token }) = job.turn.as_deref() else {
            self.store.archive(&job.session).await?;
            return Ok(Some("Started a new conversation.".to_owned()));
        };
        let _webhook_slot = match webhook_token {
            Some(_) => Some(self.webhook_slots.acquire().await?),
            None => None,
        };
        let slot = self.turn_slots.acquire().await?;
        let Answer { said, notice } = self.engine.run(&job.session, assignment).await?;
        drop(slot);

        let mut paragraphs: Vec<_> = silence::filter(&said).into_iter().chain(notice).collect();
        if paragraphs.is_empty() {
            return Ok(None);
        }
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
        Ok(Some(paragraphs.join("\n\n")))
    }

    async fn show_typing(&self, job: &Job) -> std::convert::Infallible {
        // Nobody is waiting for a webhook task.
        let route = job.ticket.route.as_ref().filter(|_| job.sender.is_some());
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
