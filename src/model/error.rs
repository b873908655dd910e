use std::time::Duration;

use parlor_channel::{http, text::shorten};
use reqwest::Response;
use serde_json::Value;

/// How providers say that a conversation is too long. Few have a code for it.
const TOO_LONG: [&str; 11] = [
    "prompt is too long",
    "prompt too long",
    "context_length_exceeded",
    "context window",
    "context length",
    "exceed_context_size",
    "input tokens exceed",
    "model token limit",
    "range of input length",
    "maximum number of tokens",
    "\"1261\"",
];
/// These come as 429s, but waiting does not help.
const OUT_OF_CREDIT: [&str; 3] = ["insufficient_quota", "spend_limit_reached", "credit balance"];

/// The text is for people in the chat. The provider's own words may name the account, so they go
/// to the log alone.
#[derive(Debug, thiserror::Error)]
pub enum ModelError {
    #[error("The model is not answering ({reason}). Please try again in a while.")]
    Unavailable { reason: String, detail: String, retry_after: Option<Duration> },
    #[error(
        "The model's provider refused access (HTTP {status}). An owner should check the key, the model's name and the balance."
    )]
    Denied { status: u16, detail: String },
    #[error(
        "The model's provider rejected this request, so it is left out of the conversation. The server's log has the reason."
    )]
    Rejected { detail: String },
    #[error("This is too long for the model, so it is left out of the conversation.")]
    TooLong { detail: String },
    #[error("The model's provider rejected its own earlier reasoning.")]
    StaleReasoning { detail: String },
    #[error("The model declined this request, so it is left out of the conversation.")]
    Declined,
    #[error("The model used up its output limit before it answered.")]
    OutOfRoom,
}

impl ModelError {
    /// Whether sending the same turn again, as history, would fail again.
    pub fn blames_the_turn(&self) -> bool {
        matches!(
            self,
            Self::Rejected { .. }
                | Self::TooLong { .. }
                | Self::Declined
                | Self::StaleReasoning { .. }
        )
    }

    pub(super) fn unavailable(reason: &str) -> Self {
        Self::broken(reason, "")
    }

    pub(super) fn silent() -> Self {
        Self::unavailable("it went silent")
    }

    fn broken(reason: &str, detail: impl ToString) -> Self {
        Self::Unavailable {
            reason: reason.to_owned(),
            detail: detail.to_string(),
            retry_after: None,
        }
    }

    pub(super) async fn from_response(response: Response) -> Self {
        let status = response.status().as_u16();
        let header = |name| response.headers().get(name)?.to_str().ok()?.parse::<f64>().ok();
        let seconds =
            header("retry-after-ms").map(|ms| ms / 1000.0).or_else(|| header("retry-after"));
        let retry_after = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        Self::classify(status, &response.text().await.unwrap_or_default(), retry_after)
    }

    /// For an error that arrives inside a stream, after HTTP 200.
    pub(super) fn from_event(error: &Value) -> Self {
        let code = error["code"].as_u64().and_then(|code| code.try_into().ok());
        let invalid = error["type"] == "invalid_request_error";
        Self::classify(code.unwrap_or(if invalid { 400 } else { 500 }), &error.to_string(), None)
    }

    fn classify(status: u16, body: &str, retry_after: Option<Duration>) -> Self {
        let detail = shorten(&parlor_channel::redact(body.to_owned()), 600).into_owned();
        let lower = body.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
        match status {
            _ if says(&OUT_OF_CREDIT) => Self::Denied { status, detail },
            408 | 409 | 429 | 500.. => {
                Self::Unavailable { reason: format!("HTTP {status}"), detail, retry_after }
            }
            400 | 413 | 422 if status == 413 || says(&TOO_LONG) => Self::TooLong { detail },
            400 if says(&["signature"]) && says(&["thinking"]) => Self::StaleReasoning { detail },
            400 | 422 => Self::Rejected { detail },
            _ => Self::Denied { status, detail },
        }
    }
}

impl From<reqwest::Error> for ModelError {
    fn from(error: reqwest::Error) -> Self {
        Self::broken("the connection failed", http::describe(error))
    }
}

impl From<sse_stream::Error> for ModelError {
    fn from(error: sse_stream::Error) -> Self {
        Self::broken("its reply broke off", error)
    }
}

impl From<serde_json::Error> for ModelError {
    fn from(error: serde_json::Error) -> Self {
        Self::broken("its reply was unreadable", error)
    }
}
