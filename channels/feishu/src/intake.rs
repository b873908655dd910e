//! What both transports do with an authentic event.

use std::time::Duration;

use parlor_channel::{Event, Fault, Host};
use serde_json::Value;

use crate::{
    api::Api,
    event::{self, Reading, Received},
};

/// Feishu waits three seconds for the acknowledgement.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

/// On `Ok` the event may be acknowledged.
pub async fn take(api: &Api, host: &Host, payload: &Value) -> Result<(), Fault> {
    let event = match event::read(payload) {
        Some(Reading::Message(received)) => {
            let sorted = tokio::time::timeout(LOOKUP_TIMEOUT, sort(api, *received)).await;
            Some(sorted.map_err(|_| Fault::Passing("Feishu's API is too slow".into()))??)
        }
        Some(Reading::Press(press)) => Some(Event::Press(press)),
        None => None,
    };
    host.inbox.accept(Vec::from_iter(event), None).await
}

async fn sort(api: &Api, received: Received) -> Result<Event, Fault> {
    let me = if received.has_mentions() { Some(api.own_open_id().await?) } else { None };
    let addressed = received.is_direct()
        || me.is_some_and(|me| received.mentions(me))
        || match received.quoted_id() {
            Some(quoted) => api.is_own_message(quoted).await?,
            None => false,
        };
    Ok(Event::said(received.into_inbound(me), addressed))
}
