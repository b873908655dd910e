use std::ops::ControlFlow;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::{Caller, Deadline, Tool, scope::Intent, walk::walk};
use crate::level::Level;

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

pub const TOOL: Tool = Tool {
    name: "glob",
    description: "List files by pattern, such as *.rs (at any depth) or src/**. Skips what git ignores.",
    parameters: r#"{"type":"object","properties":{
        "pattern":{"type":"string"},
        "base_path":{"type":"string"},
        "limit":{"type":"integer"}
    },"required":["pattern"]}"#,
    needs: Level::None,
    has_effects: false,
    run: |call| Box::pin(call.blocking(glob)),
};

#[derive(Deserialize)]
struct Arguments {
    pattern: String,
    base_path: Option<String>,
    limit: Option<usize>,
}

fn glob(
    caller: &Caller,
    Arguments { pattern, base_path, limit }: Arguments,
    deadline: &Deadline,
) -> Result<String> {
    ensure!(
        !pattern.starts_with(['/', '~']),
        "The pattern must be relative. Put the folder in base_path."
    );
    let start = caller.locate(base_path.as_deref().unwrap_or("."), Intent::Read)?;
    let limit = limit.unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT);
    let mut lines = Vec::new();
    let note = walk(&start, Some(&pattern), deadline, &mut |found| {
        if lines.len() == limit {
            lines.push("[There are more. Narrow the pattern, or raise the limit.]".to_owned());
            return ControlFlow::Break(());
        }
        lines.push(found.shown.display().to_string());
        ControlFlow::Continue(())
    })?;
    lines.extend(note.map(str::to_owned));
    Ok(if lines.is_empty() { "No file matches.".to_owned() } else { lines.join("\n") })
}
