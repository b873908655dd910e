use std::{
    io::{BufRead, BufReader, Read, Seek},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use cap_std::fs::File;
use encoding_rs_io::DecodeReaderBytesBuilder;
use parlor_channel::{redact, text::shorten};
use parlor_documents::{Request, is_document};
use serde::Deserialize;
use tokio::io::AsyncReadExt;

use super::{
    Caller, Content, Deadline, Invocation, Manner, Tool, excerpt::MARGIN, picture, scope::Intent,
};
use crate::{disk::open_regular, documents, level::Level, store::Outcome};

const DEFAULT_LINES: usize = 500;
const MAX_LINE_BYTES: usize = 4_000;
const MAX_PAGE_BYTES: usize = 40_000;
const NOT_UTF_8: &str = "[Some of this is not UTF-8, and is garbled here. iconv can convert it.]\n";

pub const TOOL: Tool = Tool {
    name: "file_reader",
    aliases: &["read", "read_file", "file_read", "cat"],
    description: "Read text, PDF, Office files or a zip listing, 500 lines at a time, or look at an image.",
    parameters: r#"{"type":"object","properties":{
        "path":{"type":"string"},
        "start_line":{"type":"integer"},
        "end_line":{"type":"integer"}
    },"required":["path"]}"#,
    needs: Level::None,
    manner: Manner::Reads,
    run: |call| Box::pin(run(call)),
};

#[derive(Deserialize)]
struct Arguments {
    path: String,
    start_line: Option<usize>,
    end_line: Option<usize>,
    #[serde(alias = "limit")]
    max_lines: Option<usize>,
}

impl Arguments {
    /// The first, counted from 1, and how many.
    fn lines(&self) -> (usize, usize) {
        let first = self.start_line.unwrap_or(1).max(1);
        let in_range =
            self.end_line.filter(|last| *last > 0).map(|last| last.saturating_sub(first) + 1);
        (
            first,
            in_range
                .into_iter()
                .chain(self.max_lines.filter(|count| *count > 0))
                .min()
                .unwrap_or(DEFAULT_LINES),
        )
    }
}

enum Opened {
    Read(Box<Outcome>),
    ForAParser(File),
}

async fn run(call: Invocation<'_>) -> Result<Outcome> {
    let (Invocation { caller, toolbox, .. }, arguments) = (call, call.arguments::<Arguments>()?);
    let (path, lines) = (arguments.path.clone(), arguments.lines());
    let extension = Path::new(&path).extension().unwrap_or_default().to_string_lossy();
    let rules = toolbox.rules.current(&caller.project).await?;
    let script = rules.parser_for(&extension).filter(|_| !path.contains(".parlor/parsers/"));
    let (has_script, cannot_read) = (script.is_some(), || format!("Cannot read {path}"));

    let file = match toolbox
        .off_thread(caller, move |caller, deadline| open(caller, &arguments, has_script, deadline))
        .await?
    {
        Opened::Read(outcome) => return Ok(*outcome),
        Opened::ForAParser(file) => {
            tokio::fs::File::from_std(file.into_std()).take(documents::MAX_FILE_BYTES)
        }
    };
    let text = match script {
        Some((name, script)) => {
            let parsed = toolbox
                .parser
                .parse_with(script, &caller.project, &caller.folder("parsing"), &extension, file)
                .await;
            parsed.with_context(|| {
                format!("the project's parser {name} failed. You may repair it, though a change may have to wait for an owner's /rules")
            })
        }
        None => toolbox.parser.parse(&Request::Document, file).await,
    };
    let text = text.with_context(cannot_read)?.replace('\0', "");
    Ok(Content::Text(page(text.as_bytes(), lines)?).present(caller))
}

fn open(
    caller: &Caller,
    arguments: &Arguments,
    has_script: bool,
    deadline: &Deadline,
) -> Result<Opened> {
    let (place, path) = (caller.locate(&arguments.path, Intent::Read)?, &arguments.path);
    let read = || {
        let (mut file, mut start) = (open_regular(&place.root, &place.path)?, Vec::new());
        Read::take(&file, 32).read_to_end(&mut start).and_then(|_| file.rewind())?;
        let length = file.metadata()?.len();
        let content = match picture::format_of(&start) {
            _ if has_script || is_document(&start) => {
                ensure!(
                    length <= documents::MAX_FILE_BYTES,
                    "a document must be under {} MiB",
                    documents::MAX_FILE_BYTES >> 20
                );
                return Ok(Opened::ForAParser(file));
            }
            Some(format) => {
                ensure!(length < picture::MAX_FILE_BYTES, "an image must be under 20 MiB");
                let mut bytes = Vec::new();
                Read::take(file, length).read_to_end(&mut bytes)?;
                Content::Image { image: picture::prepare(&bytes, format)?, path: path.clone() }
            }
            None => {
                let text =
                    DecodeReaderBytesBuilder::new().utf8_passthru(true).build(deadline.bound(file));
                Content::Text(page(BufReader::new(text), arguments.lines())?)
            }
        };
        Ok(Opened::Read(Box::new(content.present(caller))))
    };
    read().with_context(|| format!("Cannot read {path}"))
}

fn page(mut reader: impl BufRead, (first, count): (usize, usize)) -> Result<String> {
    ensure!(!reader.fill_buf()?.contains(&0), "it is binary");
    let mut number = 1;
    while number < first && reader.skip_until(b'\n')? > 0 {
        number += 1;
    }

    let line_room = if count == 1 { MAX_PAGE_BYTES } else { MAX_LINE_BYTES };
    let (mut page, mut bytes) = (String::new(), Vec::new());
    while !reader.fill_buf()?.is_empty() {
        if number - first >= count || page.len() >= MAX_PAGE_BYTES {
            return Ok(format!("{page}[More follows, from line {number}.]"));
        }
        bytes.clear();
        // A little over the limit, so that a cut character or secret falls beyond it.
        reader.by_ref().take((line_room + MARGIN) as u64).read_until(b'\n', &mut bytes)?;
        if !bytes.ends_with(b"\n") {
            reader.skip_until(b'\n')?;
        }
        if str::from_utf8(&bytes).is_err_and(|error| error.error_len().is_some())
            && !page.starts_with(NOT_UTF_8)
        {
            page.insert_str(0, NOT_UTF_8);
        }
        let line = redact(String::from_utf8_lossy(&bytes).into_owned());
        page +=
            &shorten(line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']), line_room);
        page.push('\n');
        number += 1;
    }

    Ok(if page.trim().is_empty() {
        format!("[Nothing here. The file has {} lines.]", number - 1)
    } else {
        page
    })
}
