use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, OffsetIter, Tag};

use super::{before_block, fence_around, parse};

/// No platform takes a longer message, so no longer text is ever rendered to be measured.
const LONGEST_PART: usize = 32 << 10;
/// Nothing longer than these is repeated in every part.
const LONGEST_LANGUAGE: usize = 24;
const LONGEST_FENCE: usize = 16;
const LONGEST_TABLE_HEAD: usize = 400;

/// Splits Markdown into parts that each satisfy `fits`, and are valid Markdown by themselves.
///
/// Cuts fall between paragraphs, lines, sentences or words, in that order of preference. A code
/// block that is cut is closed, and reopened in the next part; a table repeats its header.
pub fn split(markdown: &str, fits: impl Fn(&str) -> bool) -> Vec<String> {
    if markdown.len() <= LONGEST_PART && fits(markdown) {
        return vec![markdown.to_owned()];
    }
    let document = Document::new(markdown);
    let mut parts = Vec::new();
    let mut start = 0;
    while start < document.text.len() {
        let fits_until = |end| fits(&document.part(start..end));
        let furthest = document.furthest_end(start, fits_until);
        // Rendered size is not monotonic: a shorter text may leave markup open and so be larger.
        let natural = document.natural_end(start..furthest).filter(|end| fits_until(*end));
        let end = natural.unwrap_or(furthest);
        parts.push(document.part(start..end));
        start = end;
    }
    parts.retain(|part| !part.trim().is_empty());
    parts
}

/// The text with each fenced block lifted to the top level, where a cut needs only its fences.
#[derive(Default)]
struct Document {
    text: String,
    blocks: Vec<Block>,
}

/// A code block or a table. What comes before its body is repeated after a cut.
struct Block {
    whole: Range<usize>,
    body: Range<usize>,
    /// Ends a part that is cut within the body.
    closing: String,
}

impl Document {
    fn new(markdown: &str) -> Self {
        let (mut document, mut position) = (Self::default(), 0);
        let mut events = parse(markdown).into_offset_iter();
        while let Some((event, range)) = events.next() {
            let pieces = match event {
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) => {
                    code_pieces(&info, &mut events)
                }
                Event::Start(Tag::Table(_)) => table_pieces(markdown, &range),
                _ => None,
            };
            if let Some(pieces) = pieces {
                document.text += before_block(markdown, position, &range);
                document.add_block(pieces);
                position = range.end;
            }
        }
        document.text += &markdown[position..];
        document
    }

    fn add_block(&mut self, [opening, body, closing]: [String; 3]) {
        let text = &mut self.text;
        end_line(text);
        let start = text.len();
        *text += &opening;
        *text += &body;
        end_line(text);
        let body = start + opening.len()..text.len();
        *text += &closing;
        self.blocks.push(Block { whole: start..text.len(), body, closing });
    }

    /// The block that a cut at this offset would divide.
    fn block_at(&self, offset: usize) -> Option<&Block> {
        let index = self.blocks.partition_point(|block| block.whole.end <= offset);
        self.blocks.get(index).filter(|block| block.whole.start < offset)
    }

    /// Moves a cut out of a character or a fence.
    fn snap(&self, offset: usize) -> usize {
        let offset = self.text.ceil_char_boundary(offset);
        match self.block_at(offset) {
            Some(block) if offset <= block.body.start => block.whole.start,
            Some(block) if offset + 1 >= block.body.end => block.whole.end,
            _ => offset,
        }
    }

    fn part(&self, range: Range<usize>) -> String {
        let mut part = String::new();
        if let Some(block) = self.block_at(range.start) {
            part += &self.text[block.whole.start..block.body.start];
        }
        part += &self.text[range.clone()];
        if let Some(block) = self.block_at(range.end) {
            end_line(&mut part);
            part += &block.closing;
        }
        part.trim_start_matches('\n').trim_end().to_owned()
    }

    /// Doubles and then bisects, so the work is in proportion to the part, not the document.
    fn furthest_end(&self, start: usize, fits_until: impl Fn(usize) -> bool) -> usize {
        let limit = self.text.len().min(start + LONGEST_PART);
        let (mut good, mut bad) = (start, limit + 1);
        while good + 1 < bad {
            let doubled = (good + (good - start).max(1024)).min(limit);
            let next = if bad > limit { doubled } else { good.midpoint(bad) };
            if fits_until(self.snap(next)) { good = next } else { bad = next }
        }
        // Even where nothing fits, the split must advance.
        (good..=self.text.len()).map(|end| self.snap(end)).find(|end| *end > start).unwrap_or(limit)
    }

    /// The best place to cut in the second half of `range`, unless it reaches the end.
    fn natural_end(&self, range: Range<usize>) -> Option<usize> {
        if range.end == self.text.len() {
            return None;
        }
        let half = self.text.ceil_char_boundary(range.start.midpoint(range.end));
        ["\n\n", "\n", ". ", "。", " ", "，"]
            .iter()
            .find_map(|gap| Some(half + self.text[half..range.end].rfind(gap)? + gap.len()))
            .map(|end| self.snap(end))
            .filter(|end| *end > range.start)
    }
}

