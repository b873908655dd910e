use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Json, Router,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    serve::ListenerExt,
};
use parking_lot::{Mutex, MutexGuard};
use parlor_channel::http::{self, Proxy};
use serde_json::Value;
use tokio::net::TcpListener;

/// Generous, since it only bounds how long a failing test takes.
pub const PATIENCE: Duration = Duration::from_secs(60);
pub const TICK: Duration = Duration::from_millis(5);

/// State that a fake's handlers and its test both use.
#[derive(Default)]
pub struct Shared<T>(Arc<Mutex<T>>);

impl<T> Shared<T> {
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock()
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Waits until `check` yields something.
pub async fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        tokio::time::sleep(TICK).await;
    }
}

pub fn client() -> reqwest::Client {
    http::client(&Proxy::Direct).unwrap()
}

/// Serves the router that `routes` makes from its own URL, until the test's runtime ends.
pub async fn serve<T>(routes: impl FnOnce(String) -> (T, Router)) -> T {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (fake, router) = routes(format!("http://{}", listener.local_addr().unwrap()));
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    let router = router.layer(axum::extract::DefaultBodyLimit::disable());
    tokio::spawn(axum::serve(listener, router).into_future());
    fake
}

pub fn respond(status: u16, body: Value) -> Response {
    (StatusCode::from_u16(status).unwrap(), Json(body)).into_response()
}

/// The address of a socket on this fake, under the name by which the caller reached it.
pub fn socket_url(headers: &HeaderMap, path: &str) -> String {
    format!("ws://{}{path}", headers["host"].to_str().unwrap())
}

/// A JSON string's text, or nothing.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A JSON array's items, or nothing.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
