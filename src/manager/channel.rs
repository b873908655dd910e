use std::sync::Arc;

use anyhow::{Context, Result};
use parlor_channel::{Channel, Destination, Fault, Host, PreviewId};
use tokio::sync::watch;

use super::{chatter::Chatter, holds::Holds, inbox::ChannelInbox};
use crate::{
    config::{ConfiguredChannel, Policy},
    ids,
    language::Language,
    store::Store,
};

const RETRACT_ATTEMPTS: usize = 3;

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
    pub(super) language: Language,
    pub(super) chatter: Arc<Chatter>,
    /// Chats for which the platform has told us to wait.
    pub(super) throttled: Holds,
    /// Chats in which a preview has just been changed.
    pub(super) recently_edited: Holds,
    /// Makes its sender the owner, for as long as there is none.
    pub(super) owner_code: String,
    /// Why the last send must be tried again, if it must.
    pub(super) send_fault: watch::Sender<Option<String>>,
}

impl Attached {
    fn new(channel: ConfiguredChannel, store: Arc<dyn Store>) -> Result<Self> {
        let ConfiguredChannel { name, adapter, policy, language } = channel;
        let chatter = Arc::<Chatter>::default();
        let inbox = Arc::new(ChannelInbox::new(name.clone(), store, chatter.clone()));
        let host = Host { inbox, health: Arc::default() };
        Ok(Self {
            name,
            adapter,
            host,
            policy,
            language,
            chatter,
            throttled: Holds::default(),
            recently_edited: Holds::default(),
            owner_code: ids::random_code(12)?,
            send_fault: Default::default(),
        })
    }

    pub(super) async fn retract(&self, to: &Destination, shown: &PreviewId, last_words: &str) {
        for _ in 0..RETRACT_ATTEMPTS {
            tokio::time::sleep(self.throttled.time_left(&to.chat.id).unwrap_or_default()).await;
            match self.adapter.retract_preview(to, shown, last_words).await {
                Ok(()) => return,
                Err(Fault::Throttled(wait)) => self.throttled.hold(&to.chat.id, wait),
                Err(fault) => return tracing::warn!(%fault, "could not remove a preview"),
            }
        }
    }

    pub fn send_fault(&self) -> Option<String> {
        self.send_fault.borrow().clone()
    }
}
