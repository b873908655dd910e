use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::{sync::oneshot, time::Instant};

/// How long the platform polls a stream.
pub const LIFETIME: Duration = Duration::from_secs(360);
/// With no poll for this long, the platform has given the stream up.
const PATIENCE: Duration = Duration::from_secs(8);

#[derive(Default)]
pub struct Streams {
    drafts: Mutex<HashMap<String, String>>,
    /// A stream can carry one, in one answer, after which it is `None`.
    cards: Mutex<HashMap<String, (Instant, Option<Value>)>>,
    /// Kept so that a repeated poll gets the same answer.
    finished: Mutex<HashMap<String, Finished>>,
}

struct Finished {
    content: String,
    at: Instant,
    /// The message's `response_url` has been used too.
    responded: bool,
    taken: Option<oneshot::Sender<()>>,
}

impl Streams {
    /// The stream's text, and whether that is final.
    pub fn poll(&self, id: &str) -> (String, bool) {
        let mut streams = self.finished.lock();
        let Some(finished) = streams.get_mut(id) else {
            return (self.drafts.lock().get(id).cloned().unwrap_or_default(), false);
        };
        if let Some(taken) = finished.taken.take() {
            let _ = taken.send(());
        }
        (finished.content.clone(), true)
    }

    pub fn attach_card(&self, id: &str, card: Value) {
        let mut cards = self.cards.lock();
        cards.retain(|_, (at, _)| at.elapsed() < LIFETIME);
        cards.entry(id.to_owned()).or_insert((Instant::now(), Some(card)));
    }

    pub fn take_card(&self, id: &str) -> Option<Value> {
        self.cards.lock().get_mut(id)?.1.take()
    }

    pub fn draft(&self, id: &str, content: String) {
        self.drafts.lock().insert(id.to_owned(), content);
    }

    /// Finishes the stream with this text, and says whether a poll came for it. If none did, the
    /// stream is left empty, so that the text can go another way without showing twice.
    pub async fn offer(&self, id: &str, content: &str) -> bool {
        // The text was offered before, and is now going that other way.
        if self.finished.lock().contains_key(id) {
            return false;
        }
        let (taken, mut was_taken) = oneshot::channel();
        self.finish(id, content, Some(taken));
        if tokio::time::timeout(PATIENCE, &mut was_taken).await.is_ok() {
            return true;
        }
        self.finish(id, "", None);
        was_taken.try_recv().is_ok()
    }

    /// Finishes the stream with no text.
    pub fn close_if_open(&self, id: &str) {
        if !self.finished.lock().contains_key(id) {
            self.finish(id, "", None);
        }
    }

    pub fn note_response(&self, id: &str) {
        self.close_if_open(id);
        self.finished.lock().entry(id.to_owned()).and_modify(|finished| finished.responded = true);
    }

    pub fn has_responded(&self, id: &str) -> bool {
        self.finished.lock().get(id).is_some_and(|finished| finished.responded)
    }

    pub fn finish(&self, id: &str, content: &str, taken: Option<oneshot::Sender<()>>) {
        let mut streams = self.finished.lock();
        self.drafts.lock().remove(id);
        streams.retain(|_, finished| finished.at.elapsed() < LIFETIME);
        let finished =
            Finished { content: content.to_owned(), at: Instant::now(), responded: false, taken };
        streams.insert(id.to_owned(), finished);
    }
}
