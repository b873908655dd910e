//! `/channels/<name>`: a platform's webhook.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Path, Request, State},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use parlor_channel::{Ack, Callback, Refusal};
use tracing::Instrument;

use super::{
    Context,
    request::{Refused, read_body},
};

const MAX_BODY_BYTES: usize = 1 << 20;

pub async fn receive(
    State(context): State<Arc<Context>>,
    Path(name): Path<String>,
    request: Request,
) -> Result<Response, Refused> {
    let channel = context
        .manager
        .channels()
        .named(&name)
        .ok()
        .filter(|channel| channel.adapter.capabilities().webhook);
    let channel = channel.ok_or(Refused::plainly(StatusCode::NOT_FOUND))?;
    let (head, body) = request.into_parts();
    let callback = Callback {
        method: head.method,
        query: head.uri.query().unwrap_or_default().to_owned(),
        headers: head.headers,
        body: read_body(body, MAX_BODY_BYTES).await?,
    };
    let span = tracing::error_span!("channel", %name);
    match channel.adapter.receive(&channel.host, callback).instrument(span).await {
        Ok(Ack::Empty) => Ok(StatusCode::OK.into_response()),
        Ok(Ack::Text(text)) => Ok(text.into_response()),
        Ok(Ack::Json(json)) => Ok(Json(json).into_response()),
        Err(Refusal::NoWebhook) => Err(Refused::plainly(StatusCode::NOT_FOUND)),
        Err(Refusal::Unauthentic) => {
            tracing::info!(
                channel = name,
                "refused a webhook request that did not prove its origin"
            );
            Err(Refused::plainly(StatusCode::UNAUTHORIZED))
        }
        Err(Refusal::TryLater(fault)) => {
            tracing::warn!(channel = name, %fault, "asked the platform to send an event again");
            Err(Refused::plainly(StatusCode::SERVICE_UNAVAILABLE))
        }
    }
}
