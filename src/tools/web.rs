use anyhow::{Context, Result, anyhow, ensure};
use parlor_channel::File;
use parlor_documents::{Request, is_document};
use serde::Deserialize;

use super::{Content, Invocation, Manner, Tool, picture};
use crate::{
    level::Level,
    store::Outcome,
    web::{self, Page},
};

const DEFAULT_CHARACTERS: usize = 6000;
const DEFAULT_RESULTS: usize = 8;

pub const SEARCH: Tool = Tool {
    name: "web_search",
    aliases: &["search", "internet_search", "online_search"],
    description: "Search the web.",
    parameters: r#"{"type":"object","properties":{
        "query":{"type":"string"},
        "max_results":{"type":"integer"}
    },"required":["query"]}"#,
    needs: Level::None,
    manner: Manner::Reads,
    run: |call| Box::pin(search(call)),
};

pub const FETCH: Tool = Tool {
    name: "web_fetch",
    aliases: &["fetch", "browse", "url_fetch", "http_get"],
    description: "Read a URL as Markdown. If that fails, try browser, then web_search, without asking.",
    parameters: r#"{"type":"object","properties":{
        "url":{"type":"string"},
        "max_length":{"type":"integer"}
    },"required":["url"]}"#,
    needs: Level::None,
    manner: Manner::Reads,
    run: |call| Box::pin(fetch(call)),
};

#[derive(Deserialize)]
struct Search {
    query: String,
    max_results: Option<usize>,
}

#[derive(Deserialize)]
struct Fetch {
    url: String,
    max_length: Option<usize>,
}

pub(super) fn ensure_open(call: Invocation<'_>) -> Result<()> {
    ensure!(call.caller.project.web, "Not allowed: the web is off for this project.");
    Ok(())
}

async fn search(call: Invocation<'_>) -> Result<Outcome> {
    ensure_open(call)?;
    let Search { query, max_results } = call.arguments()?;
    ensure!(!query.trim().is_empty(), "The query is empty.");
    let count = max_results.unwrap_or(DEFAULT_RESULTS).clamp(1, 20);
    let hits = call.toolbox.web.search(&query, count, &call.toolbox.parser).await?;
    let entries: Vec<_> = hits.iter().take(count).map(ToString::to_string).collect();
    Ok(Content::Text(if hits.is_empty() { "No results.".to_owned() } else { entries.join("\n\n") })
        .present(call.caller))
}

async fn fetch(call: Invocation<'_>) -> Result<Outcome> {
    ensure_open(call)?;
    let Fetch { url, max_length } = call.arguments()?;
    let length = max_length.filter(|length| *length > 0).unwrap_or(DEFAULT_CHARACTERS);
    let read =
        async { read(call, call.toolbox.web.get(web::parse_url(&url)?).await?, length).await };
    let next =
        if call.caller.level == Level::All { "browser, then web_search" } else { "web_search" };
    let content = read.await.map_err(|error| match error.downcast_ref::<web::Refused>() {
        Some(refusal) => anyhow!("{refusal}"),
        None => anyhow!("Cannot fetch it: {error:#}. Go on with {next}."),
    })?;
    call.toolbox.off_thread(call.caller, |caller, _| Ok(content.present(caller))).await
}

async fn read(call: Invocation<'_>, page: Page, length: usize) -> Result<Content> {
    if picture::format_of(&page.body.bytes).is_some() {
        let name = page.url.path_segments().and_then(Iterator::last).unwrap_or_default().to_owned();
        return keep_picture(call, File { name, bytes: page.body.bytes.into() }).await;
    }
    let request = match is_document(&page.body.bytes) {
        true => Request::Document,
        false => Request::Page { url: page.url.into(), content_type: page.content_type },
    };
    let text = call.toolbox.parser.parse(&request, &page.body.bytes[..]).await?;
    ensure!(!text.trim().is_empty(), "it has no text, and may need scripts to show any");
    Ok(Content::Opening(text, length))
}

/// Puts it among the audience's files, from where the agent can send it.
pub(super) async fn keep_picture(call: Invocation<'_>, file: File) -> Result<Content> {
    let keep = move |caller: &super::Caller, _: &_| {
        let image = picture::picture_in(&file.bytes).context("it is no image")??;
        Ok(Content::Image { path: caller.keep_result(&file)?, image })
    };
    call.toolbox.off_thread(call.caller, keep).await
}
