use anyhow::{Result, bail};
use parlor_documents::{Hit, Request};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Web, explain};
use crate::{
    config::{SearchEngine, SearchProvider},
    documents::Parser,
};

#[derive(Deserialize)]
struct Feed {
    channel: Channel,
}

#[derive(Deserialize)]
struct Channel {
    #[serde(default)]
    item: Vec<Hit>,
}

impl Web {
    /// From the first engine that has any results.
    pub async fn search(&self, query: &str, count: usize, parser: &Parser) -> Result<Vec<Hit>> {
        let mut failures = Vec::new();
        for engine in &self.engines {
            match self.ask(engine, query, count, parser).await {
                Ok(hits) if hits.is_empty() => {}
                Ok(hits) => return Ok(hits),
                Err(error) => failures.push(format!("{:?}: {error:#}.", engine.provider)),
            }
        }
        if failures.len() == self.engines.len() {
            bail!("No search engine answered. {}", failures.join(" "));
        }
        Ok(Vec::new())
    }

    async fn ask(
        &self,
        engine: &SearchEngine,
        query: &str,
        count: usize,
        parser: &Parser,
    ) -> Result<Vec<Hit>> {
        let SearchEngine { provider, base_url, api_key } = engine;
        let key = api_key.as_ref().map_or("", |key| key.expose());
        let get = |path| self.unguarded.get(format!("{base_url}{path}")).query(&[("q", query)]);
        let request = match provider {
            SearchProvider::DuckDuckGo => get("/html/"),
            SearchProvider::Bing => get("/search").query(&[("format", "rss")]),
            SearchProvider::Searxng => get("/search").query(&[("format", "json")]),
            SearchProvider::Brave => get("/res/v1/web/search")
                .query(&[("count", count.to_string().as_str()), ("text_decorations", "false")])
                .header("accept", "application/json")
                .header("x-subscription-token", key),
            SearchProvider::Tavily => self
                .unguarded
                .post(format!("{base_url}/search"))
                .bearer_auth(key)
                .json(&json!({"query": query, "max_results": count})),
        };
        let body = self.follow(request.send().await.map_err(explain)?).await?.body.bytes;
        let list_at = |pointer| {
            let answer: Value = serde_json::from_slice(&body)?;
            let list = answer.pointer(pointer).and_then(Value::as_array).into_iter().flatten();
            anyhow::Ok(list.flat_map(Hit::deserialize).collect())
        };
        match provider {
            SearchProvider::DuckDuckGo => {
                Ok(serde_json::from_str(&parser.parse(&Request::DuckDuckGo, &body[..]).await?)?)
            }
            SearchProvider::Bing => {
                Ok(quick_xml::de::from_reader::<_, Feed>(&body[..])?.channel.item)
            }
            SearchProvider::Brave => list_at("/web/results"),
            SearchProvider::Searxng | SearchProvider::Tavily => list_at("/results"),
        }
    }
}
