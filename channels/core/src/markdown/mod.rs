//! Markdown as models write it: splitting it, and the rendering that platforms share.

mod links;
mod split;
mod table;

use std::ops::Range;

pub use links::{replace_links, replace_mentions};
use pulldown_cmark::{Options, Parser};
pub use split::split;
pub use table::tables_as_code;

/// The one dialect that everything here reads.
pub fn parse(markdown: &str) -> Parser<'_> {
    Parser::new_ext(markdown, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH)
}

/// Text as a code span, in which nothing is markup.
pub fn code(text: &str) -> String {
    let ticks = "`".repeat(longest_backtick_run(text) + 1);
    let pad = if text.contains('`') { " " } else { "" };
    format!("{ticks}{pad}{}{pad}{ticks}", text.replace(['\r', '\n'], " "))
}

/// Text as a fenced block, in which nothing is markup.
pub fn code_block(language: &str, text: &str) -> String {
    let fence = fence_around(text);
    format!("{fence}{language}\n{}\n{fence}", text.strip_suffix('\n').unwrap_or(text))
}

fn fence_around(code: &str) -> String {
    let runs =
        code.lines().map(|line| line.trim_start().bytes().take_while(|b| *b == b'`').count());
    "`".repeat((runs.max().unwrap_or(0) + 1).max(3))
}

fn longest_backtick_run(text: &str) -> usize {
    text.split(|character| character != '`').map(str::len).max().unwrap_or(0)
}

/// The text before a block that is being lifted out of its list or quotation, without the marks
/// that led up to the block on its first line.
fn before_block<'a>(markdown: &'a str, from: usize, block: &Range<usize>) -> &'a str {
    markdown[from..block.start].trim_end_matches([' ', '\t', '>'])
}

#[cfg(test)]
mod tests {
    use pulldown_cmark::Event;

    use super::*;

    #[test]
    fn nothing_escapes_a_code_span_or_block() {
        let hostile = "`` [x](http://example.com)\n```\n**b** `";
        let span = code(hostile);
        let spans: Vec<_> = parse(&span).filter(|event| matches!(event, Event::Code(_))).collect();
        assert_eq!(spans, [Event::Code(hostile.replace('\n', " ").into())]);

        let block = code_block("", hostile);
        assert_eq!(parse(&block).nth(1), Some(Event::Text(format!("{hostile}\n").into())));
    }
}
