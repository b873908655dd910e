use parlor_channel::{Fault, http};
use reqwest::RequestBuilder;
use serde::Deserialize;

/// The answer to any call. Failures come as an `errcode`, under HTTP 200.
#[derive(Deserialize)]
pub struct Answer {
    pub errcode: i64,
    #[serde(default)]
    errmsg: String,
    #[serde(default)]
    pub access_token: String,
    #[serde(default)]
    pub expires_in: u64,
    #[serde(default)]
    pub invaliduser: String,
    #[serde(default)]
    pub unlicenseduser: String,
    #[serde(default)]
    pub media_id: String,
    /// On the long connection.
    #[serde(default)]
    pub body: Box<serde_json::Value>,
}

impl Answer {
    pub async fn to(request: RequestBuilder) -> Result<Self, Fault> {
        Self::read(request.timeout(http::TIMEOUT).send().await?).await
    }

    pub async fn read(response: reqwest::Response) -> Result<Self, Fault> {
        if let status @ (400 | 403 | 404 | 410) = response.status().as_u16() {
            return Err(Fault::Rejected(format!("HTTP {status}")));
        }
        Ok(response.error_for_status()?.json().await?)
    }

    pub fn refuses_token(&self) -> bool {
        matches!(self.errcode, 40014 | 42001)
    }

    pub fn success(self) -> Result<Self, Fault> {
        let reason = format!("{} {}", self.errcode, self.errmsg);
        let advise = |advice: &str| Fault::Misconfigured(format!("{advice} ({reason})"));
        Err(match self.errcode {
            0 => return Ok(self),
            40001 | 40013 | 40056 | 301_002 => advise("check corp_id, agent_id and secret"),
            60020 => advise("add this server's address to the app's trusted IPs"),
            853_000 => advise("check bot_id and secret"),
            846_607 => Fault::throttled(20.0),
            45009 => Fault::throttled(60.0),
            -1 | 6000 | 45033 => Fault::Passing(reason),
            _ if self.refuses_token() => Fault::Passing(reason),
            _ => Fault::Rejected(reason),
        })
    }
}
