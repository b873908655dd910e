//! What waits in a session's lane.

use std::{
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use anyhow::Result;
use futures_util::FutureExt;
use jiff::Timestamp;
use parlor_channel::{Inbound, UserId, redact, text::shorten};
use tokio_util::sync::CancellationToken;

use super::{
    ChannelManager, Incoming, binding,
    choices::SessionSettings,
    conversations::Switch,
    outbox::Ticket,
    people::Standing,
    phrasing,
    place::Place,
    queueing::QueueMode,
    reading::{FutureReading, Reading},
};
use crate::{
    agent::{Assignment, Utterance},
    config::{Binding, Resets},
    ids,
    store::{Account, Cause, WebhookTask},
    tools::{Caller, Revision},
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
    pub started_at: OnceLock<Timestamp>,
    /// It came while an earlier request of its sender's was being worked on, and is to join in.
    pub steers: bool,
}

pub enum Action {
    Answer(Arc<Turn>, FutureReading),
    Compact(Arc<Turn>),
    Revise(Arc<Turn>, Revision, Option<u64>),
    Switch(Arc<Turn>, Switch),
}

/// Rights, project and model are fixed when the message enters its lane.
pub struct Turn {
    pub assignment: Assignment,
    pub sequel: Sequel,
    /// Counts a webhook task for as long as it exists.
    pub webhook_token: Option<Arc<()>>,
    /// A person's message, without its content.
    pub envelope: Option<Inbound>,
    pub album: Option<String>,
    pub is_owners: bool,
    pub is_overheard: bool,
    pub queue_mode: QueueMode,
    pub resets: Resets,
}

impl Turn {
    fn new(assignment: Assignment, sequel: Sequel) -> Self {
        let (webhook_token, envelope, album, is_owners, is_overheard, queue_mode, resets) =
            Default::default();
        Self {
            assignment,
            sequel,
            webhook_token,
            envelope,
            album,
            is_owners,
            is_overheard,
            queue_mode,
            resets,
        }
    }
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

    pub fn turn(&self) -> Option<&Turn> {
        match &self.action {
            Action::Answer(turn, _) | Action::Compact(turn) | Action::Revise(turn, ..) => {
                Some(turn)
            }
            Action::Switch(..) => None,
        }
    }

    pub fn is_read(&self) -> bool {
        !matches!(&self.action, Action::Answer(_, reading) if reading.peek().is_none())
    }

    pub fn is_on(&self, channel: &str) -> bool {
        self.ticket
            .as_ref()
            .and_then(|ticket| ticket.route.as_ref())
            .is_some_and(|route| route.channel == channel)
    }

    /// Whether both are live requests from one person in one chat.
    pub fn follows(&self, earlier: &Self) -> bool {
        let source = |job: &Self| match &job.action {
            Action::Answer(turn, _) if !turn.is_overheard && !job.stop.is_cancelled() => turn
                .envelope
                .as_ref()
                .map(|message| (message.sender.id.clone(), message.origin.chat.clone())),
            _ => None,
        };
        source(self).is_some_and(|own| Some(own) == source(earlier))
    }

    pub fn unasked(session: String, action: Action) -> Self {
        let (ticket, sender, stop, started_at, steers) = Default::default();
        Self { ticket, session, sender, stop, action, started_at, steers }
    }
}

impl ChannelManager {
    pub(super) async fn chat_turn(&self, incoming: &Incoming) -> Result<Arc<Turn>> {
        let Incoming { channel, message, place, standing, .. } = incoming;
        let (policy, sender) = (&channel.policy, &message.sender);
        let (is_direct, is_owner) = (incoming.is_direct(), *standing == Standing::Owner);
        let audience = binding::audience(policy.binding, place, &sender.id);
        let project = self.project(Some((channel, place)))?;
        let SessionSettings { model, queue_mode } = self.store.get(&incoming.session()).await?;

        let assignment = Assignment {
            at: incoming.at,
            setting: phrasing::setting(channel.adapter.capabilities(), place.kind),
            language: channel.language,
            model,
            caller: Caller {
                task: incoming.ticket.task,
                title: title(&message.text),
                account: incoming.account(&project.name),
                level: standing.level(),
                is_person: true,
                session: incoming.session(),
                forbidden_tools: None,
                owners_own: is_owner && is_direct && policy.binding != Binding::User,
                shares_session: !is_direct && policy.binding == Binding::Chat,
                project,
                audience_dir: self.audience_dir(&audience),
            },
        };
        let sequel = match (is_owner, is_direct) {
            (true, true) => Sequel::CheckRules,
            (true, false) if place.admission(policy).is_none() && !place.was_offered() => {
                Sequel::OfferGroup(place.chat_key())
            }
            _ => Sequel::Nothing,
        };
        let envelope =
            Inbound::new(message.id.clone(), message.origin.clone(), sender.clone(), String::new());
        Ok(Arc::new(Turn {
            envelope: Some(Inbound { within: message.within.clone(), ..envelope }),
            album: message.album.clone(),
            is_owners: is_owner,
            is_overheard: matches!(incoming.cause, Cause::Overheard),
            queue_mode,
            resets: policy.resets(),
            ..Turn::new(assignment, sequel)
        }))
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
            at,
            setting,
            language: self.outbox.language_of(&ticket),
            model: None,
            caller: Caller {
                task: ticket.task,
                title: title(&webhook.prompt),
                account: Account {
                    person: WEBHOOK_PERSON.into(),
                    chat,
                    project: project.name.clone(),
                    job: Some(webhook.run_id),
                },
                level: self.webhook_level,
                is_person: false,
                session: session.clone(),
                forbidden_tools: None,
                owners_own: false,
                shares_session: false,
                project,
                audience_dir: self.audience_dir(&session),
            },
        };
        let webhook_token = Some(self.webhook_tasks.clone());
        let turn = Arc::new(Turn { webhook_token, ..Turn::new(assignment, sequel) });
        let speaker = Some(phrasing::webhook_speaker(webhook.name.as_deref()));
        let utterance = Utterance { speaker, text: webhook.prompt, ..Utterance::default() };
        let reading = std::future::ready(Arc::new(Reading { utterance, notices: Vec::new() }))
            .boxed()
            .shared();
        Ok(Job { ticket: Some(ticket), ..Job::unasked(session, Action::Answer(turn, reading)) })
    }

    pub(super) fn audience_dir(&self, audience: &str) -> PathBuf {
        self.files_dir.join(ids::digest(&[audience]))
    }
}

fn title(request: &str) -> String {
    shorten(&redact(request.lines().next().unwrap_or_default().to_owned()), 60).into_owned()
}
