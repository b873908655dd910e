//! The one way out. A reply is split and stored, and then left to the courier.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use jiff::Timestamp;
use parlor_channel::{Backoff, Button, Chat, markdown, redact};

use super::{
    Channels,
    courier::{Courier, Undelivered, chat_key},
    previews::Previews,
};
use crate::{
    ids,
    language::{Language, say},
    store::{Delivery, Route, Store, Task, TaskId, Work},
};

/// The reply that a task is owed.
#[derive(Clone)]
pub struct Ticket {
    pub task: TaskId,
    /// `None` for a task whose result goes to no chat.
    pub route: Option<Route>,
    /// The same if the task runs again after a crash, so that platforms can drop a repeat.
    pub key: String,
}

impl Ticket {
    pub fn of(task: &Task) -> Self {
        let route = match &task.work {
            Work::Message { channel, message, .. } => {
                Some(Route { channel: channel.clone(), destination: message.origin.clone() })
            }
            Work::Webhook(webhook) => webhook.deliver_to.clone(),
            Work::Notice { route, .. } => Some(route.clone()),
        };
        Self {
            task: task.id,
            route,
            key: ids::digest(&[&task.work.identity(), &task.accepted_at.to_string()]),
        }
    }

    fn delivery(&self, route: &Route, parts: Vec<String>) -> Delivery {
        Delivery {
            task: self.task,
            route: route.clone(),
            key: self.key.clone(),
            created_at: Timestamp::now(),
            urgent: false,
            preview: None,
            parts_left: parts.into(),
            buttons: Vec::new(),
            files_left: Vec::new(),
            parts_done: 0,
            ends_in_apology: false,
        }
    }
}

#[derive(Default)]
pub struct Reply {
    /// Markdown. With none, the task ends in silence.
    pub text: String,
    pub buttons: Vec<Button>,
    /// Copies, each in a folder of its own, which is removed once it has been sent.
    pub files: Vec<PathBuf>,
    /// It goes ahead of any answers that are still on their way to the chat.
    pub urgent: bool,
}

impl From<String> for Reply {
    fn from(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}

/// Adds paragraphs.
impl Extend<String> for Reply {
    fn extend<I: IntoIterator<Item = String>>(&mut self, paragraphs: I) {
        for paragraph in paragraphs {
            self.text += if self.text.is_empty() { "" } else { "\n\n" };
            self.text += &paragraph;
        }
    }
}

pub struct Outbox {
    store: Arc<dyn Store>,
    channels: Channels,
    pub courier: Arc<Courier>,
    pub previews: Previews,
}

impl Outbox {
    /// Takes up what an earlier run left undelivered.
    pub async fn start(
        store: Arc<dyn Store>,
        channels: Channels,
        backoff: Backoff,
    ) -> Result<Self> {
        let courier = Arc::new(Courier::new(store.clone(), channels.clone(), backoff));
        let previews = Previews::load(store.clone()).await?;
        for delivery in store.outbox().await? {
            previews.forget(delivery.task).await?;
            courier.take(delivery);
        }
        Ok(Self { store, channels, courier, previews })
    }

    pub fn language_of(&self, ticket: &Ticket) -> Language {
        let channel =
            ticket.route.as_ref().and_then(|route| self.channels.named(&route.channel).ok());
        channel.map(|channel| channel.language).unwrap_or_default()
    }

    /// Ends the task. Does not wait for the platform.
    pub async fn reply(&self, ticket: &Ticket, reply: impl Into<Reply>) -> Result<()> {
        let Some(route) = &ticket.route else { return self.store.finish(ticket.task, None).await };
        let (channel, preview) =
            (self.channels.named(&route.channel)?, self.previews.of(ticket.task));
        let Reply { text, buttons, files, urgent } = reply.into();
        if text.is_empty() {
            let to = route.destination.clone();
            tokio::spawn(async move {
                if let Some(shown) = preview {
                    channel.retract(&to, &shown.id, "✓").await;
                }
                channel.adapter.dismiss(&to).await;
            });
            self.store.finish(ticket.task, None).await?;
        } else {
            let parts = markdown::split(&redact(text), |part| channel.adapter.fits(part));
            let delivery = Delivery {
                urgent,
                preview,
                buttons,
                files_left: files,
                ..ticket.delivery(route, parts)
            };
            self.store.finish(ticket.task, Some(&delivery)).await?;
            self.courier.take(delivery);
        }
        self.previews.forget(ticket.task).await
    }

    pub async fn reply_at_once(&self, ticket: &Ticket, text: String) -> Result<()> {
        self.reply(ticket, Reply { urgent: true, ..text.into() }).await
    }

    /// Ends the task with what could not be delivered before to any of these, which are all names
    /// for its chat.
    pub async fn resend_undelivered(&self, ticket: &Ticket, chats: &[Chat]) -> Result<()> {
        let route = ticket.route.as_ref().context("the task has no chat")?;
        for key in chats.iter().map(|chat| chat_key(&route.channel, chat)) {
            let Undelivered(parts) = self.store.get(&key).await?;
            if !parts.is_empty() {
                // Stored before they are forgotten, and forgotten before they can be refused again.
                let delivery = ticket.delivery(route, parts.clone());
                self.store.finish(ticket.task, Some(&delivery)).await?;
                let forget =
                    move |Undelivered(all): &mut _| all.retain(|part| !parts.contains(part));
                self.store.update(&key, forget).await?;
                self.courier.take(delivery);
                return Ok(());
            }
        }
        let nothing = say!(
            self.language_of(ticket),
            "Nothing is waiting to be delivered here.",
            "这里没有待送达的内容。"
        );
        self.reply_at_once(ticket, nothing).await
    }
}
