use std::{io, path::PathBuf, thread};

use anyhow::Result;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use parking_lot::Mutex;
use parlor_channel::{redact, text::shorten};
use serde::Deserialize;

use super::{
    Caller, Deadline, Manner, Tool,
    scope::Intent,
    walk::{Found, OUT_OF_TIME, Walk},
};
use crate::{disk::open_regular, level::Level};

const DEFAULT_MATCHES: usize = 200;
const MAX_THREADS: usize = 8;
const BATCH_FILES: usize = 32;
const MAX_CONTEXT_LINES: usize = 20;
const MAX_LINE_BYTES: usize = 400;
const MAX_REPORT_BYTES: usize = 30_000;
/// For the compiled pattern, and for one line of a file.
const MAX_MEMORY: usize = 2 << 20;

pub const TOOL: Tool = Tool {
    name: "grep",
    aliases: &["search_files", "search_in_files", "find_in_files", "search_code"],
    description: "Search files for a regular expression, giving path:line:text. Skips what git ignores.",
    parameters: r#"{"type":"object","properties":{
        "pattern":{"type":"string"},
        "path":{"type":"string"},
        "file_pattern":{"type":"string","description":"A glob"},
        "case_insensitive":{"type":"boolean"},
        "context_lines":{"type":"integer"}
    },"required":["pattern"]}"#,
    needs: Level::None,
    manner: Manner::Reads,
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
    let mut searcher = SearcherBuilder::new();
    searcher
        .before_context(context)
        .after_context(context)
        .binary_detection(BinaryDetection::quit(0))
        .heap_limit(Some(MAX_MEMORY));
    let limit = arguments.max_total_matches.filter(|limit| *limit > 0).unwrap_or(DEFAULT_MATCHES);

    // Batches are handed out in order and each is finished, so the result is as from one thread.
    let queue = Mutex::new((
        Walk::new(&start, arguments.file_pattern.as_deref(), deadline)?,
        Vec::<Report>::new(),
        Tally::default(),
    ));
    let next_batch = || {
        let (walk, reports, tally) = &mut *queue.lock();
        let files: Vec<_> =
            if tally.exceeds(limit) { Vec::new() } else { walk.take(BATCH_FILES).collect() };
        reports.push(Report::default());
        (!files.is_empty()).then(|| (reports.len() - 1, files))
    };
    let work = || {
        // A matcher's scratch space is quickest to reach for the thread that owns it.
        let (mut searcher, matcher) = (searcher.build(), matcher.clone());
        while let Some((position, files)) = next_batch() {
            let mut report = Report { limit, ..Report::default() };
            files
                .into_iter()
                .for_each(|file| report.search(&mut searcher, &matcher, file, deadline));
            let (_, reports, tally) = &mut *queue.lock();
            report.lines.iter().for_each(|line| tally.count(line));
            reports[position] = report;
        }
    };
    let threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    thread::scope(|scope| {
        (1..threads).for_each(|_| drop(scope.spawn(work)));
        work();
    });

    let (mut text, mut tally) = (String::new(), Tally::default());
    for line in queue.into_inner().1.into_iter().flat_map(|report| report.lines) {
        tally.count(&line);
        if tally.exceeds(limit) {
            return Ok(text + "[There are more. Narrow the search.]");
        }
        text += &(line.text + "\n");
    }
    text.extend(deadline.has_passed().then_some(OUT_OF_TIME));
    Ok(if text.is_empty() { "No match.".to_owned() } else { text })
}

struct Line {
    text: String,
    is_match: bool,
}

#[derive(Default)]
struct Tally {
    matches: usize,
    bytes: usize,
}

impl Tally {
    fn count(&mut self, line: &Line) {
        self.matches += usize::from(line.is_match);
        self.bytes += line.text.len();
    }

    fn exceeds(&self, limit: usize) -> bool {
        self.matches > limit || self.bytes > MAX_REPORT_BYTES
    }
}

/// What one batch of files holds, up to just past the limits.
#[derive(Default)]
struct Report {
    lines: Vec<Line>,
    tally: Tally,
    limit: usize,
    /// Of the file that is being searched.
    path: PathBuf,
}

impl Report {
    fn search(
        &mut self,
        searcher: &mut Searcher,
        matcher: &RegexMatcher,
        Found { dir, name, shown }: Found,
        deadline: &Deadline,
    ) {
        if self.tally.exceeds(self.limit) || deadline.has_passed() {
            return;
        }
        self.path = shown;
        let searched = open_regular(&dir, name.as_ref())
            .and_then(|file| searcher.search_reader(matcher, deadline.bound(file), &mut *self));
        if let Err(error) = searched {
            self.add(Line {
                text: format!("[Could not search {}: {error}]", self.path.display()),
                is_match: false,
            });
        }
    }

    /// Returns whether to go on.
    fn add(&mut self, line: Line) -> bool {
        self.tally.count(&line);
        self.lines.push(line);
        !self.tally.exceeds(self.limit)
    }

    fn quote(&mut self, is_match: bool, number: Option<u64>, bytes: &[u8]) -> io::Result<bool> {
        let (line, mark) =
            (redact(String::from_utf8_lossy(bytes).into_owned()), if is_match { ':' } else { '-' });
        let (path, number) = (self.path.display(), number.unwrap_or_default());
        Ok(self.add(Line {
            text: format!("{path}{mark}{number}{mark}{}", shorten(line.trim_end(), MAX_LINE_BYTES)),
            is_match,
        }))
    }
}

impl Sink for Report {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch<'_>) -> io::Result<bool> {
        self.quote(true, found.line_number(), found.bytes())
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext<'_>) -> io::Result<bool> {
        self.quote(false, line.line_number(), line.bytes())
    }
}
