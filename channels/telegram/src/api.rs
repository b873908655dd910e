//! Posts teloxide's payloads to the Bot API. Answers are read by our own lenient types.

use std::{sync::Arc, time::Duration};

use parlor_channel::{BaseUrl, Fault, Secret, http};
use reqwest::{RequestBuilder, Response, multipart::Form};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use teloxide_core::requests::Payload;

#[derive(Clone)]
pub struct Api {
    http: reqwest::Client,
    /// Both hold the token.
    url: Arc<str>,
    files_url: Arc<str>,
}

pub enum ApiError {
    Unanswered(Fault),
    Refused(Refused),
}

#[derive(Deserialize)]
pub struct Refused {
    pub error_code: u16,
    #[serde(default)]
    pub description: String,
    #[serde(default)]
    pub parameters: Parameters,
}

#[derive(Default, Deserialize)]
pub struct Parameters {
    retry_after: Option<f64>,
    pub migrate_to_chat_id: Option<i64>,
}

impl Api {
    pub fn new(http: reqwest::Client, base: &BaseUrl, token: &Secret) -> Self {
        let under = |folder| format!("{base}{folder}/bot{}", token.expose()).into();
        Self { http, url: under(""), files_url: under("/file") }
    }

    pub async fn call<P, T>(&self, payload: &P) -> Result<T, ApiError>
    where
        P: Payload + Serialize,
        T: DeserializeOwned,
    {
        self.call_within(http::TIMEOUT, payload).await
    }

    pub async fn call_within<P, T>(&self, timeout: Duration, payload: &P) -> Result<T, ApiError>
    where
        P: Payload + Serialize,
        T: DeserializeOwned,
    {
        // teloxide capitalises method names; not every Bot API proxy ignores case.
        let (initial, rest) = P::NAME.split_at(1);
        let url = format!("{}/{}{rest}", self.url, initial.to_lowercase());
        exchange(self.http.post(url).json(payload).timeout(timeout)).await
    }

    pub async fn upload<T: DeserializeOwned>(
        &self,
        method: &str,
        form: Form,
    ) -> Result<T, ApiError> {
        let request = self.http.post(format!("{}/{method}", self.url));
        exchange(request.multipart(form).timeout(http::FILE_TIMEOUT)).await
    }

    pub async fn open_file(&self, path: &str) -> reqwest::Result<Response> {
        self.http.get(format!("{}/{path}", self.files_url)).timeout(http::FILE_TIMEOUT).send().await
    }
}

async fn exchange<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, ApiError> {
    #[derive(Deserialize)]
    struct Success<T> {
        result: T,
    }

    let response = request.send().await?;
    let status = response.status();
    let body = response.bytes().await?;
    if let Ok(Success { result }) = serde_json::from_slice(&body) {
        return Ok(result);
    }
    Err(serde_json::from_slice(&body).map_or_else(
        |_| ApiError::Unanswered(Fault::Passing(format!("unreadable answer, HTTP {status}"))),
        ApiError::Refused,
    ))
}

impl From<reqwest::Error> for ApiError {
    fn from(error: reqwest::Error) -> Self {
        Self::Unanswered(error.into())
    }
}

impl From<ApiError> for Fault {
    fn from(error: ApiError) -> Self {
        let Refused { error_code, description, parameters } = match error {
            ApiError::Unanswered(fault) => return fault,
            ApiError::Refused(refused) => refused,
        };
        let advise = |advice: &str| Self::Misconfigured(format!("{advice} ({description})"));
        match error_code {
            429 => Self::throttled(parameters.retry_after.unwrap_or(5.0)),
            401 | 404 => advise("Telegram refused the bot token: copy it again from @BotFather"),
            409 if description.contains("webhook") => advise(
                "the bot has a webhook: set mode = \"webhook\", or remove it by opening \
                 https://api.telegram.org/bot<token>/deleteWebhook",
            ),
            409 => advise("another program is polling with this token: stop it"),
            400..500 => Self::Rejected(description),
            _ => Self::Passing(format!("{error_code} {description}")),
        }
    }
}
