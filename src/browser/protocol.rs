//! Calls and events of the DevTools protocol, over a pipe or a WebSocket.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::{Result, anyhow};
use bytes::Bytes;
use futures_util::{Sink, SinkExt, Stream, StreamExt};
use parking_lot::Mutex;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

pub const PATIENCE: Duration = Duration::from_secs(10);

type Answer = Result<Box<RawValue>, String>;

/// Speaks to the browser, or to one of its tabs.
#[derive(Clone)]
pub struct Remote {
    link: Arc<Link>,
    session: Option<String>,
}

struct Link {
    outgoing: mpsc::Sender<String>,
    waiting: Mutex<HashMap<u64, oneshot::Sender<Answer>>>,
    last_id: AtomicU64,
    closed: CancellationToken,
}

pub struct Event {
    pub source: Remote,
    pub method: String,
    pub params: Value,
}

/// The connection is of no more use.
#[derive(Debug, thiserror::Error)]
pub enum Broken {
    #[error("The page does not respond")]
    Hung,
    #[error("The browser has closed")]
    Closed,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Message {
    id: Option<u64>,
    result: Option<Box<RawValue>>,
    #[serde(default)]
    error: Value,
    method: Option<String>,
    #[serde(default)]
    params: Value,
    session_id: Option<String>,
}

impl Remote {
    /// Dropping the guard closes the connection.
    pub fn connect(
        sink: impl Sink<String> + Send + 'static,
        stream: impl Stream<Item = Bytes> + Send + 'static,
        mut on_event: impl FnMut(Event) + Send + 'static,
    ) -> (Self, DropGuard) {
        let (outgoing, mut queue) = mpsc::channel(2);
        let link = Arc::new(Link {
            outgoing,
            waiting: Mutex::default(),
            last_id: 0.into(),
            closed: CancellationToken::new(),
        });
        let (remote, closed) = (Self { link: link.clone(), session: None }, link.closed.clone());
        let write = async move {
            let mut sink = pin!(sink);
            while let Some(message) = queue.recv().await
                && sink.send(message).await.is_ok()
            {}
        };
        let read = stream.for_each(move |bytes| {
            match serde_json::from_slice(&bytes) {
                Ok(Message { id: Some(id), result, error, .. }) => {
                    let answer = result
                        .ok_or_else(|| error["message"].as_str().unwrap_or_default().to_owned());
                    link.waiting.lock().remove(&id).map(|caller| caller.send(answer));
                }
                Ok(Message { method: Some(method), params, session_id, .. }) => {
                    on_event(Event {
                        source: Self { link: link.clone(), session: session_id },
                        method,
                        params,
                    });
                }
                _ => {}
            }
            std::future::ready(())
        });
        let guard = closed.clone().drop_guard();
        tokio::spawn(async move {
            tokio::select! { () = write => {}, () = read => {}, () = closed.cancelled() => {} }
            closed.cancel();
        });
        (remote, guard)
    }

    pub fn in_session(&self, session: String) -> Self {
        Self { link: self.link.clone(), session: Some(session) }
    }

    pub fn is_closed(&self) -> bool {
        self.link.closed.is_cancelled()
    }

    pub async fn call(&self, method: &str, params: Value) -> Result<Value> {
        self.call_within(PATIENCE, method, params).await
    }

    pub async fn call_within<T: DeserializeOwned>(
        &self,
        patience: Duration,
        method: &str,
        params: Value,
    ) -> Result<T> {
        let (id, (caller, answer)) =
            (self.link.last_id.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        self.link.waiting.lock().insert(id, caller);
        let mut message = json!({"id": id, "method": method});
        message["params"] = params;
        if let Some(session) = &self.session {
            message["sessionId"] = json!(session);
        }
        let exchange = async {
            self.link.outgoing.send(std::mem::take(&mut message).to_string()).await.ok()?;
            answer.await.ok()
        };
        let answer =
            tokio::time::timeout(patience, self.link.closed.run_until_cancelled(exchange)).await;
        self.link.waiting.lock().remove(&id);
        let result = answer.map_err(|_| Broken::Hung)?.flatten().ok_or(Broken::Closed)?;
        Ok(serde_json::from_str(result.map_err(|message| anyhow!(message))?.get())?)
    }
}
