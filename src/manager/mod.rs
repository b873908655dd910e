//! The ChannelManager: takes each task from the inbox, decides who is speaking and which session
//! it belongs to, and sees that it ends in one reply, or in silence.

mod binding;
mod catalogue;
mod channel;
mod chatter;
mod choices;
mod command;
mod conversations;
mod courier;
mod decisions;
mod enclosures;
mod holds;
mod idle;
mod inbox;
mod job;
mod lanes;
mod learning;
mod live;
mod obeying;
mod outbox;
mod pairing;
mod people;
mod phrasing;
mod place;
mod posts;
mod previews;
mod progress;
mod queueing;
mod reading;
mod remembering;
mod revising;
mod silence;
mod spending;
mod turn;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use jiff::Timestamp;
use parlor_channel::{Backoff, Chat, ChatKind, Inbound, supervise};
use tokio::sync::Semaphore;
use tracing::Instrument;

pub use self::{
    channel::{Attached, Channels},
    command::menu,
};
use self::{
    command::Command,
    idle::IdleCompactions,
    job::Job,
    lanes::Lanes,
    outbox::{Outbox, Reply, Ticket},
    people::{People, Standing},
    place::Place,
};
use crate::{
    agent::Engine,
    config::{ConfiguredChannel, DEFAULT_PROJECT, Project, Transcription},
    language::{Language, say},
    level::Level,
    model::Transcriber,
    store::{Account, Cause, Store, Task, TaskId, Work},
};

/// Each may be held in memory whole.
const DOWNLOADS_AT_ONCE: usize = 4;

pub struct Settings {
    pub channels: Vec<ConfiguredChannel>,
    pub projects: BTreeMap<String, Arc<Project>>,
    pub files_dir: PathBuf,
    /// `None` when webhook tasks are off.
    pub webhook_level: Option<Level>,
    pub backoff: Backoff,
    pub transcription: Option<Transcription>,
}

pub struct ChannelManager {
    store: Arc<dyn Store>,
    engine: Engine,
    channels: Channels,
    projects: BTreeMap<String, Arc<Project>>,
    files_dir: PathBuf,
    webhook_level: Level,
    /// One for each session that has work.
    lanes: Lanes<Job>,
    idle: IdleCompactions,
    turn_slots: Semaphore,
    /// A quarter of those, so that a storm of webhook tasks cannot keep people waiting.
    webhook_slots: Semaphore,
    /// Each unfinished webhook task holds a clone.
    webhook_tasks: Arc<()>,
    file_slots: Semaphore,
    transcriber: Option<Transcriber>,
    backoff: Backoff,
    outbox: Outbox,
}

/// A message, with all that is known about where it comes from.
struct Incoming {
    ticket: Ticket,
    at: Timestamp,
    channel: Arc<Attached>,
    message: Inbound,
    cause: Cause,
    place: Place,
    standing: Standing,
}

impl ChannelManager {
    /// Connects the channels, and takes up whatever an earlier run left unanswered or undelivered.
    pub async fn start(engine: Engine, settings: Settings) -> Result<Arc<Self>> {
        let Settings { channels, projects, files_dir, webhook_level, backoff, transcription } =
            settings;
        let store = engine.store.clone();
        let others_may_write = webhook_level == Some(Level::All)
            || channels.iter().any(|channel| channel.policy.lets_others_write());
        if others_may_write || engine.rules.is_guarded().await? {
            engine.rules.guard(projects.values()).await?;
        }
        let channels = Channels::attach(channels, &store)?;
        let outbox = Outbox::start(store.clone(), channels.clone(), backoff).await?;

        for channel in channels.iter().cloned() {
            let span = tracing::error_span!("channel", name = %channel.name);
            let connect = async move {
                supervise(&channel.host.health, backoff, || channel.adapter.run(&channel.host))
                    .await;
            };
            tokio::spawn(connect.instrument(span));
        }
        Ok(Arc::new(Self {
            turn_slots: Semaphore::new(engine.limits.turns.get()),
            webhook_slots: Semaphore::new(engine.limits.turns.get().div_ceil(4)),
            webhook_tasks: Arc::default(),
            webhook_level: webhook_level.unwrap_or_default(),
            file_slots: Semaphore::new(DOWNLOADS_AT_ONCE),
            transcriber: transcription.map(Transcriber::new).transpose()?,
            backoff,
            lanes: Lanes::default(),
            idle: IdleCompactions::default(),
            store,
            engine,
            channels,
            projects,
            files_dir,
            outbox,
        }))
    }

    pub fn channels(&self) -> &Channels {
        &self.channels
    }

    /// Unfinished tasks are held in memory, so there must be an end to them.
    pub fn has_room_for_webhook_task(&self) -> bool {
        Arc::strong_count(&self.webhook_tasks) <= self.engine.limits.webhook_tasks.get()
    }

