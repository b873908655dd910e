//! Our own browser has no network. It pauses each request, and we make it, under the address rule.
//! An attached browser makes its own, once we have checked the address.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use anyhow::{Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use parking_lot::Mutex;
use reqwest::header::{ACCEPT_ENCODING, HeaderName};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::protocol::{Event, Remote};
use crate::web::{Body, Web};

const REQUESTS_AT_ONCE: usize = 12;
/// A page that makes more than this wait is flooding us.
const MAX_UNDER_WAY: usize = 512;

pub struct Traffic {
    web: Arc<Web>,
    is_attached: bool,
    slots: Semaphore,
    under_way: AtomicUsize,
    visit: Mutex<CancellationToken>,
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
            visit: Mutex::default(),
            remark: Mutex::default(),
        })
    }

    pub fn is_quiet(&self) -> bool {
        self.under_way.load(Ordering::Relaxed) == 0
    }

    /// Gives up on the requests so far, so that a page's long polls do not hold up the next page.
    pub fn abandon(&self) {
        std::mem::take(&mut *self.visit.lock()).cancel();
    }

    pub fn remark(&self, text: String) {
        *self.remark.lock() = Some(text);
    }

    pub fn take_remark(&self) -> Option<String> {
        self.remark.lock().take()
    }

    pub fn handle(self: &Arc<Self>, Event { source, method, params }: Event) {
        let traffic = self.clone();
        match method.as_str() {
            "Fetch.requestPaused" => {
                let is_flood = self.under_way.fetch_add(1, Ordering::Relaxed) >= MAX_UNDER_WAY;
                let visit = self.visit.lock().clone();
                tokio::spawn(async move {
                    let served = match is_flood {
                        true => None,
                        false => visit.run_until_cancelled(traffic.serve(&source, &params)).await,
                    };
                    if let Some(Err(error)) = &served
                        && params["resourceType"] == "Document"
                    {
                        traffic.remark(format!("{error:#}"));
                    }
                    if !matches!(served, Some(Ok(()))) {
                        let _ = source
                            .call(
                                "Fetch.failRequest",
                                json!({"requestId": params["requestId"], "errorReason": "Failed"}),
                            )
                            .await;
                    }
                    traffic.under_way.fetch_sub(1, Ordering::Relaxed);
                });
            }
            "Page.downloadWillBegin" if !self.is_attached => self
                .remark(format!("That is a download, which web_fetch may read: {}", params["url"])),
            // A dialog blocks its page until it is answered.
            "Page.javascriptDialogOpening" => {
                self.remark(format!("A dialog was accepted: {}", params["message"]));
                tokio::spawn(async move {
                    source.call("Page.handleJavaScriptDialog", json!({"accept": true})).await
                });
            }
            _ => {}
        }
    }

    async fn serve(&self, browser: &Remote, event: &Value) -> Result<()> {
        let (paused, _slot) = (&event["request"], self.slots.acquire().await?);
        ensure!(!browser.is_closed(), "the browser has closed");
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let url = text(&paused["url"]).parse()?;
        if self.is_attached {
            self.web.check(&url).await?;
            return browser
                .call("Fetch.continueRequest", json!({"requestId": event["requestId"]}))
                .await
                .map(drop);
        }
        let mut request = reqwest::Request::new(text(&paused["method"]).parse()?, url);
        for (name, value) in paused["headers"].as_object().into_iter().flatten() {
            request.headers_mut().insert(HeaderName::try_from(name)?, text(value).try_into()?);
        }
        // We unpack it, so we choose.
        request.headers_mut().remove(ACCEPT_ENCODING);
        if let Some(entries) = paused["postDataEntries"].as_array() {
            let pieces = entries.iter().flat_map(|entry| STANDARD.decode(text(&entry["bytes"])));
            *request.body_mut() = Some(pieces.flatten().collect::<Vec<_>>().into());
        }
        let response = self.web.send(request).await?;
        let headers = response.headers().iter().map(|(name, value)| json!({"name": name.as_str(), "value": String::from_utf8_lossy(value.as_bytes())}));
        let mut answer = json!({
            "requestId": event["requestId"],
            "responseCode": response.status().as_u16(),
            "responsePhrase": response.status().canonical_reason().unwrap_or("Unknown"),
            "responseHeaders": Value::from_iter(headers),
        });
        let Body { bytes, slot: _until_sent } = self.web.body(response).await?;
        answer["body"] = STANDARD.encode(bytes).into();
        // It fails only if the page no longer wants it.
        let _ = browser.call("Fetch.fulfillRequest", answer).await;
        Ok(())
    }
}
