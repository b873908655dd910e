use std::time::Duration;

use parlor_channel::{http, text::shorten};
use reqwest::Response;
use serde_json::Value;

use crate::language::{Language, say};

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

/// These come as 403s, but blame the content and not the key.
const FILTERED: [&str; 3] = ["policy_violation", "flagged", "moderation"];
/// In the code of an error inside a stream, these say that it was not the request's fault.
const PASSING: [&str; 7] =
    ["overloaded", "server", "internal", "timeout", "unavailable", "rate_limit", "api_error"];

/// The provider's own words may name the account, so each `detail` goes to the log alone.
#[derive(Debug, thiserror::Error)]
#[error("{}", self.notice(Language::English))]
pub enum ModelError {
    Unavailable {
        reason: Outage,
        detail: String,
        retry_after: Option<Duration>,
        /// The provider itself said so, with a 429 or a 5xx.
        overloaded: bool,
    },
    Denied {
        status: u16,
        detail: String,
    },
    Rejected {
        detail: String,
    },
    TooLong {
        detail: String,
    },
    StaleReasoning {
        detail: String,
    },
    NoImages {
        detail: String,
    },
    Declined,
    OutOfRoom,
}

#[derive(Clone, Copy, Debug)]
pub enum Outage {
    Status(u16),
    Unreachable,
    Silent,
    BrokeOff,
    Unreadable,
    Empty,
}

impl Outage {
    fn describe(self, language: Language) -> String {
        match self {
            Self::Status(status) => format!("HTTP {status}"),
            Self::Unreachable => say!(language, "the connection failed", "连接失败"),
            Self::Silent => say!(language, "it went silent", "等待超时"),
            Self::BrokeOff => say!(language, "its reply broke off", "回复中断"),
            Self::Unreadable => say!(language, "its reply was unreadable", "回复无法解析"),
            Self::Empty => say!(language, "its reply was empty", "回复为空"),
        }
    }

    fn because(self, detail: impl ToString) -> ModelError {
        ModelError::Unavailable {
            reason: self,
            detail: detail.to_string(),
            retry_after: None,
            overloaded: false,
        }
    }
}

impl From<Outage> for ModelError {
    fn from(outage: Outage) -> Self {
        outage.because("")
    }
}

impl ModelError {
    /// For people in the chat.
    pub fn notice(&self, language: Language) -> String {
        match self {
            Self::Unavailable { reason, .. } => say!(
                language,
                "The model is not answering ({}). Please try again in a while.",
                "模型没有响应（{}）。请稍后重试。",
                reason.describe(language)
            ),
            Self::Denied { status, .. } => say!(
                language,
                "The model's provider refused access (HTTP {status}). An owner should check the key, the model's name and the balance.",
                "模型服务商拒绝访问（HTTP {status}）。请所有者检查密钥、模型名称和余额。"
            ),
            Self::Rejected { .. } => say!(
                language,
                "The model's provider rejected this request, so it is left out of the conversation. The server's log has the reason.",
                "模型服务商拒绝了这个请求，它不会留在对话中。原因见服务器日志。"
            ),
            Self::TooLong { .. } => say!(
                language,
                "This is too long for the model, so it is left out of the conversation.",
                "内容超出了模型的长度上限，不会留在对话中。"
            ),
            Self::StaleReasoning { .. } => say!(
                language,
                "The model's provider rejected its own earlier reasoning.",
                "模型服务商拒绝了它之前的推理内容。"
            ),
            Self::NoImages { .. } => {
                say!(language, "The model takes no images.", "这个模型不支持图片。")
            }
            Self::Declined => say!(
                language,
                "The model declined this request, so it is left out of the conversation.",
                "模型拒绝了这个请求，它不会留在对话中。"
            ),
            Self::OutOfRoom => say!(
                language,
                "The model used up its output limit before it answered.",
                "模型还没作答就用完了输出额度。"
            ),
        }
    }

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

    /// Whether another provider might take the same request.
    pub fn blames_the_provider(&self) -> bool {
        matches!(self, Self::Unavailable { .. } | Self::Denied { .. })
    }

