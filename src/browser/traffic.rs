//! Our own browser has no network. It pauses each request, and we make it, under the address rule.
//! An attached browser makes its own, once we have checked the address.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD};
use parking_lot::Mutex;
use reqwest::header::{ACCEPT_ENCODING, HeaderName};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::protocol::Event;
use crate::web::Web;

const REQUESTS_AT_ONCE: usize = 8;
/// A page that makes more than this wait is flooding us.
const MAX_UNDER_WAY: usize = 512;

pub struct Traffic {
    web: Arc<Web>,
    is_attached: bool,
    slots: Semaphore,
    under_way: AtomicUsize,
    /// What the model should hear of: a page that failed, or a dialog.
    remark: Mutex<Option<String>>,
}

impl Traffic {
    pub fn new(web: Arc<Web>, is_attached: bool) -> Arc<Self> {
        Arc::new(Self {
            web,
            is_attached,
            slots: Semaphore::new(REQUESTS_AT_ONCE),
            under_way: 0.into(),
            remark: Mutex::default(),
        })
    }

    pub fn is_quiet(&self) -> bool {
        self.under_way.load(Ordering::Relaxed) == 0
    }

    pub fn take_remark(&self) -> Option<String> {
        self.remark.lock().take()
    }

    pub fn handle(self: &Arc<Self>, Event { source, method, params }: Event) {
        let traffic = self.clone();
        match method.as_str() {
            "Fetch.requestPaused" if self.under_way.load(Ordering::Relaxed) < MAX_UNDER_WAY => {
                self.under_way.fetch_add(1, Ordering::Relaxed);
                tokio::spawn(async move {
                    let slot = traffic.slots.acquire().await;
                    if !source.is_closed() {
                        let (method, mut answer) =
                            traffic.serve(&params["request"]).await.unwrap_or_else(|error| {
                                if params["resourceType"] == "Document" {
                                    *traffic.remark.lock() = Some(format!("{error:#}"));
                                }
                                ("Fetch.failRequest", json!({"errorReason": "Failed"}))
                            });
                        answer["requestId"] = params["requestId"].clone();
                        let _ = source.call(method, answer).await;
                    }
                    drop(slot);
                    traffic.under_way.fetch_sub(1, Ordering::Relaxed);
                });
            }
            // A dialog blocks its page until it is answered.
            "Page.javascriptDialogOpening" => {
                *self.remark.lock() = Some(format!("A dialog was accepted: {}", params["message"]));
                tokio::spawn(async move {
                    source.call("Page.handleJavaScriptDialog", json!({"accept": true})).await
                });
            }
            _ => {}
        }
    }

    async fn serve(&self, paused: &Value) -> Result<(&'static str, Value)> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let url = text(&paused["url"]).parse()?;
        if self.is_attached {
            return self.web.check(&url).await.map(|()| ("Fetch.continueRequest", json!({})));
        }
        let mut request = reqwest::Request::new(text(&paused["method"]).parse()?, url);
        for (name, value) in paused["headers"].as_object().into_iter().flatten() {
            request.headers_mut().insert(HeaderName::try_from(name)?, text(value).try_into()?);
        }
        // The browser does not unpack what we hand it.
        request.headers_mut().remove(ACCEPT_ENCODING);
        if let Some(entries) = paused["postDataEntries"].as_array() {
            let pieces = entries.iter().flat_map(|entry| STANDARD.decode(text(&entry["bytes"])));
            *request.body_mut() = Some(pieces.flatten().collect::<Vec<_>>().into());
        }
        let response = self.web.send(request).await?;
        let headers = response.headers().iter().map(|(name, value)| json!({"name": name.as_str(), "value": String::from_utf8_lossy(value.as_bytes())}));
        let mut answer = json!({
            "responseCode": response.status().as_u16(),
            "responsePhrase": response.status().canonical_reason().unwrap_or("Unknown"),
            "responseHeaders": Value::from_iter(headers),
        });
        answer["body"] = STANDARD.encode(self.web.body(response).await?).into();
        Ok(("Fetch.fulfillRequest", answer))
    }
}
