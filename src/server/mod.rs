//! The HTTP routes. The address that a request comes from earns it nothing.

mod channels;
mod hooks;
mod listener;
mod request;

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::State,
    http::HeaderMap,
    routing::{get, post},
};
use parlor_channel::Secret;
use serde_json::{Value, json};

pub use self::listener::serve;
use crate::{manager::ChannelManager, store::Store};

pub struct Context {
    pub store: Arc<dyn Store>,
    pub manager: Arc<ChannelManager>,
    pub control_token: Secret,
    pub hooks_token: Option<Secret>,
}

pub fn router(context: Context) -> Router {
    let mut router = Router::new()
        .route("/healthz", get(health))
        .route("/channels/{name}", get(channels::receive).post(channels::receive));
    if context.hooks_token.is_some() {
        router = router.route("/hooks/agent", post(hooks::agent));
    }
    router.with_state(Arc::new(context))
}

/// Healthy even while a platform is down, since a restart would not help with that.
async fn health(State(context): State<Arc<Context>>, headers: HeaderMap) -> Json<Value> {
    if !request::bearer(&headers).is_some_and(|token| context.control_token.matches(token)) {
        return Json(json!({"ok": true}));
    }
    let channels = context.manager.channels().iter().map(|channel| {
        let mut state = json!(channel.host.health.link());
        state["sendFault"] = json!(channel.send_fault());
        (channel.name.clone(), state)
    });
    Json(
        json!({"ok": true, "version": env!("CARGO_PKG_VERSION"), "channels": Value::from_iter(channels)}),
    )
}
