//! Sends what the outbox holds, part by part and in order within each chat.

use std::{fs, io, path::Path, sync::Arc};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use parlor_channel::{Backoff, Chat, Fault, File, Part, redact, text::shorten};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{RwLock, RwLockReadGuard},
    task::spawn_blocking,
    time::sleep,
};
use tracing::Instrument;

use super::{Attached, Channels, enclosures, lanes::Lanes, posts};
use crate::{
    ids,
    language::say,
    store::{Delivery, OpenPreview, Record, Store},
};

/// After this, a part is set aside, so that it cannot block its chat for ever.
const KEEP_TRYING: SignedDuration = SignedDuration::from_hours(24);
const MAX_UNDELIVERED_PARTS: usize = 64;

/// A file must not hold its chat up for as long as text may.
const FILE_RETRIES: u32 = 4;

/// The parts that one chat's platform would not take, oldest first.
#[derive(Default, Serialize, Deserialize)]
pub struct Undelivered(pub Vec<String>);

impl Record for Undelivered {
    const KIND: &str = "undelivered";
}

pub fn chat_key(channel: &str, Chat { id, thread, .. }: &Chat) -> String {
    format!("{channel}:{id}:{}", thread.as_ref().map_or("", |thread| thread.as_str()))
}

/// Held from the start of a send until it is recorded.
type Unrecorded<'a> = RwLockReadGuard<'a, ()>;

pub struct Courier {
    store: Arc<dyn Store>,
    channels: Channels,
    backoff: Backoff,
    lanes: Lanes<Delivery>,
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
        while !delivery.is_complete() {
            let (unrecorded, file) = match delivery.parts_left.pop_front() {
                Some(markdown) => (self.send_part(&channel, &mut delivery, markdown).await?, None),
                None => {
                    let file = delivery.files_left.remove(0);
                    (self.send_file(&channel, &mut delivery, &file).await?, Some(file))
                }
            };
            self.store.save_progress(&delivery).await?;
            drop(unrecorded);
            if let Some(file) = file {
                let _ = fs::remove_file(&file).map(|()| file.parent().map(fs::remove_dir));
            }
            if !delivery.is_complete() {
                sleep(channel.adapter.capabilities().part_gap).await;
            }
        }
        Ok(())
    }

    async fn send_part(
        &self,
        channel: &Attached,
        delivery: &mut Delivery,
        markdown: String,
    ) -> Result<Unrecorded<'_>> {
        let is_last = delivery.parts_left.len() <= usize::from(delivery.ends_in_apology);
        let (preview, buttons) = (
            delivery.preview.take(),
            if is_last { std::mem::take(&mut delivery.buttons) } else { Vec::new() },
        );
        let (to, cut_short) = (
            &delivery.route.destination,
            say!(
                channel.language,
                "(There is more. Send /more to get it.)",
                "（还有内容，发送 /more 获取。）"
            ),
        );
        let part = Part {
            markdown: &markdown,
            index: delivery.parts_done,
            idempotency_key: &ids::digest(&[&delivery.key, &delivery.parts_done.to_string()]),
            if_cut_short: (!delivery.parts_left.is_empty()).then_some(&cut_short),
            buttons: &buttons,
        };
        delivery.parts_done += 1;
        if let Some(OpenPreview { id: shown, ends_at }) = preview {
            // A question or a mention is sent afresh, since an edit notifies nobody.
            let is_placeholder =
                channel.adapter.capabilities().live.is_some_and(|live| live.is_placeholder);
            if is_placeholder || (buttons.is_empty() && !markdown.contains("](user:")) {
                let finish = || async {
                    match Timestamp::now() < ends_at {
                        true => channel.adapter.finish_preview(to, &shown, part).await,
                        false => Err(Fault::Rejected("the preview has ended".into())),
                    }
                };
                if let (Ok(()), unrecorded) =
                    self.keep_trying(channel, delivery, u32::MAX, finish).await
                {
                    return Ok(unrecorded);
                }
            }
            channel.retract(to, &shown, "↓").await;
        }
        let (sent, unrecorded) =
            self.keep_trying(channel, delivery, u32::MAX, || channel.adapter.send(to, part)).await;
        if let Err(fault) = sent {
            self.set_aside(channel, delivery, markdown, &fault).await?;
        }
        Ok(unrecorded)
    }

    /// If it fails, the chat is told, and so is the agent at its next turn there.
    async fn send_file(
        &self,
        channel: &Attached,
        delivery: &mut Delivery,
        path: &Path,
    ) -> Result<Unrecorded<'_>> {
        let name = enclosures::name_of(path);
        let key = ids::digest(&[&delivery.key, "file", &delivery.files_left.len().to_string()]);
        let send = || async {
            let path = path.to_owned();
            let bytes = spawn_blocking(|| fs::read(path)).await.map_err(io::Error::other).flatten();
            let bytes = bytes.map_err(|error| Fault::Rejected(error.to_string()))?.into();
            channel
                .adapter
                .send_file(&delivery.route.destination, &File { name: name.clone(), bytes }, &key)
                .await
        };
        let (sent, unrecorded) = self.keep_trying(channel, delivery, FILE_RETRIES, send).await;
        if let Err(fault) = sent {
            let notice = enclosures::not_sent(
                channel.language,
                &name,
                &redact(shorten(&fault.to_string(), 300).into()),
            );
            posts::add_at(
                &self.store,
                &delivery.route,
                delivery.task,
                std::slice::from_ref(&notice),
            )
            .await?;
            delivery.parts_left.push_back(notice);
        }
        Ok(unrecorded)
    }

    /// Sends one thing, until it goes or there is no hope.
    async fn keep_trying<F: Future<Output = Result<(), Fault>>>(
        &self,
        channel: &Attached,
        delivery: &Delivery,
        retries: u32,
        send: impl Fn() -> F,
    ) -> (Result<(), Fault>, Unrecorded<'_>) {
        let (chat, mut failures) = (&delivery.route.destination.chat.id, 0);
        loop {
            if let Some(wait) = channel.throttled.time_left(chat) {
                sleep(wait).await;
            }
            let sending = self.sending.read().await;
            let sent = send().await;
            let in_time = Timestamp::now().duration_since(delivery.created_at) < KEEP_TRYING;
            let fault = sent.as_ref().err().filter(|_| in_time && failures < retries);
            let Some((fault, delay)) =
                fault.and_then(|fault| Some((fault, self.backoff.after(fault, failures)?)))
            else {
                channel.send_fault.send_replace(None);
                return (sent, sending);
            };
            drop(sending);
            tracing::warn!(%fault, "could not send; trying again in {delay:.1?}");
            channel.send_fault.send_replace(Some(redact(fault.to_string())));
            if matches!(fault, Fault::Throttled(_)) {
                channel.throttled.hold(chat, delay);
            }
            failures += 1;
            sleep(delay).await;
        }
    }

    /// Keeps a refused part for `/more`, and ends the delivery with one notice of that.
    async fn set_aside(
        &self,
        channel: &Attached,
        delivery: &mut Delivery,
        part: String,
        fault: &Fault,
    ) -> Result<()> {
        if !std::mem::replace(&mut delivery.ends_in_apology, true) {
            delivery.parts_left.push_back(say!(
                channel.language,
                "The platform refused some of my answer. Send /more to try it again.",
                "平台拒收了部分回答。发送 /more 重试。"
            ));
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
