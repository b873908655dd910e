use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use parlor_channel::{Channel, Event, Fault, Host, Inbox};
use tokio::sync::watch;

use super::place;
use crate::{
    config::{ConfiguredChannel, Policy},
    ids,
    store::{Cursor, Store, Work},
};

#[derive(Clone)]
pub struct Channels(Arc<[Arc<Attached>]>);

impl Channels {
    pub(super) fn attach(channels: Vec<ConfiguredChannel>, store: &Arc<dyn Store>) -> Result<Self> {
        let attach = |channel| Attached::new(channel, store.clone()).map(Arc::new);
        Ok(Self(channels.into_iter().map(attach).collect::<Result<_>>()?))
    }

    pub fn named(&self, name: &str) -> Result<Arc<Attached>> {
        let channel = self.iter().find(|channel| channel.name == name);
        channel.cloned().with_context(|| format!("no channel is named {name}"))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Attached>> {
        self.0.iter()
    }
}

/// A channel, joined to the inbox.
pub struct Attached {
    pub name: String,
    pub adapter: Box<dyn Channel>,
    pub host: Host,
    pub(super) policy: Policy,
    /// Makes its sender the owner, for as long as there is none.
    pub(super) owner_code: String,
    /// Why the last send must be tried again, if it must.
    pub(super) send_fault: watch::Sender<Option<String>>,
}

impl Attached {
    fn new(channel: ConfiguredChannel, store: Arc<dyn Store>) -> Result<Self> {
        let ConfiguredChannel { name, adapter, policy } = channel;
        let inbox = Arc::new(ChannelInbox { channel: name.clone(), store });
        let host = Host { inbox, health: Arc::default() };
        Ok(Self {
            name,
            adapter,
            host,
            policy,
            owner_code: ids::random_code(12)?,
            send_fault: Default::default(),
        })
    }

    pub fn send_fault(&self) -> Option<String> {
        self.send_fault.borrow().clone()
    }
}

struct ChannelInbox {
    channel: String,
    store: Arc<dyn Store>,
}

#[async_trait]
impl Inbox for ChannelInbox {
    async fn accept(&self, events: Vec<Event>, cursor: Option<String>) -> Result<(), Fault> {
        let mut work = Vec::new();
        for event in events {
            match event {
                Event::Message(message) => {
                    work.push(Work::Message { channel: self.channel.clone(), message })
                }
                Event::ChatMoved { from, to } => {
                    place::record_move(&self.store, &self.channel, from, &to)
                        .await
                        .map_err(store_fault)?;
                }
                Event::Press { by, .. } => {
                    tracing::info!(%by, "skipped a press of a button that nothing waits for")
                }
            }
        }
        let cursor = cursor.map(|position| Cursor { channel: self.channel.clone(), position });
        self.store.accept(work, cursor).await.map(drop).map_err(store_fault)
    }

    async fn cursor(&self) -> Result<Option<String>, Fault> {
        self.store.cursor(&self.channel).await.map_err(store_fault)
    }
}

fn store_fault(error: anyhow::Error) -> Fault {
    Fault::Passing(format!("{error:#}"))
}
