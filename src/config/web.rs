use std::{net::IpAddr, path::PathBuf};

use ipnet::IpNet;
use parlor_channel::{BaseUrl, Secret, http::Proxy};
use serde::Deserialize;
use url::Url;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WebConfig {
    pub allow: Vec<Exemption>,
    pub fake_ip: bool,
    /// Never from the environment, since a proxy dials addresses that we do not see.
    pub proxy: Option<Proxy>,
    /// In the order in which they are tried.
    pub search: Option<Vec<SearchEngine>>,
}

/// From the rule against private addresses.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub enum Exemption {
    Range(IpNet),
    /// As a URL has it.
    Host {
        host: String,
        port: Option<u16>,
    },
}

impl TryFrom<String> for Exemption {
    type Error = &'static str;

    fn try_from(written: String) -> Result<Self, Self::Error> {
        if let Ok(range) = written.parse().or(written.parse::<IpAddr>().map(IpNet::from)) {
            return Ok(Self::Range(range));
        }
        let url = Url::parse(&format!("http://{written}"))
            .ok()
            .filter(|_| !written.contains(['/', '*', '@']));
        let exemption = url.and_then(|url| {
            let port = url.port().or(written.ends_with(":80").then_some(80));
            Some(Self::Host { host: url.host_str()?.to_owned(), port })
        });
        exemption.ok_or("expected a host, a host:port, or a range such as 10.0.0.0/8")
    }
}

#[derive(Deserialize)]
#[serde(try_from = "SearchTable")]
pub struct SearchEngine {
    pub provider: SearchProvider,
    pub base_url: BaseUrl,
    pub api_key: Option<Secret>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SearchProvider {
    DuckDuckGo,
    Bing,
    Searxng,
    Brave,
    Tavily,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SearchTable {
    provider: SearchProvider,
    base_url: Option<BaseUrl>,
    api_key: Option<Secret>,
}

impl SearchEngine {
    /// They need no key. Bing is for where DuckDuckGo is blocked, as in China.
    pub fn defaults() -> Vec<Self> {
        let table = |provider| SearchTable { provider, base_url: None, api_key: None };
        [SearchProvider::DuckDuckGo, SearchProvider::Bing]
            .into_iter()
            .map(table)
            .flat_map(Self::try_from)
            .collect()
    }
}

impl TryFrom<SearchTable> for SearchEngine {
    type Error = &'static str;

    fn try_from(
        SearchTable { provider, base_url, api_key }: SearchTable,
    ) -> Result<Self, Self::Error> {
        let official = match provider {
            SearchProvider::Brave | SearchProvider::Tavily if api_key.is_none() => {
                return Err("`api_key` is missing");
            }
            SearchProvider::DuckDuckGo => Some("https://html.duckduckgo.com"),
            SearchProvider::Bing => Some("https://www.bing.com"),
            SearchProvider::Brave => Some("https://api.search.brave.com"),
            SearchProvider::Tavily => Some("https://api.tavily.com"),
            SearchProvider::Searxng => None,
        };
        Ok(Self {
            provider,
            base_url: base_url.or(official.map(BaseUrl::fixed)).ok_or("`base_url` is missing")?,
            api_key,
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BrowserConfig {
    pub program: Option<PathBuf>,
    /// The debugging address of a running browser.
    pub attach: Option<BaseUrl>,
}
