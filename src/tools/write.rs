use anyhow::{Context, Result};
use serde::Deserialize;

use super::{
    Caller, Deadline, Tool,
    scope::{Intent, lock_writes},
};
use crate::level::Level;

pub const TOOL: Tool = Tool {
    name: "write",
    description: "Create or overwrite a text file, making its folders.",
    parameters: r#"{"type":"object","properties":{
        "path":{"type":"string"},
        "content":{"type":"string"}
    },"required":["path","content"]}"#,
    needs: Level::None,
    has_effects: true,
    run: |call| Box::pin(call.blocking(write)),
};

#[derive(Deserialize)]
struct Arguments {
    path: String,
    content: String,
}

fn write(caller: &Caller, Arguments { path, content }: Arguments, _: &Deadline) -> Result<String> {
    let file = caller.locate(&path, Intent::Write)?;
    let _lock = lock_writes();
    file.replace(&content).with_context(|| format!("Cannot write {path}"))?;
    Ok(format!("Wrote {} bytes.", content.len()))
}
