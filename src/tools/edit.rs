use std::{cmp::Reverse, collections::HashMap, io::Read};

use anyhow::{Context, Result, bail, ensure};
use parlor_channel::{redact, text::shorten};
use serde::Deserialize;

use super::{
    Caller, Manner, Tool,
    scope::{Confined, Intent},
};
use crate::{changes::Recording, disk::open_regular, level::Level};

const MAX_BYTES: usize = 8 << 20;
const MAX_SHOWN_BYTES: usize = 2000;

pub const TOOL: Tool = Tool {
    name: "edit",
    aliases: &["file_edit", "replace", "replace_in_file", "str_replace"],
    description: "Replace exact text in a file. old_string must occur once, unless replace_all.",
    parameters: r#"{"type":"object","properties":{
        "path":{"type":"string"},
        "old_string":{"type":"string"},
        "new_string":{"type":"string"},
        "replace_all":{"type":"boolean"}
    },"required":["path","old_string","new_string"]}"#,
    needs: Level::None,
    manner: Manner::Acts,
    run: |call| {
        let recording = call.recording();
        Box::pin(call.blocking(|caller, arguments, _| edit(caller, arguments, recording)))
    },
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    path: String,
    old_string: String,
    new_string: String,
    replace_all: Option<bool>,
}

fn edit(caller: &Caller, arguments: Arguments, recording: Recording) -> Result<String> {
    let file = caller.locate(&arguments.path, Intent::Write)?;
    let count = recording
        .around(&[file.location()], || replace_in(&file, &arguments))
        .with_context(|| format!("Cannot edit {}", arguments.path))?;
    Ok(format!("Replaced {count}."))
}

fn replace_in(file: &Confined, arguments: &Arguments) -> Result<usize> {
    ensure!(!arguments.old_string.is_empty(), "old_string is empty");
    let mut opened = open_regular(&file.root, &file.path)?;
    ensure!(opened.metadata()?.len() <= MAX_BYTES as u64, "it is over {} MiB", MAX_BYTES >> 20);
    let mut text = String::new();
    opened.read_to_string(&mut text).context("it is not text in UTF-8")?;

    // The model reads and writes `\n`, whatever the file has.
    let with_crlf = |piece: &str| piece.replace("\r\n", "\n").replace('\n', "\r\n");
    let Arguments { old_string, new_string, .. } = arguments;
    let (old, new) = match with_crlf(old_string) {
        old if is_crlf_there(&text, &old) => (old, with_crlf(new_string)),
        _ => (old_string.clone(), new_string.clone()),
    };
    match text.matches(&old).count() {
        0 => bail!("old_string was not found. {}", nearest(&text, old_string)),
        count @ 2.. if arguments.replace_all != Some(true) => {
            let lines: Vec<_> = text
                .match_indices(&old)
                .take(5)
                .map(|(start, _)| text[..start].matches('\n').count() + 1)
                .collect();
            bail!(
                "old_string occurs {count} times, first at lines {lines:?}. Include more of the text around it, or set replace_all"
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

/// Whether the text holds this, on a line that ends in `\r\n`, or after one if it is the last.
fn is_crlf_there(text: &str, old: &str) -> bool {
    let line_end = |start| text[start..].find('\n').map(|end| start + end).or(text.rfind('\n'));
    text.find(old).and_then(line_end).is_some_and(|end| text[..end].ends_with('\r'))
}

/// Shows the lines that were most likely meant, so that the next try needs no read.
fn nearest(text: &str, wanted: &str) -> String {
    let bare = |line: &str| line.split_whitespace().collect::<String>();
    let offsets: HashMap<_, _> =
        wanted.lines().map(bare).zip(0..).filter(|(line, _)| !line.is_empty()).collect();
    let lines = || text.trim_start_matches('\u{feff}').lines();
    let mut votes = HashMap::<usize, usize>::new();
    for (number, line) in (0_usize..).zip(lines()) {
        if let Some((line, offset)) = offsets.get_key_value(&bare(line)) {
            *votes.entry(number.saturating_sub(*offset)).or_default() += line.len();
        }
    }
    let by_likeness = || {
        let (longest, offset) = offsets.iter().max_by_key(|(line, _)| line.len())?;
        let likeness = |line| {
            (100.0 * strsim::sorensen_dice(&shorten(line, 200), &shorten(longest, 200))) as u8
        };
        let (likeness, Reverse(number)) =
            lines().take(20_000).map(likeness).zip((0_usize..).map(Reverse)).max()?;
        (likeness >= 50).then(|| number.saturating_sub(*offset))
    };
    let most_voted = votes.into_iter().max_by_key(|(start, votes)| (*votes, Reverse(*start)));
    let Some(start) = most_voted.map(|(start, _)| start).or_else(by_likeness) else {
        return "Nothing in the file is like it. Read the file again".to_owned();
    };
    let found = lines().skip(start).take(wanted.lines().count()).collect::<Vec<_>>().join("\n");
    let kind = if bare(&found) == bare(wanted) {
        "The white space differs"
    } else {
        "The nearest text is"
    };
    format!("{kind}, from line {}:\n{}", start + 1, shorten(&redact(found), MAX_SHOWN_BYTES))
}
