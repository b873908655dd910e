//! Each MCP server is a skill of one line, so that its schemas cost nothing until they are needed.

use anyhow::{Context, Result, ensure};
use parlor_channel::File;
use parlor_mcp::{Answer, Client};
use serde::Deserialize;
use serde_json::Value;

use super::{Caller, Content, Invocation, Manner, Tool, picture_in};
use crate::{level::Level, mcp::Site, store::Outcome};

const MAX_FILES: usize = 10;
const SHOWN_CHARACTERS: usize = 16_000;

pub const CALL: Tool = Tool {
    name: "mcp_call",
    aliases: &[],
    description: "Call a tool of an mcp: skill that you have loaded.",
    parameters: r#"{"type":"object","properties":{
        "server":{"type":"string"},
        "tool":{"type":"string"},
        "arguments":{"type":"object"}
    },"required":["server","tool"]}"#,
    needs: Level::All,
    manner: Manner::Acts,
    run: |call| Box::pin(run(call)),
};

#[derive(Deserialize)]
struct Call {
    server: String,
    tool: String,
    arguments: Option<Value>,
}

pub(super) async fn manual(call: Invocation<'_>, server: &str) -> Result<Outcome> {
    let site = site(call, server).await?;
    ensure!(call.caller.level == Level::All, "Not allowed: MCP needs tool level `all`.");
    let manual = format!(
        "Call these with mcp_call.\n{}",
        call.toolbox.mcp.ask(&site, Client::manual).await?
    );
    Ok(Content::Opening(manual, usize::MAX).present(call.caller))
}

async fn run(call: Invocation<'_>) -> Result<Outcome> {
    let Call { server, tool, arguments } = call.arguments()?;
    let arguments = match arguments {
        // Some models write an object of no fixed shape as a string.
        Some(Value::String(json)) => serde_json::from_str(&json),
        other => serde_json::from_value(other.unwrap_or_default()),
    };
    let arguments = arguments.context("Wrong arguments: `arguments` must be an object")?;
    let site = site(call, &server).await?;
    let answer = call
        .toolbox
        .mcp
        .ask(&site, |client| client.call(tool, Option::unwrap_or_default(arguments)))
        .await?;
    call.toolbox.off_thread(call.caller, |caller, _| present(answer, caller)).await
}

/// Its files go among the audience's, and the model is shown the first image.
fn present(Answer { text, files, failed }: Answer, caller: &Caller) -> Result<Outcome> {
    let mut outcome =
        Outcome { failed, ..Content::Opening(text, SHOWN_CHARACTERS).present(caller) };
    for (name, bytes) in files.into_iter().take(MAX_FILES) {
        let file = File { name, bytes: bytes.into() };
        let path = caller.keep_result(&file)?;
        outcome.output += &format!("\n[Saved as {path}]");
        if outcome.image.is_none()
            && let Some(Ok(image)) = picture_in(&file.bytes)
        {
            (outcome.image, outcome.saved_as) = (Some(image), outcome.saved_as.or(Some(path)));
        }
    }
    Ok(outcome)
}

async fn site(call: Invocation<'_>, name: &str) -> Result<Site> {
    let (project, name) = (call.caller.project.clone(), name.trim_start_matches("mcp:"));
    let (mut servers, problem) = call.toolbox.rules.current(&project).await?.mcp_servers(&project);
    let known: Vec<_> = servers.keys().map(|name| format!("mcp:{name}")).chain(problem).collect();
    let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
    let server =
        servers.remove(name).with_context(|| format!("No such MCP server. There are: {known}."))?;
    Ok(Site { home: call.caller.folder("mcp").join(name), project, server })
}
