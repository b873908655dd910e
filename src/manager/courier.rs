//! Sends what the outbox holds, part by part and in order within each chat.

use std::sync::Arc;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use parlor_channel::{Backoff, Chat, Fault, Part, redact};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{RwLock, RwLockReadGuard},
    time::sleep,
};
use tracing::Instrument;

use super::{Attached, Channels, lanes::Lanes};
use crate::{
    ids,
    store::{Delivery, Record, Store},
};

/// After this, a part is set aside, so that it cannot block its chat for ever.
const KEEP_TRYING: SignedDuration = SignedDuration::from_hours(24);
const MAX_UNDELIVERED_PARTS: usize = 64;

const CUT_SHORT: &str = "(There is more. Send /more to get it.)";
const NOT_DELIVERED: &str = "The platform refused some of my answer. Send /more to try it again.";

/// The parts that one chat's platform would not take, oldest first.
#[derive(Default, Serialize, Deserialize)]
pub struct Undelivered(pub Vec<String>);

impl Record for Undelivered {
    const KIND: &str = "undelivered";
}

pub fn chat_key(channel: &str, Chat { id, thread, .. }: &Chat) -> String {
    format!("{channel}:{id}:{}", thread.as_ref().map_or("", |thread| thread.as_str()))
}

pub struct Courier {
    store: Arc<dyn Store>,
    channels: Channels,
    backoff: Backoff,
    lanes: Lanes<Delivery>,
    /// Read-locked from the start of a send until it is recorded.
    sending: RwLock<()>,
}

impl Courier {
    pub fn new(store: Arc<dyn Store>, channels: Channels, backoff: Backoff) -> Self {
        Self { store, channels, backoff, lanes: Lanes::default(), sending: RwLock::default() }
    }

    /// Takes on a delivery that is in the outbox.
    pub fn take(self: &Arc<Self>, delivery: Delivery) {
        let chat = chat_key(&delivery.route.channel, &delivery.route.destination.chat);
        let span = tracing::error_span!("delivery", %chat);
        let lane = if delivery.urgent { format!("{chat} urgent") } else { chat };
        let courier = self.clone();
        self.lanes.push(lane, delivery, move |delivery| {
            let courier = courier.clone();
            let deliver = async move {
                if let Err(error) = courier.deliver(Delivery::clone(&delivery)).await {
                    tracing::error!("a reply stays in the outbox until the next start: {error:#}");
                }
            };
            deliver.instrument(span.clone())
        });
    }

    /// Waits until the sends in progress are recorded, and lets no other begin, for good.
    pub async fn retire(&self) {
        std::mem::forget(self.sending.write().await);
    }

    async fn deliver(&self, mut delivery: Delivery) -> Result<()> {
        let channel = self.channels.named(&delivery.route.channel)?;
        while let Some(markdown) = delivery.parts_left.front().cloned() {
            let (sent, unrecorded) = self.keep_trying(&channel, &delivery, &markdown).await;
            delivery.parts_left.pop_front();
            delivery.parts_done += 1;
            if let Err(fault) = sent {
                self.set_aside(&mut delivery, markdown, &fault).await?;
            }
            self.store.save_progress(&delivery).await?;
            drop(unrecorded);
            if !delivery.parts_left.is_empty() {
                sleep(channel.adapter.capabilities().part_gap).await;
            }
        }
        Ok(())
    }

    /// Sends one part, until it goes or there is no hope.
    async fn keep_trying(
        &self,
        channel: &Attached,
        delivery: &Delivery,
        markdown: &str,
    ) -> (Result<(), Fault>, RwLockReadGuard<'_, ()>) {
        let index = delivery.parts_done;
        let part = Part {
            markdown,
            index,
            idempotency_key: &ids::digest(&[&delivery.key, &index.to_string()]),
            if_cut_short: (delivery.parts_left.len() > 1).then_some(CUT_SHORT),
        };
        let mut failures = 0;
        loop {
            let sending = self.sending.read().await;
            let sent = channel.adapter.send(&delivery.route.destination, part).await;
            let in_time = Timestamp::now().duration_since(delivery.created_at) < KEEP_TRYING;
            let fault = sent.as_ref().err().filter(|_| in_time);
            let Some((fault, delay)) =
                fault.and_then(|fault| Some((fault, self.backoff.after(fault, failures)?)))
            else {
                channel.send_fault.send_replace(None);
                return (sent, sending);
            };
            drop(sending);
            tracing::warn!(%fault, "could not send; trying again in {delay:.1?}");
            channel.send_fault.send_replace(Some(redact(fault.to_string())));
            failures += 1;
            sleep(delay).await;
        }
    }

    /// Keeps a refused part for `/more`, and ends the delivery with one notice of that.
    async fn set_aside(&self, delivery: &mut Delivery, part: String, fault: &Fault) -> Result<()> {
        if !std::mem::replace(&mut delivery.ends_in_apology, true) {
            delivery.parts_left.push_back(NOT_DELIVERED.to_owned());
        } else if delivery.parts_left.is_empty() {
            // That was the notice itself.
            return Ok(());
        }
        let keep = move |Undelivered(parts): &mut Undelivered| {
            parts.push(part);
            parts.drain(..parts.len().saturating_sub(MAX_UNDELIVERED_PARTS));
        };
        self.store
            .update(&chat_key(&delivery.route.channel, &delivery.route.destination.chat), keep)
            .await?;
        tracing::error!(%fault, "a part of a reply is set aside for /more");
        Ok(())
    }
}