    pub(super) async fn from_response(response: Response) -> Self {
        let status = response.status().as_u16();
        let header = |name| response.headers().get(name)?.to_str().ok();
        let milliseconds = header("retry-after-ms")
            .and_then(|ms| Duration::try_from_secs_f64(ms.parse::<f64>().ok()? / 1000.0).ok());
        let retry_after = milliseconds.or_else(|| wait_until(header("retry-after")?));
        let told_not_to_retry = header("x-should-retry") == Some("false");
        match Self::classify(status, &response.text().await.unwrap_or_default(), retry_after) {
            Self::Unavailable { reason, detail, overloaded, .. } if told_not_to_retry => {
                Self::Unavailable { reason, detail, overloaded, retry_after: Some(Duration::MAX) }
            }
            error => error,
        }
    }

    /// For an error that arrives inside a stream, after HTTP 200.
    pub(super) fn from_event(error: &Value) -> Self {
        let name =
            error["code"].as_str().or(error["type"].as_str().filter(|kind| *kind != "error"));
        let status = match (error["code"].as_u64(), name.map(str::to_lowercase)) {
            (Some(status @ 400..600), _) => status as u16,
            (_, Some(name)) if !PASSING.iter().any(|word| name.contains(word)) => 400,
            _ => 500,
        };
        Self::classify(status, &error.to_string(), None)
    }

    fn classify(status: u16, body: &str, retry_after: Option<Duration>) -> Self {
        let detail = shorten(&parlor_channel::redact(body.to_owned()), 600).into_owned();
        let lower = body.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
        match status {
            _ if says(&OUT_OF_CREDIT) => Self::Denied { status, detail },
            // llama.cpp says so with a 500, and OpenRouter with a 404.
            _ if says(&["image input"]) => Self::NoImages { detail },
            403 if says(&FILTERED) => Self::Rejected { detail },
            408 | 409 | 429 | 500.. => Self::Unavailable {
                reason: Outage::Status(status),
                detail,
                retry_after,
                overloaded: status >= 429,
            },
            400 | 413 | 422 if status == 413 || says(&TOO_LONG) => Self::TooLong { detail },
            400 if says(&["signature"]) && says(&["thinking", "thought"])
                || says(&["encrypted content", "encrypted_content"]) =>
            {
                Self::StaleReasoning { detail }
            }
            400 | 422 => Self::Rejected { detail },
            _ => Self::Denied { status, detail },
        }
    }
}

/// `Retry-After` holds seconds, or a date.
fn wait_until(header: &str) -> Option<Duration> {
    if let Ok(seconds) = header.parse() {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(header).ok()?;
    date.duration_since(jiff::Timestamp::now()).try_into().ok()
}

impl From<reqwest::Error> for ModelError {
    fn from(error: reqwest::Error) -> Self {
        Outage::Unreachable.because(http::describe(error))
    }
}

impl From<sse_stream::Error> for ModelError {
    fn from(error: sse_stream::Error) -> Self {
        Outage::BrokeOff.because(error)
    }
}

impl From<serde_json::Error> for ModelError {
    fn from(error: serde_json::Error) -> Self {
        Outage::Unreadable.because(error)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_error_in_a_stream_blames_the_turn_unless_its_code_says_otherwise() {
        for (error, blames_the_turn) in [
            (json!({"code": "bio_policy"}), true),
            (json!({"code": "image_too_large"}), true),
            (json!({"code": "1301"}), true),
            (json!({"code": 403, "message": "Your input was flagged"}), true),
            (json!({"type": "invalid_request_error"}), true),
            (json!({"code": 403, "message": "Key disabled"}), false),
            (json!({"code": 502, "type": "upstream"}), false),
            (json!({"code": "server_error"}), false),
            (json!({"type": "overloaded_error"}), false),
            (json!({"type": "error", "message": "?"}), false),
        ] {
            assert_eq!(
                ModelError::from_event(&error).blames_the_turn(),
                blames_the_turn,
                "{error}"
            );
        }
    }
}
