//! The one way out. A reply is split and stored, and then left to the courier.

use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::Timestamp;
use parlor_channel::{Backoff, Chat, markdown, redact};

use super::{
    Channels,
    courier::{Courier, Undelivered, chat_key},
};
use crate::{
    ids,
    store::{Delivery, Route, Store, Task, TaskId, Work},
};

/// The reply that a task is owed.
#[derive(Clone)]
pub struct Ticket {
    pub task: TaskId,
    /// `None` for a task whose result goes to no chat.
    pub route: Option<Route>,
    /// The same if the task runs again after a crash, so that platforms can drop a repeat.
    key: String,
}

impl Ticket {
    pub fn of(task: &Task) -> Self {
        let route = match &task.work {
            Work::Message { channel, message } => {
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
}

pub struct Outbox {
    store: Arc<dyn Store>,
    channels: Channels,
    pub courier: Arc<Courier>,
}

impl Outbox {
    /// Takes up what an earlier run left undelivered.
    pub async fn start(
        store: Arc<dyn Store>,
        channels: Channels,
        backoff: Backoff,
    ) -> Result<Self> {
        let courier = Arc::new(Courier::new(store.clone(), channels.clone(), backoff));
        store.outbox().await?.into_iter().for_each(|delivery| courier.take(delivery));
        Ok(Self { store, channels, courier })
    }

    /// Ends the task, with this Markdown or in silence. Does not wait for the platform.
    pub async fn reply(&self, ticket: &Ticket, text: Option<String>) -> Result<()> {
        self.end(ticket, text, false).await
    }

    /// The same, but ahead of any answers that are still on their way to the chat.
    pub async fn reply_at_once(&self, ticket: &Ticket, text: String) -> Result<()> {
        self.end(ticket, Some(text), true).await
    }

    /// Ends the task with what could not be delivered before to any of these, which are all names
    /// for its chat.
    pub async fn resend_undelivered(&self, ticket: &Ticket, chats: &[Chat]) -> Result<()> {
        let route = ticket.route.as_ref().context("the task has no chat")?;
        for key in chats.iter().map(|chat| chat_key(&route.channel, chat)) {
            let Undelivered(parts) = self.store.get(&key).await?;
            if !parts.is_empty() {
                // Stored before they are forgotten, and forgotten before they can be refused again.
                let delivery = self.store_reply(ticket, route, parts.clone(), false).await?;
                let forget =
                    move |Undelivered(all): &mut _| all.retain(|part| !parts.contains(part));
                self.store.update(&key, forget).await?;
                self.courier.take(delivery);
                return Ok(());
            }
        }
        self.reply_at_once(ticket, "Nothing is waiting to be delivered here.".into()).await
    }

    async fn end(&self, ticket: &Ticket, text: Option<String>, urgent: bool) -> Result<()> {
        let Some(route) = &ticket.route else { return self.store.finish(ticket.task, None).await };
        let channel = self.channels.named(&route.channel)?;
        let Some(text) = text else {
            let destination = route.destination.clone();
            tokio::spawn(async move { channel.adapter.dismiss(&destination).await });
            return self.store.finish(ticket.task, None).await;
        };
        let parts = markdown::split(&redact(text), |part| channel.adapter.fits(part));
        self.courier.take(self.store_reply(ticket, route, parts, urgent).await?);
        Ok(())
    }

    async fn store_reply(
        &self,
        ticket: &Ticket,
        route: &Route,
        parts: Vec<String>,
        urgent: bool,
    ) -> Result<Delivery> {
        let delivery = Delivery {
            task: ticket.task,
            route: route.clone(),
            key: ticket.key.clone(),
            created_at: Timestamp::now(),
            urgent,
            parts_left: parts.into(),
            parts_done: 0,
            ends_in_apology: false,
        };
        self.store.finish(ticket.task, Some(&delivery)).await?;
        Ok(delivery)
    }
}
