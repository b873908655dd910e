//! The one way from the tools to the web. Each request is checked at the address that is dialled.

mod address;
mod search;

use std::{
    error::Error,
    iter,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use parlor_channel::http::{self, Proxy};
use reqwest::{
    Client, Method, Request, Response,
    dns::{Name, Resolve, Resolving},
    header,
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use url::{Host, Url};

use self::address::AddressRule;
use crate::config::{SearchEngine, WebConfig};

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_REDIRECTS: usize = 8;
const MAX_BODY_BYTES: usize = 10 << 20;
/// Each is held in memory whole, and for the browser several times over.
const LARGE_BODIES_AT_ONCE: usize = 2;
/// Many sites turn away whatever does not start like this.
const USER_AGENT: &str =
    concat!("Mozilla/5.0 (compatible; Parlor/", env!("CARGO_PKG_VERSION"), ")");

pub struct Web {
    rule: Arc<AddressRule>,
    /// Its resolver passes on only the addresses that the rule admits.
    guarded: Client,
    /// For hosts that the operator has named, and for what is checked before it goes to a proxy.
    unguarded: Client,
    has_proxy: bool,
    engines: Vec<SearchEngine>,
    body_slots: Arc<Semaphore>,
}

pub struct Page {
    /// After any redirects.
    pub url: Url,
    pub content_type: String,
    pub body: Body,
}

pub struct Body {
    pub bytes: Vec<u8>,
    /// For a large one. Hold it until the bytes, and all copies of them, are gone.
    pub slot: Option<OwnedSemaphorePermit>,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("Not allowed: {0} is a private or local address. An operator can list it in `web.allow`.")]
pub struct Refused(String);

/// With no scheme, it is taken as HTTPS.
pub fn parse_url(written: &str) -> Result<Url> {
    let written = written.trim();
    let url = if written.contains("://") {
        Url::parse(written)
    } else {
        Url::parse(&format!("https://{written}"))
    };
    url.ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .context("it is not an http or https URL")
}

impl Web {
    pub fn new(WebConfig { allow, fake_ip, proxy, search }: WebConfig) -> Result<Self> {
        let (rule, proxy) =
            (Arc::new(AddressRule { exemptions: allow, fake_ip }), proxy.unwrap_or(Proxy::Direct));
        let builder = |proxy| {
            http::builder(proxy)
                .map(|builder| builder.gzip(true).user_agent(USER_AGENT).timeout(TIMEOUT))
                .map_err(anyhow::Error::from_boxed)
        };
        Ok(Self {
            guarded: builder(&Proxy::Direct)?.dns_resolver(Resolver(rule.clone())).build()?,
            unguarded: builder(&proxy)?.build()?,
            has_proxy: !matches!(proxy, Proxy::Direct),
            engines: search.unwrap_or_else(SearchEngine::defaults),
            body_slots: Arc::new(Semaphore::new(LARGE_BODIES_AT_ONCE)),
            rule,
        })
    }

    pub async fn get(&self, url: Url) -> Result<Page> {
        self.follow(self.send(Request::new(Method::GET, url)).await?).await
    }

    /// One hop: it follows no redirect.
    pub async fn send(&self, request: Request) -> Result<Response> {
        let is_settled = self.check_written(request.url())?;
        if self.has_proxy {
            self.check(request.url()).await?;
        }
        let client = if is_settled || self.has_proxy { &self.unguarded } else { &self.guarded };
        client.execute(request).await.map_err(explain)
    }

    /// For a URL that someone else will dial, and so resolve again.
    pub async fn check(&self, url: &Url) -> Result<()> {
        let Some(name) = url.domain().filter(|_| !self.rule.lists(url)) else {
            return self.check_written(url).map(drop);
        };
        self.check_written(url)?;
        let is_safe = match tokio::net::lookup_host((name, 0)).await {
            Ok(mut answers) => answers.all(|answer| self.rule.admits_answer(answer.ip())),
            // Where a proxy is needed, public names often do not resolve here.
            Err(_) => {
                name.trim_end_matches('.').contains('.')
                    && ![".localhost", ".local", ".internal"]
                        .iter()
                        .any(|zone| name.trim_end_matches('.').ends_with(zone))
            }
        };
        Ok(is_safe.then_some(()).ok_or_else(|| Refused(name.to_owned()))?)
    }

    /// Returns whether the URL alone proves it allowed, with no name left to resolve.
    fn check_written(&self, url: &Url) -> Result<bool> {
        ensure!(
            matches!(url.scheme(), "http" | "https"),
            "it leads to a URL that is not http or https"
        );
        let address: IpAddr = match url.host() {
            _ if self.rule.lists(url) => return Ok(true),
            Some(Host::Ipv4(address)) => address.into(),
            Some(Host::Ipv6(address)) => address.into(),
            _ => return Ok(false),
        };
        Ok(self.rule.admits(address).then_some(true).ok_or_else(|| Refused(address.to_string()))?)
    }

    async fn follow(&self, mut response: Response) -> Result<Page> {
        for _ in 0..=MAX_REDIRECTS {
            let header = |name| {
                response
                    .headers()
                    .get(name)
                    .map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
            };
            let (url, status) = (response.url().clone(), response.status());
            let Some(location) = header(header::LOCATION).filter(|_| status.is_redirection())
            else {
                if !status.is_success() {
                    // An API says what is wrong. A page for people says it at length.
                    let is_page =
                        header(header::CONTENT_TYPE).is_some_and(|kind| kind.contains("html"));
                    let words = response
                        .chunk()
                        .await
                        .ok()
                        .flatten()
                        .filter(|_| !is_page)
                        .unwrap_or_default();
                    bail!(
                        "{}",
                        format!("HTTP {status} {:.300}", String::from_utf8_lossy(&words))
                            .trim_end()
                    );
                }
                return Ok(Page {
                    url,
                    content_type: header(header::CONTENT_TYPE).unwrap_or_default(),
                    body: self.body(response).await?,
                });
            };
            response = self.send(Request::new(Method::GET, url.join(&location)?)).await?;
        }
        bail!("it redirects too often")
    }

    pub async fn body(&self, mut response: Response) -> Result<Body> {
        let (mut body, mut slot) = (Vec::new(), None);
        while let Some(chunk) = response.chunk().await.map_err(explain)? {
            ensure!(
                body.len() + chunk.len() <= MAX_BODY_BYTES,
                "it is over {} MiB",
                MAX_BODY_BYTES >> 20
            );
            body.extend_from_slice(&chunk);
            // Small ones need not wait, or a few slow pages would hold up all others.
            if body.len() > 1 << 20 && slot.is_none() {
                slot = Some(self.body_slots.clone().acquire_owned().await?);
            }
        }
        Ok(Body { bytes: body, slot })
    }
}

fn explain(error: reqwest::Error) -> anyhow::Error {
    let mut causes = iter::successors(error.source(), |&cause| cause.source());
    causes
        .find_map(|cause| cause.downcast_ref::<Refused>())
        .cloned()
        .map_or_else(|| anyhow!(http::describe(error)), Into::into)
}

struct Resolver(Arc<AddressRule>);

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let rule = self.0.clone();
        Box::pin(async move {
            let answers = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let admitted: Vec<SocketAddr> =
                answers.filter(|answer| rule.admits_answer(answer.ip())).collect();
            match admitted.is_empty() {
                true => Err(Refused(name.as_str().to_owned()).into()),
                false => Ok(Box::new(admitted.into_iter()) as _),
            }
        })
    }
}
