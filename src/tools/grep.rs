use std::{io, ops::ControlFlow, path::Path};

use anyhow::Result;
use grep_regex::RegexMatcherBuilder;
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use parlor_channel::{redact, text::shorten};
use serde::Deserialize;

use super::{
    Caller, Deadline, Tool,
    scope::{Intent, open_regular},
    walk::walk,
};
use crate::level::Level;

const DEFAULT_MATCHES: usize = 200;
const MAX_CONTEXT_LINES: usize = 20;
const MAX_LINE_BYTES: usize = 400;
const MAX_REPORT_BYTES: usize = 30_000;
/// For the compiled pattern, and for one line of a file.
const MAX_MEMORY: usize = 2 << 20;

pub const TOOL: Tool = Tool {
    name: "grep",
    description: "Search files for a regular expression, giving path:line:text. Skips what git ignores.",
    parameters: r#"{"type":"object","properties":{
        "pattern":{"type":"string"},
        "path":{"type":"string","description":"A file or folder"},
        "file_pattern":{"type":"string","description":"A glob"},
        "case_insensitive":{"type":"boolean"},
        "context_lines":{"type":"integer"}
    },"required":["pattern"]}"#,
    needs: Level::None,
    has_effects: false,
    run: |call| Box::pin(call.blocking(grep)),
};

#[derive(Deserialize)]
struct Arguments {
    pattern: String,
    path: Option<String>,
    file_pattern: Option<String>,
    case_insensitive: Option<bool>,
    context_lines: Option<usize>,
    max_total_matches: Option<usize>,
}

fn grep(caller: &Caller, arguments: Arguments, deadline: &Deadline) -> Result<String> {
    let start = caller.locate(arguments.path.as_deref().unwrap_or("."), Intent::Read)?;
    let matcher = RegexMatcherBuilder::new()
        .case_insensitive(arguments.case_insensitive == Some(true))
        .multi_line(true)
        .crlf(true)
        .line_terminator(Some(b'\n'))
        .size_limit(MAX_MEMORY)
        .dfa_size_limit(MAX_MEMORY)
        .build(&arguments.pattern)?;
    let context = arguments.context_lines.unwrap_or(0).min(MAX_CONTEXT_LINES);
    let mut searcher = SearcherBuilder::new()
        .before_context(context)
        .after_context(context)
        .binary_detection(BinaryDetection::quit(0))
        .heap_limit(Some(MAX_MEMORY))
        .build();

    let matches_left = arguments.max_total_matches.unwrap_or(DEFAULT_MATCHES);
    let mut report = Report { text: String::new(), matches_left, overflowed: false };
    let note = walk(&start, arguments.file_pattern.as_deref(), deadline, &mut |found| {
        let sink = FileReport { report: &mut report, path: &found.shown };
        let searched = open_regular(found.dir, found.name)
            .and_then(|file| searcher.search_reader(&matcher, deadline.bound(file), sink));
        if let Err(error) = searched {
            report.add(format!("[Could not search {}: {error}]", found.shown.display()));
        }
        if report.overflowed { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    report
        .text
        .extend(note.or(report.overflowed.then_some("[There are more. Narrow the search.]")));
    Ok(if report.text.is_empty() { "No match.".to_owned() } else { report.text })
}

struct Report {
    text: String,
    matches_left: usize,
    overflowed: bool,
}

impl Report {
    /// Returns whether there was room.
    fn add(&mut self, line: String) -> bool {
        self.overflowed |= self.text.len() > MAX_REPORT_BYTES;
        if !self.overflowed {
            self.text += &line;
            self.text.push('\n');
        }
        !self.overflowed
    }
}

struct FileReport<'a> {
    report: &'a mut Report,
    path: &'a Path,
}

impl FileReport<'_> {
    fn add(&mut self, mark: char, number: Option<u64>, bytes: &[u8]) -> io::Result<bool> {
        let line = redact(String::from_utf8_lossy(bytes).into_owned());
        let (path, number) = (self.path.display(), number.unwrap_or_default());
        Ok(self
            .report
            .add(format!("{path}{mark}{number}{mark}{}", shorten(line.trim_end(), MAX_LINE_BYTES))))
    }
}

impl Sink for FileReport<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch<'_>) -> io::Result<bool> {
        self.report.overflowed |= self.report.matches_left == 0;
        self.report.matches_left = self.report.matches_left.saturating_sub(1);
        self.add(':', found.line_number(), found.bytes())
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext<'_>) -> io::Result<bool> {
        self.add('-', line.line_number(), line.bytes())
    }
}
