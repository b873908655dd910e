//! What waits in a session's lane.

use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use parlor_channel::UserId;
use tokio_util::sync::CancellationToken;

use super::{
    ChannelManager, Incoming, binding,
    outbox::Ticket,
    people::Standing,
    phrasing,
    place::{self, Place},
    posts,
};
use crate::{
    agent::Assignment,
    config::{Binding, Project},
    ids,
    level::Level,
    store::{Account, WebhookTask},
    tools::Caller,
};

/// All webhook tasks share one person's budget, since callers choose their own names.
const WEBHOOK_PERSON: &str = "webhook";

pub struct Job {
    /// `None` for the server's own work.
    pub ticket: Option<Ticket>,
    pub session: String,
    /// `None` when no person is waiting for it.
    pub sender: Option<UserId>,
    pub stop: CancellationToken,
    pub action: Action,
}

pub enum Action {
    Answer(Arc<Turn>),
    Compact(Arc<Turn>),
    Reset,
}

/// Rights, project and model are fixed when the message enters its lane.
pub struct Turn {
    pub assignment: Assignment,
    pub sequel: Sequel,
    /// Counts a webhook task for as long as it exists.
    pub webhook_token: Option<Arc<()>>,
}

/// What follows from an answer, besides its delivery.
pub enum Sequel {
    Nothing,
    /// It enters the history of the chat with this key.
    Post(String),
    /// The owner is told how to let in the group with this key.
    OfferGroup(String),
    /// The owner is told of any change to the rules.
    CheckRules,
}

impl Job {
    pub fn asked(incoming: &Incoming, action: Action) -> Self {
        let (ticket, sender) =
            (Some(incoming.ticket.clone()), Some(incoming.message.sender.id.clone()));
        Self { ticket, sender, ..Self::unasked(incoming.session(), action) }
    }

    pub fn unasked(session: String, action: Action) -> Self {
        Self { ticket: None, session, sender: None, stop: CancellationToken::new(), action }
    }
}

impl ChannelManager {
    pub(super) async fn chat_turn(&self, incoming: &Incoming, words: &str) -> Result<Arc<Turn>> {
        let Incoming { channel, message, place, standing, .. } = incoming;
        let (policy, sender) = (&channel.policy, &message.sender);
        let (is_direct, is_owner) = (incoming.is_direct(), *standing == Standing::Owner);
        let audience = binding::audience(policy.binding, place, &sender.id);
        // A task reaches a direct chat by the person's id, which need not be the chat's.
        let as_person = is_direct.then(|| place::key(&channel.name, sender.id.as_str()));
        let post_keys: Vec<_> = as_person.into_iter().chain([place.key()]).collect();
        let project = self.project(Some((channel, place)))?;

        let assignment = Assignment {
            task: incoming.ticket.task,
            at: incoming.at,
            speaker: (!is_direct).then(|| phrasing::speaker(sender)),
            text: phrasing::message(words, message),
            setting: phrasing::setting(channel.adapter.capabilities(), place.kind),
            posts: posts::recent(&self.store, &post_keys).await?,
            owners_own: is_owner && is_direct && policy.binding != Binding::User,
            account: incoming.account(&project.name),
            model: self.model_of(incoming).await?.map(|endpoint| endpoint.name.clone()),
            caller: self.caller(standing.level(), project, &audience),
        };
        let sequel = match (is_owner, is_direct) {
            (true, true) => Sequel::CheckRules,
            (true, false) if place.admission(policy).is_none() && !place.was_offered() => {
                Sequel::OfferGroup(place.chat_key())
            }
            _ => Sequel::Nothing,
        };
        Ok(Arc::new(Turn { assignment, sequel, webhook_token: None }))
    }

    /// A webhook task has a session and an audience of its own, and its chat's project.
    pub(super) async fn webhook_job(
        &self,
        ticket: Ticket,
        at: Timestamp,
        webhook: WebhookTask,
    ) -> Result<Job> {
        let (project, chat, setting, sequel) = match &webhook.deliver_to {
            Some(route) => {
                let channel = self.channels.named(&route.channel)?;
                let place =
                    Place::find(&self.store, &channel.name, &route.destination.chat, &[]).await?;
                let setting = phrasing::setting(channel.adapter.capabilities(), place.kind);
                (
                    self.project(Some((&channel, &place)))?,
                    Some(place.chat_key()),
                    setting,
                    Sequel::Post(place.key()),
                )
            }
            None => (self.project(None)?, None, phrasing::NO_CHAT.to_owned(), Sequel::Nothing),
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
            account: Account {
                person: WEBHOOK_PERSON.into(),
                chat,
                project: project.name.clone(),
                job: Some(webhook.run_id),
            },
            model: None,
            caller: self.caller(self.webhook_level, project, &session),
        };
        let webhook_token = Some(self.webhook_tasks.clone());
        let turn = Arc::new(Turn { assignment, sequel, webhook_token });
        Ok(Job { ticket: Some(ticket), ..Job::unasked(session, Action::Answer(turn)) })
    }

    fn caller(&self, level: Level, project: Arc<Project>, audience: &str) -> Caller {
        Caller { level, project, audience_dir: self.files_dir.join(ids::digest(&[audience])) }
    }
}
