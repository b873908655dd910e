use parlor_channel::{BaseUrl, Fault, Secret, http};
use reqwest::{Method, RequestBuilder, StatusCode, header};
use serde::{Deserialize, de::DeserializeOwned};

/// Cloudflare may block any other form.
const USER_AGENT: &str = concat!("DiscordBot (parlor, ", env!("CARGO_PKG_VERSION"), ")");

#[derive(Clone)]
pub struct Rest {
    pub http: reqwest::Client,
    pub base: BaseUrl,
    pub token: Secret,
}

pub struct RestError {
    /// Discord's JSON error code, or 0.
    pub code: u32,
    pub fault: Fault,
}

impl Rest {
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http
            .request(method, format!("{}/api/v10{path}", self.base))
            .header(header::AUTHORIZATION, format!("Bot {}", self.token.expose()))
            .header(header::USER_AGENT, USER_AGENT)
            .timeout(http::TIMEOUT)
    }
}

/// Sends the request and reads its answer.
pub async fn fetch<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, RestError> {
    Ok(execute(request).await?.json().await?)
}

/// Sends a request whose answer does not matter.
pub async fn perform(request: RequestBuilder) -> Result<(), RestError> {
    // Reading to the end lets the connection be used again. The call has succeeded either way.
    let _ = execute(request).await?.bytes().await;
    Ok(())
}

async fn execute(request: RequestBuilder) -> Result<reqwest::Response, RestError> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Refused {
        code: u32,
        message: String,
        retry_after: Option<f64>,
    }

    let response = request.send().await?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let header = response.headers().get(header::RETRY_AFTER);
    let header_wait = header.and_then(|value| value.to_str().ok()?.parse().ok());
    let Refused { code, message, retry_after } = response.json().await.unwrap_or_default();
    let reason = format!("HTTP {}, code {code}: {message}", status.as_u16());
    let fault = match status {
        StatusCode::TOO_MANY_REQUESTS => {
            Fault::throttled(retry_after.or(header_wait).unwrap_or(5.0))
        }
        StatusCode::UNAUTHORIZED => Fault::Misconfigured(format!("{BAD_TOKEN} ({reason})")),
        _ if status.is_client_error() => Fault::Rejected(reason),
        _ => Fault::Passing(reason),
    };
    Err(RestError { code, fault })
}

pub const BAD_TOKEN: &str =
    "Discord refused the bot token: reset it on the Bot page of the developer portal";

impl From<reqwest::Error> for RestError {
    fn from(error: reqwest::Error) -> Self {
        Self { code: 0, fault: error.into() }
    }
}

impl From<RestError> for Fault {
    fn from(error: RestError) -> Self {
        error.fault
    }
}
