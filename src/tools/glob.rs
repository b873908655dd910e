use anyhow::{Result, ensure};
use serde::Deserialize;

use super::{
    Caller, Deadline, Manner, Tool,
    scope::Intent,
    walk::{OUT_OF_TIME, Walk},
};
use crate::level::Level;

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

pub const TOOL: Tool = Tool {
    name: "glob",
    aliases: &["find_files", "list_files", "file_glob", "search_filenames"],
    description: "List files by pattern, such as *.rs (at any depth) or src/**. Skips what git ignores.",
    parameters: r#"{"type":"object","properties":{
        "pattern":{"type":"string"},
        "base_path":{"type":"string"},
        "limit":{"type":"integer"}
    },"required":["pattern"]}"#,
    needs: Level::None,
    manner: Manner::Reads,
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
    let limit = limit.filter(|limit| *limit > 0).unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT);
    let mut walk = Walk::new(&start, Some(&pattern), deadline)?;
    let mut lines: Vec<_> =
        walk.by_ref().take(limit).map(|found| found.shown.display().to_string()).collect();
    lines.extend(
        walk.next().map(|_| "[There are more. Narrow the pattern, or raise the limit.]".to_owned()),
    );
    lines.extend(deadline.has_passed().then(|| OUT_OF_TIME.to_owned()));
    Ok(if lines.is_empty() { "No file matches.".to_owned() } else { lines.join("\n") })
}
