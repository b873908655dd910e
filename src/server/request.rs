//! What all routes do with a request: bound its body, read its token, and refuse it.

use std::time::Duration;

use axum::{
    Json,
    body::{Body, Bytes, HttpBody},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde_json::json;

const BODY_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Refused(pub StatusCode, pub String);

impl Refused {
    pub fn bad(problem: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, problem.to_string())
    }

    pub fn plainly(status: StatusCode) -> Self {
        Self(status, status.canonical_reason().unwrap_or_default().to_lowercase())
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"ok": false, "error": self.1}))).into_response()
    }
}

pub async fn read_body(body: Body, max_bytes: usize) -> Result<Bytes, Refused> {
    let too_large =
        || Refused(StatusCode::PAYLOAD_TOO_LARGE, format!("the limit is {} KiB", max_bytes >> 10));
    if body.size_hint().lower() > max_bytes as u64 {
        return Err(too_large());
    }
    match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, max_bytes).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(_)) => Err(Refused::bad("the body broke off")),
        Err(_) => Err(Refused::plainly(StatusCode::REQUEST_TIMEOUT)),
    }
}

pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    str::from_utf8(headers.get(name)?.as_bytes()).ok()
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = header(headers, header::AUTHORIZATION.as_str())?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}
