use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, ensure};
use parlor_channel::{redact, text::shorten};
use serde::Deserialize;

use super::{
    Caller, Content, Deadline, Tool,
    excerpt::MARGIN,
    picture,
    scope::{Intent, open_regular},
};
use crate::level::Level;

const DEFAULT_LINES: usize = 500;
const MAX_LINE_BYTES: usize = 4_000;
const MAX_PAGE_BYTES: usize = 40_000;

pub const TOOL: Tool = Tool {
    name: "file_reader",
    description: "Read a text file, 500 lines at a time, or look at an image. Lines count from 1.",
    parameters: r#"{"type":"object","properties":{
        "path":{"type":"string"},
        "start_line":{"type":"integer"},
        "end_line":{"type":"integer"},
        "max_lines":{"type":"integer"}
    },"required":["path"]}"#,
    needs: Level::None,
    has_effects: false,
    run: |call| Box::pin(call.blocking(read)),
};

#[derive(Deserialize)]
struct Arguments {
    path: String,
    start_line: Option<usize>,
    end_line: Option<usize>,
    max_lines: Option<usize>,
}

fn read(caller: &Caller, arguments: Arguments, deadline: &Deadline) -> Result<Content> {
    let Arguments { path, start_line, end_line, max_lines } = arguments;
    let first = start_line.unwrap_or(1).max(1);
    let in_range = end_line.map(|last| last.saturating_sub(first) + 1);
    let count = in_range.into_iter().chain(max_lines).min().unwrap_or(DEFAULT_LINES);
    let file = caller.locate(&path, Intent::Read)?;
    let read = || {
        let mut reader = BufReader::new(deadline.bound(open_regular(&file.root, &file.path)?));
        let Some(format) = picture::format_of(reader.fill_buf()?) else {
            return page(reader, first, count).map(Content::Text);
        };
        let mut bytes = Vec::new();
        reader.take(picture::MAX_FILE_BYTES).read_to_end(&mut bytes)?;
        ensure!((bytes.len() as u64) < picture::MAX_FILE_BYTES, "an image must be under 20 MiB");
        Ok(Content::Image { image: picture::prepare(&bytes, format)?, path: path.clone() })
    };
    read().with_context(|| format!("Cannot read {path}"))
}

fn page(mut reader: impl BufRead, first: usize, count: usize) -> Result<String> {
    ensure!(
        !reader.fill_buf()?.contains(&0),
        "it is binary, or text in an encoding other than UTF-8"
    );
    let mut number = 1;
    while number < first && reader.skip_until(b'\n')? > 0 {
        number += 1;
    }

    let (mut page, mut bytes) = (String::new(), Vec::new());
    while !reader.fill_buf()?.is_empty() {
        if number - first >= count || page.len() >= MAX_PAGE_BYTES {
            return Ok(format!("{page}[More follows, from line {number}.]"));
        }
        bytes.clear();
        // A little over the limit, so that a cut character or secret falls beyond it.
        reader.by_ref().take((MAX_LINE_BYTES + MARGIN) as u64).read_until(b'\n', &mut bytes)?;
        if !bytes.ends_with(b"\n") {
            reader.skip_until(b'\n')?;
        }
        let line = redact(String::from_utf8_lossy(&bytes).into_owned());
        page += &shorten(
            line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']),
            MAX_LINE_BYTES,
        );
        page.push('\n');
        number += 1;
    }

    Ok(if page.trim().is_empty() {
        format!("[Nothing here. The file has {} lines.]", number - 1)
    } else {
        page
    })
}
