use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::{Caller, Manner, Tool, scope::Intent};
use crate::{changes::Recording, level::Level};

pub const TOOL: Tool = Tool {
    name: "write",
    aliases: &["write_file", "create_file", "file_write"],
    description: "Create or overwrite a text file, making its folders.",
    parameters: r#"{"type":"object","properties":{
        "path":{"type":"string"},
        "content":{"type":"string"}
    },"required":["path","content"]}"#,
    needs: Level::None,
    manner: Manner::Acts,
    run: |call| {
        let recording = call.recording();
        Box::pin(call.blocking(|caller, arguments, _| write(caller, arguments, recording)))
    },
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    path: String,
    content: String,
}

fn write(
    caller: &Caller,
    Arguments { path, content }: Arguments,
    recording: Recording,
) -> Result<String> {
    ensure!(!path.ends_with('/'), "{path} names a folder. Writing a file makes its folders.");
    let file = caller.locate(&path, Intent::Write)?;
    recording
        .around(&[file.location()], || file.replace(&content))
        .with_context(|| format!("Cannot write {path}"))?;
    Ok(format!("Wrote {} bytes.", content.len()))
}
