//! The ChannelManager: takes each task from the inbox, decides who is speaking and which session
//! it belongs to, and sees that it ends in one reply, or in silence.

mod binding;
mod channel;
mod choices;
mod commands;
mod courier;
mod idle;
mod job;
mod lanes;
mod outbox;
mod pairing;
mod people;
mod phrasing;
mod place;
mod posts;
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
    commands::COMMANDS,
};
use self::{
    commands::Command,
    idle::IdleCompactions,
    job::Job,
    lanes::Lanes,
    outbox::{Outbox, Ticket},
    people::{People, Standing},
    place::Place,
};
use crate::{
    agent::Engine,
    config::{ConfiguredChannel, DEFAULT_PROJECT, Project},
    level::Level,
    store::{Account, Store, Task, TaskId, Work},
};

pub struct Settings {
    pub channels: Vec<ConfiguredChannel>,
    pub projects: BTreeMap<String, Arc<Project>>,
    pub files_dir: PathBuf,
    /// `None` when webhook tasks are off.
    pub webhook_level: Option<Level>,
    pub backoff: Backoff,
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
    outbox: Outbox,
}

/// A message, with all that is known about where it comes from.
struct Incoming {
    ticket: Ticket,
    at: Timestamp,
    channel: Arc<Attached>,
    message: Inbound,
    place: Place,
    standing: Standing,
}

impl ChannelManager {
    /// Connects the channels, and takes up whatever an earlier run left unanswered or undelivered.
    pub async fn start(engine: Engine, settings: Settings) -> Result<Arc<Self>> {
        let Settings { channels, projects, files_dir, webhook_level, backoff } = settings;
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
            Work::Message { channel, message } => {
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
                    place,
                    standing,
                })
                .await
            }
            Work::Notice { text, .. } => self.outbox.reply(&ticket, Some(text)).await,
            Work::Webhook(webhook) => {
                self.enqueue(self.webhook_job(ticket, task.accepted_at, webhook).await?).await
            }
        }
    }

    async fn receive(self: &Arc<Self>, incoming: Incoming) -> Result<()> {
        let Incoming { message, standing, .. } = &incoming;
        tracing::debug!(sender = %message.sender.id, chat = %message.origin.chat.id, ?standing, "received a message");
        let reply = match (Command::parse(&message.text), standing) {
            (Command::Pair(code), Standing::Stranger) => {
                self.pair_stranger(&incoming, code).await?
            }
            (_, Standing::Stranger) => self.turn_away(&incoming).await?,
            (command, _) => return self.obey(&incoming, command).await,
        };
        self.outbox.reply(&incoming.ticket, reply).await
    }

    async fn enqueue(self: &Arc<Self>, job: Job) -> Result<()> {
        let limit = self.engine.limits.queue.get();
        self.idle.call_off(&job.session);
        if let Some(ticket) = &job.ticket
            && self.lanes.items(&job.session).len() > limit
        {
            let notice = format!(
                "I did not take this message, because {limit} are already waiting. Send it again later, or /stop."
            );
            return self.outbox.reply(ticket, Some(notice)).await;
        }
        self.push(job);
        Ok(())
    }

    fn push(self: &Arc<Self>, job: Job) {
        let manager = self.clone();
        self.lanes.push(job.session.clone(), job, move |job| manager.clone().work(job));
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
