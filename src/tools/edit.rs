use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::{
    Caller, Deadline, Tool,
    scope::{Confined, Intent, lock_writes, open_regular},
};
use crate::level::Level;

const MAX_BYTES: usize = 8 << 20;

pub const TOOL: Tool = Tool {
    name: "edit",
    description: "Replace exact text in a file. old_string must occur once, unless replace_all.",
    parameters: r#"{"type":"object","properties":{
        "path":{"type":"string"},
        "old_string":{"type":"string"},
        "new_string":{"type":"string"},
        "replace_all":{"type":"boolean"}
    },"required":["path","old_string","new_string"]}"#,
    needs: Level::None,
    has_effects: true,
    run: |call| Box::pin(call.blocking(edit)),
};

#[derive(Deserialize)]
struct Arguments {
    path: String,
    old_string: String,
    new_string: String,
    replace_all: Option<bool>,
}

fn edit(caller: &Caller, arguments: Arguments, _: &Deadline) -> Result<String> {
    let file = caller.locate(&arguments.path, Intent::Write)?;
    let _lock = lock_writes();
    let count =
        replace_in(&file, &arguments).with_context(|| format!("Cannot edit {}", arguments.path))?;
    Ok(format!("Replaced {count}."))
}

fn replace_in(file: &Confined, arguments: &Arguments) -> Result<usize> {
    ensure!(!arguments.old_string.is_empty(), "old_string is empty");
    let mut opened = open_regular(&file.root, &file.path)?;
    ensure!(opened.metadata()?.len() <= MAX_BYTES as u64, "it is over {} MiB", MAX_BYTES >> 20);
    let mut text = String::new();
    opened.read_to_string(&mut text)?;

    // The model reads and writes `\n`, whatever the file has.
    let with_crlf = |piece: &str| piece.replace("\r\n", "\n").replace('\n', "\r\n");
    let Arguments { old_string, new_string, .. } = arguments;
    let (old, new) = match with_crlf(old_string) {
        old if text.contains("\r\n") && text.contains(&old) => (old, with_crlf(new_string)),
        _ => (old_string.clone(), new_string.clone()),
    };
    match text.matches(&old).count() {
        0 => bail!(
            "old_string was not found. Read the file, and copy the text with its exact spacing"
        ),
        count @ 2.. if arguments.replace_all != Some(true) => {
            bail!(
                "old_string occurs {count} times. Include more of the text around it, or set replace_all"
            )
        }
        count => {
            ensure!(
                count * new.len() <= MAX_BYTES,
                "the result would be over {} MiB",
                MAX_BYTES >> 20
            );
            file.replace(text.replace(&old, &new)).map(|()| count)
        }
    }
}
