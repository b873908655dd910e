//! The one way out. A reply is split, stored, and then sent part by part, in order within its chat.

use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use parlor_channel::{Backoff, Chat, Fault, Part, markdown, redact};
use serde::{Deserialize, Serialize};
use tokio::{sync::RwLock, time::sleep};
use tracing::Instrument;

use super::{Attached, Channels, lanes::Lanes};
use crate::{
    ids,
    store::{Delivery, Record, Route, Store, Task, TaskId, Work},
};

/// After this, a part is set aside, so that it cannot block its chat for ever.
const KEEP_TRYING: SignedDuration = SignedDuration::from_hours(24);
const MAX_UNDELIVERED_PARTS: usize = 64;

const CUT_SHORT: &str = "(There is more. Send /more to get it.)";
const NOT_DELIVERED: &str = "The platform refused some of my answer. Send /more to try it again.";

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
        };
        Self {
            task: task.id,
            route,
            key: ids::digest(&[&task.work.identity(), &task.accepted_at.to_string()]),
        }
    }
}

/// The parts that one chat's platform would not take, oldest first.
#[derive(Default, Serialize, Deserialize)]
struct Undelivered(Vec<String>);

impl Record for Undelivered {
    const KIND: &str = "undelivered";
}

pub struct Outbox {
    store: Arc<dyn Store>,
    channels: Channels,
    /// One for each chat with something to send.
    lanes: Lanes<Delivery>,
    backoff: Backoff,
    /// Read-locked from the start of a send until it is recorded.
    sending: RwLock<()>,
}

fn chat_key(Route { channel, destination }: &Route) -> String {
    let Chat { id, thread, .. } = &destination.chat;
    format!("{channel}:{id}:{}", thread.as_ref().map_or("", |thread| thread.as_str()))
}

impl Outbox {
    pub async fn start(
        store: Arc<dyn Store>,
        channels: Channels,
        backoff: Backoff,
    ) -> Result<Arc<Self>> {
        let outbox = Arc::new(Self {
            store,
            channels,
            lanes: Lanes::default(),
            backoff,
            sending: RwLock::default(),
        });
        outbox.store.outbox().await?.into_iter().for_each(|delivery| outbox.enqueue(delivery));
        Ok(outbox)
    }

    /// Ends the task, with this Markdown or in silence. Does not wait for the platform.
    pub async fn reply(self: &Arc<Self>, ticket: &Ticket, text: Option<String>) -> Result<()> {
        let Some(route) = &ticket.route else { return self.store.finish(ticket.task, None).await };
        let channel = self.channels.named(&route.channel)?;
        let Some(text) = text else {
            let destination = route.destination.clone();
            tokio::spawn(async move { channel.adapter.dismiss(&destination).await });
            return self.store.finish(ticket.task, None).await;
        };
        let parts = markdown::split(&redact(text), |part| channel.adapter.fits(part));
        self.enqueue(self.store_reply(ticket, route, parts).await?);
        Ok(())
    }

    /// Ends the task with what could not be delivered to its chat before.
    pub async fn resend_undelivered(self: &Arc<Self>, ticket: &Ticket) -> Result<()> {
        let route = ticket.route.as_ref().context("the task has no chat")?;
        let Undelivered(parts) = self.store.get(&chat_key(route)).await?;
        if parts.is_empty() {
            return self
                .reply(ticket, Some("Nothing is waiting to be delivered here.".into()))
                .await;
        }
        // Stored before they are forgotten, and forgotten before they can be set aside again.
        let delivery = self.store_reply(ticket, route, parts.clone()).await?;
        self.store
            .update(&chat_key(route), move |Undelivered(all)| {
                all.retain(|part| !parts.contains(part))
            })
            .await?;
        self.enqueue(delivery);
        Ok(())
    }

    pub async fn pause(&self) {
        std::mem::forget(self.sending.write().await);
    }

    async fn store_reply(
        &self,
        ticket: &Ticket,
        route: &Route,
        parts: Vec<String>,
    ) -> Result<Delivery> {
        let delivery = Delivery {
            task: ticket.task,
            route: route.clone(),
            key: ticket.key.clone(),
            created_at: Timestamp::now(),
            parts_left: parts.into(),
            parts_done: 0,
        };
        self.store.finish(ticket.task, Some(&delivery)).await?;
        Ok(delivery)
    }

    fn enqueue(self: &Arc<Self>, delivery: Delivery) {
        let outbox = self.clone();
        self.lanes.push(chat_key(&delivery.route), delivery, move |delivery| {
            let span = tracing::error_span!("delivery", chat = %chat_key(&delivery.route));
            let outbox = outbox.clone();
            let deliver = async move {
                if let Err(error) = outbox.deliver(Delivery::clone(&delivery)).await {
                    tracing::error!("a reply stays in the outbox until the next start: {error:#}");
                }
            };
            deliver.instrument(span)
        });
    }

    async fn deliver(&self, mut delivery: Delivery) -> Result<()> {
        let channel = self.channels.named(&delivery.route.channel)?;
        let (mut failures, mut told) = (0, false);
        while let Some(markdown) = delivery.parts_left.front().cloned() {
            let sending = self.sending.read().await;
            let fault = send(&channel, &delivery, &markdown).await.err();
            let in_time = Timestamp::now().duration_since(delivery.created_at) < KEEP_TRYING;
            let retry = fault
                .as_ref()
                .and_then(|fault| self.backoff.after(fault, failures))
                .filter(|_| in_time);
            channel
                .send_fault
                .send_replace(retry.and(fault.as_ref()).map(|fault| redact(fault.to_string())));

            let pause = match (fault, retry) {
                (Some(fault), Some(delay)) => {
                    tracing::warn!(%fault, "could not send; trying again in {delay:.1?}");
                    failures += 1;
                    delay
                }
                (fault, _) => {
                    if let Some(fault) = fault.filter(|_| markdown != NOT_DELIVERED) {
                        tracing::error!(%fault, "a part of a reply is set aside for /more");
                        self.set_aside(&delivery.route, markdown).await?;
                        if !std::mem::replace(&mut told, true) {
                            delivery.parts_left.push_back(NOT_DELIVERED.to_owned());
                        }
                    }
                    delivery.parts_left.pop_front();
                    delivery.parts_done += 1;
                    self.store.save_progress(&delivery).await?;
                    failures = 0;
                    channel.adapter.capabilities().part_gap
                }
            };
            drop(sending);
            if !delivery.parts_left.is_empty() {
                sleep(pause).await;
            }
        }
        Ok(())
    }

    async fn set_aside(&self, route: &Route, part: String) -> Result<()> {
        let keep = move |Undelivered(parts): &mut Undelivered| {
            parts.push(part);
            parts.drain(..parts.len().saturating_sub(MAX_UNDELIVERED_PARTS));
        };
        self.store.update(&chat_key(route), keep).await
    }
}

async fn send(channel: &Attached, delivery: &Delivery, markdown: &str) -> Result<(), Fault> {
    let index = delivery.parts_done;
    let part = Part {
        markdown,
        index,
        idempotency_key: &ids::digest(&[&delivery.key, &index.to_string()]),
        if_cut_short: (delivery.parts_left.len() > 1).then_some(CUT_SHORT),
    };
    channel.adapter.send(&delivery.route.destination, part).await
}
