//! The REST API. Failures come as a `code` in the body, whatever the HTTP status.

use std::time::Duration;

use parlor_channel::{BaseUrl, Fault, File, Secret, TokenCache, http};
use reqwest::{Method, RequestBuilder, multipart::Form};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

const TOKEN_EXPIRED: [i64; 2] = [99_991_663, 99_991_665];

pub struct Api {
    http: reqwest::Client,
    base: BaseUrl,
    app_id: String,
    app_secret: Secret,
    token: TokenCache,
    own_open_id: OnceCell<String>,
}

pub struct Answer {
    pub code: i64,
    body: Value,
    server_failed: bool,
    reset_seconds: Option<f64>,
}

impl Api {
    pub fn new(http: reqwest::Client, base: BaseUrl, app_id: String, app_secret: Secret) -> Self {
        let (token, own_open_id) = Default::default();
        Self { http, base, app_id, app_secret, token, own_open_id }
    }

    pub fn http(&self) -> &reqwest::Client {
        &self.http
    }

    /// Where to open a long connection, and how to keep it.
    pub async fn socket_endpoint(&self) -> Result<Value, Fault> {
        let credentials = json!({"AppID": self.app_id, "AppSecret": self.app_secret.expose()});
        let request =
            self.http.post(format!("{}/callback/ws/endpoint", self.base)).header("locale", "zh");
        let answer = exchange(request.json(&credentials).timeout(http::TIMEOUT)).await?;
        Ok(answer.into_body()?["data"].take())
    }

    pub async fn own_open_id(&self) -> Result<&str, Fault> {
        let fetch = || async {
            let body = self.call(Method::GET, "/bot/v3/info", None).await?.into_body()?;
            let id = body["bot"]["open_id"].as_str().map(str::to_owned);
            id.ok_or_else(|| Fault::Misconfigured("add the Bot capability to the app".into()))
        };
        Ok(self.own_open_id.get_or_try_init(fetch).await?)
    }

    /// An event names the message that it quotes, but not who wrote it.
    pub async fn is_own_message(&self, id: &str) -> Result<bool, Fault> {
        match self.call(Method::GET, &format!("/im/v1/messages/{id}"), None).await?.into_body() {
            Ok(body) => Ok(body["data"]["items"][0]["sender"]["id"] == *self.app_id),
            Err(Fault::Rejected(reason) | Fault::Misconfigured(reason)) => {
                tracing::warn!(reason, "could not look up a quoted message");
                Ok(false)
            }
            Err(fault) => Err(fault),
        }
    }

    pub async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Answer, Fault> {
        let call = |token| exchange(self.request(method.clone(), path, body).bearer_auth(token));
        self.token.call(|| self.fetch_token(), call, Answer::refuses_token).await
    }

    /// The `data` of a call that succeeds.
    pub async fn data(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Value, Fault> {
        Ok(self.call(method, path, body).await?.into_body()?["data"].take())
    }

    pub async fn upload(&self, path: &str, form: impl Fn() -> Form) -> Result<Value, Fault> {
        let request =
            || self.http.post(format!("{}/open-apis{path}", self.base)).timeout(http::FILE_TIMEOUT);
        let call = |token| exchange(request().multipart(form()).bearer_auth(token));
        self.token.call(|| self.fetch_token(), call, Answer::refuses_token).await?.into_body()
    }

    pub async fn download(&self, path: &str) -> Result<File, Fault> {
        let request = || self.request(Method::GET, path, None).timeout(http::FILE_TIMEOUT);
        let call = async |token| {
            let response = request().bearer_auth(token).send().await?;
            Ok(if response.status().is_success() {
                Ok(response)
            } else {
                Err(read(response).await?)
            })
        };
        let stale = |result: &Result<_, _>| result.as_ref().is_err_and(Answer::refuses_token);
        match self.token.call(|| self.fetch_token(), call, stale).await? {
            Ok(response) => File::download(response).await,
            Err(refusal) => refusal.into_body().and(Err(Fault::Rejected("no file came".into()))),
        }
    }

    async fn fetch_token(&self) -> Result<(String, Duration), Fault> {
        let credentials = json!({"app_id": self.app_id, "app_secret": self.app_secret.expose()});
        let path = "/auth/v3/tenant_access_token/internal";
        let answer = exchange(self.request(Method::POST, path, Some(&credentials))).await?;
        let body = answer.into_body().map_err(|fault| match fault {
            Fault::Rejected(reason) => {
                Fault::Misconfigured(format!("check app_id and app_secret ({reason})"))
            }
            other => other,
        })?;
        match (body["tenant_access_token"].as_str(), body["expire"].as_u64()) {
            (Some(token), Some(seconds)) => Ok((token.to_owned(), Duration::from_secs(seconds))),
            _ => Err(Fault::Passing("Feishu's answer held no tenant token".into())),
        }
    }

    fn request(&self, method: Method, path: &str, body: Option<&Value>) -> RequestBuilder {
        let request = self.http.request(method, format!("{}/open-apis{path}", self.base));
        let request = request.header("content-type", "application/json; charset=utf-8");
        request.body(body.map(Value::to_string).unwrap_or_default()).timeout(http::TIMEOUT)
    }
}

async fn exchange(request: RequestBuilder) -> Result<Answer, Fault> {
    read(request.send().await?).await
}

async fn read(response: reqwest::Response) -> Result<Answer, Fault> {
    let status = response.status();
    let reset = response.headers().get("x-ogw-ratelimit-reset");
    let reset_seconds = reset.and_then(|value| value.to_str().ok()?.parse().ok());
    let body: Value = serde_json::from_slice(&response.bytes().await?).unwrap_or_default();
    let code = body["code"].as_i64();
    let code = code.ok_or_else(|| Fault::Passing(format!("unreadable answer, HTTP {status}")))?;
    Ok(Answer { code, body, server_failed: status.is_server_error(), reset_seconds })
}

impl Answer {
    fn refuses_token(&self) -> bool {
        TOKEN_EXPIRED.contains(&self.code)
    }

    pub fn into_body(self) -> Result<Value, Fault> {
        let reason = format!("{} {}", self.code, self.body["msg"].as_str().unwrap_or_default());
        let advise = |advice: &str| Fault::Misconfigured(format!("{advice} ({reason})"));
        Err(match self.code {
            0 => return Ok(self.body),
            99_991_400 | 230_020 => Fault::throttled(self.reset_seconds.unwrap_or(1.0)),
            99_991_672 => advise("add the missing scope to the app and publish a new version"),
            99_991_401 => advise("add this server's address to the app's IP allow list"),
            99_991_403 => advise("the tenant's monthly API quota is spent"),
            230_006 => advise("add the Bot capability to the app"),
            // An earlier attempt at this message is still being sent.
            230_049 => Fault::Passing(reason),
            // A press on the card is being handled.
            200_810 => Fault::Passing(reason),
            // The long connection's service is busy.
            1 | 1_000_040_343 => Fault::Passing(reason),
            code if self.server_failed || TOKEN_EXPIRED.contains(&code) => Fault::Passing(reason),
            _ => Fault::Rejected(reason),
        })
    }
}
