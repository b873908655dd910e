//! `POST /hooks/agent`: a task from another program.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Request, State},
    http::StatusCode,
};
use parlor_channel::{Destination, Id};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    Context,
    request::{Refused, bearer, header, read_body},
};
use crate::{
    ids,
    manager::Channels,
    store::{Route, WebhookTask, Work},
};

const MAX_BODY_BYTES: usize = 256 << 10;

/// The names are OpenClaw's. Its other fields are passed over.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Body {
    message: String,
    name: Option<String>,
    channel: Option<String>,
    to: Option<Id>,
    deliver: Option<bool>,
    idempotency_key: Option<String>,
    session_key: Option<IgnoredAny>,
}

pub async fn agent(
    State(context): State<Arc<Context>>,
    request: Request,
) -> Result<Json<Value>, Refused> {
    let (head, body) = request.into_parts();
    if head.uri.query().is_some_and(|query| query.split('&').any(|pair| pair.starts_with("token=")))
    {
        return Err(Refused::bad(
            "send the token in the Authorization header, since URLs end up in logs",
        ));
    }
    let offered = bearer(&head.headers).or(header(&head.headers, "x-openclaw-token"));
    if !context
        .hooks_token
        .as_ref()
        .zip(offered)
        .is_some_and(|(token, offered)| token.matches(offered))
    {
        return Err(Refused::plainly(StatusCode::UNAUTHORIZED));
    }

    let bytes = read_body(body, MAX_BODY_BYTES).await?;
    let body: Body =
        serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))
            .map_err(Refused::bad)?;
    if body.message.trim().is_empty() {
        return Err(Refused::bad("`message` is empty"));
    }
    if body.session_key.is_some() {
        return Err(Refused::bad(
            "`sessionKey` is not accepted: each task has a session of its own",
        ));
    }
    let deliver_to = body.route(context.manager.channels())?;
    if !context.manager.has_room_for_webhook_task() {
        return Err(Refused(StatusCode::TOO_MANY_REQUESTS, "too many tasks are unfinished".into()));
    }

    let key = ["idempotency-key", "x-openclaw-idempotency-key"]
        .into_iter()
        .find_map(|name| header(&head.headers, name));
    let run_id = match key.or(body.idempotency_key.as_deref()).filter(|key| !key.is_empty()) {
        Some(key) => ids::digest(&[key]),
        None => ids::digest(&[&ids::random_code(24).map_err(unavailable)?]),
    };
    let task =
        WebhookTask { run_id: run_id.clone(), name: body.name, prompt: body.message, deliver_to };
    let accepted =
        context.store.accept(vec![Work::Webhook(task)], None).await.map_err(unavailable)?;
    let accepted_at = accepted.first().map(|at| at.as_millisecond());
    Ok(Json(json!({"ok": true, "runId": run_id, "acceptedAt": accepted_at})))
}

impl Body {
    fn route(&self, channels: &Channels) -> Result<Option<Route>, Refused> {
        match (&self.channel, &self.to) {
            _ if self.deliver == Some(false) => Ok(None),
            (None, None) => Ok(None),
            (Some(name), Some(Id(to))) => {
                let channel = channels.named(name).map_err(Refused::bad)?;
                let chat = channel
                    .adapter
                    .address(to)
                    .map_err(|problem| Refused::bad(format!("`to`: {problem}")))?;
                Ok(Some(Route {
                    channel: name.clone(),
                    destination: Destination { chat, reply: None },
                }))
            }
            _ => Err(Refused::bad("`channel` and `to` go together")),
        }
    }
}

fn unavailable(error: anyhow::Error) -> Refused {
    tracing::error!("could not accept a webhook task: {error:#}");
    Refused::plainly(StatusCode::SERVICE_UNAVAILABLE)
}