/// The opening, body and closing of the fenced block that has just started.
fn code_pieces(info: &str, events: &mut OffsetIter<'_>) -> Option<[String; 3]> {
    let lines = events.map_while(|(event, _)| match event {
        Event::Text(line) => Some(line.into_string()),
        _ => None,
    });
    let code: String = lines.collect();
    let fence = Some(fence_around(&code)).filter(|fence| fence.len() <= LONGEST_FENCE)?;
    let language = info.split([' ', '`']).next().filter(|word| word.len() <= LONGEST_LANGUAGE);
    Some([format!("{fence}{}\n", language.unwrap_or_default()), code, fence])
}

/// The same for a table, unless it lies within a list or a quotation.
fn table_pieces(markdown: &str, range: &Range<usize>) -> Option<[String; 3]> {
    let table = &markdown[range.clone()];
    let (head, rows) = table.split_at(table.match_indices('\n').nth(1)?.0 + 1);
    let at_top = range.start == 0 || markdown[..range.start].ends_with('\n');
    (at_top && head.len() <= LONGEST_TABLE_HEAD).then(|| [head.into(), rows.into(), String::new()])
}

fn end_line(text: &mut String) {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn within(bytes: usize) -> impl Fn(&str) -> bool {
        move |part| part.len() <= bytes
    }

    #[test]
    fn prose_is_cut_between_paragraphs() {
        let parts = split("First paragraph here.\n\nSecond one.\nMore of it.", within(36));
        assert_eq!(parts, ["First paragraph here.", "Second one.\nMore of it."]);
    }

    #[test]
    fn a_code_block_is_closed_and_reopened() {
        let parts = split(
            "```rust title=\"src/app/some/handlers.rs\"\nlet a = 1;\n  let b = 2;\n```\nDone",
            within(29),
        );
        assert_eq!(parts, ["```rust\nlet a = 1;\n```", "```rust\n  let b = 2;\n```\nDone"]);
    }

    #[test]
    fn a_table_repeats_its_header() {
        let parts = split("|a|b|\n|-|-|\n|1|22222|\n|3|44444|\n\nEnd", within(28));
        assert_eq!(parts, ["|a|b|\n|-|-|\n|1|22222|", "|a|b|\n|-|-|\n|3|44444|\n\nEnd"]);
    }

    #[test]
    fn a_block_inside_a_list_is_lifted_out_of_it() {
        let parts =
            split("10. Run:\n\n    ```sh\n    make all\n    make test\n    ```", within(30));
        assert_eq!(parts, ["10. Run:\n\n```sh\nmake all\n```", "```sh\nmake test\n```"]);
    }

    /// Every character that is not white space or a fence, and whether it is shown as code.
    fn shown(markdown: &str) -> Vec<(char, bool)> {
        let (mut shown, mut in_code) = (Vec::new(), false);
        for event in parse(markdown) {
            match event {
                Event::Start(tag) => in_code = matches!(tag, Tag::CodeBlock(_)),
                Event::Text(text) => {
                    shown.extend(text.chars().filter(|c| !c.is_whitespace()).map(|c| (c, in_code)));
                }
                _ => {}
            }
        }
        shown
    }

    proptest! {
        #[test]
        fn parts_fit_and_show_the_same_text(
            blocks in prop::collection::vec(
                prop_oneof![
                    "([a-z你好🦀]{1,60}[ \n]){1,8}",
                    "```(rust)?\n([a-z你🦀 <&>*]{0,90}\n){0,8}```",
                ],
                1..12,
            ),
            limit in 40usize..400,
        ) {
            let markdown = blocks.join("\n\n");
            let parts = split(&markdown, within(limit));
            prop_assert!(parts.iter().all(|part| part.len() <= limit), "{parts:?}");
            let in_parts: Vec<_> = parts.iter().flat_map(|part| shown(part)).collect();
            prop_assert_eq!(in_parts, shown(&markdown));
        }

        #[test]
        fn any_text_is_split_without_losing_a_letter(
            markdown in "(```\n|~~~\n|-\\||\n|\r\n|> |- |    |\t|x|你|\\|){0,200}",
            limit in 1usize..80,
        ) {
            let parts = split(&markdown, within(limit));
            let letters = |text: &str| text.matches(['x', '你']).count();
            prop_assert!(letters(&parts.concat()) >= letters(&markdown));
        }
    }
}