    /// The channels that have no owner yet, each with the code that makes one.
    pub async fn owner_codes(&self) -> Result<Vec<(&str, &str)>> {
        let mut codes = Vec::new();
        for channel in self.channels.iter() {
            if !self.store.get::<People>(&channel.name).await?.has_owner(&channel.policy) {
                codes.push((channel.name.as_str(), channel.owner_code.as_str()));
            }
        }
        Ok(codes)
    }

    /// Works through the inbox, in order, and returns only if it cannot be read. Nothing here waits
    /// for a model or a platform.
    pub async fn run(self: &Arc<Self>) -> Result<()> {
        let mut last = TaskId::default();
        loop {
            for task in self.store.tasks_after(last).await? {
                last = task.id;
                if let Err(error) = self.dispatch(task).await {
                    tracing::error!(
                        "task {} stays in the inbox until the next start: {error:#}",
                        last.0
                    );
                }
            }
        }
    }

    /// Lets the sends in progress be recorded, and starts no more. All else resumes at the next start.
    pub async fn pause_delivery(&self) {
        self.outbox.courier.retire().await;
    }

    async fn dispatch(self: &Arc<Self>, task: Task) -> Result<()> {
        let ticket = Ticket::of(&task);
        match task.work {
            Work::Message { channel, message, cause } => {
                let channel = self.channels.named(&channel)?;
                let place =
                    Place::find(&self.store, &channel.name, &message.origin.chat, &message.within)
                        .await?;
                let people: People = self.store.get(&channel.name).await?;
                let standing = people.standing(&channel.policy, &message.sender, &place);
                self.receive(Incoming {
                    ticket,
                    at: task.accepted_at,
                    channel,
                    message: *message,
                    cause,
                    place,
                    standing,
                })
                .await
            }
            Work::Notice { text, buttons, .. } => {
                self.outbox.reply(&ticket, Reply { buttons, ..text.into() }).await
            }
            Work::Webhook(webhook) => {
                self.enqueue(self.webhook_job(ticket, task.accepted_at, webhook).await?).await
            }
        }
    }

    async fn receive(self: &Arc<Self>, incoming: Incoming) -> Result<()> {
        let Incoming { message, standing, .. } = &incoming;
        tracing::debug!(sender = %message.sender.id, chat = %message.origin.chat.id, ?standing, "received a message");
        let command = match incoming.cause {
            Cause::Addressed | Cause::Pressed => Command::parse(&message.text),
            _ => Command::Ask(&message.text),
        };
        let reply = match (command, standing) {
            (_, Standing::Stranger)
                if !matches!(incoming.cause, Cause::Addressed | Cause::Pressed) =>
            {
                if matches!(incoming.cause, Cause::Overheard) {
                    incoming.channel.chatter.overhear(incoming.at, message);
                }
                None
            }
            (Command::Pair(code), Standing::Stranger) => {
                self.pair_stranger(&incoming, code).await?
            }
            (_, Standing::Stranger) => self.turn_away(&incoming).await?,
            (command, _) => return self.obey(&incoming, command).await,
        };
        self.outbox.reply(&incoming.ticket, reply.unwrap_or_default()).await
    }

    /// The project chosen for a chat, or else the default one.
    fn project(&self, chat: Option<(&Attached, &Place)>) -> Result<Arc<Project>> {
        let mut choices =
            chat.into_iter().flat_map(|(channel, place)| place.project_choices(&channel.policy));
        let project =
            choices.find_map(|name| self.projects.get(name)).or(self.projects.get(DEFAULT_PROJECT));
        project.cloned().context("there is no default project")
    }
}

impl Incoming {
    fn language(&self) -> Language {
        self.channel.language
    }

    fn for_owners(&self) -> String {
        say!(self.language(), "Only an owner can do that.", "只有所有者可以这样做。")
    }

    fn is_direct(&self) -> bool {
        self.message.origin.chat.kind == ChatKind::Direct
    }

    /// The chat by each name that a delivery may have used for it.
    fn chat_names(&self) -> Vec<Chat> {
        let chat = &self.message.origin.chat;
        let before_moving = Chat { id: self.place.id.clone(), ..chat.clone() };
        let as_person =
            self.is_direct().then(|| Chat::new(ChatKind::Direct, &self.message.sender.id));
        [chat.clone(), before_moving].into_iter().chain(as_person).collect()
    }

    fn account(&self, project: &str) -> Account {
        let person = place::key(&self.channel.name, self.message.sender.id.as_str());
        Account {
            person,
            chat: Some(self.place.chat_key()),
            project: project.to_owned(),
            job: None,
        }
    }

    fn session(&self) -> String {
        binding::session(self.channel.policy.binding, &self.place, &self.message.sender.id)
    }
}
