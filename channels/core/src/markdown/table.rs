use std::borrow::Cow;

use pulldown_cmark::{Event, OffsetIter, Tag, TagEnd};
use unicode_width::UnicodeWidthStr;

use super::{before_block, code_block, parse};

/// Cells wider than this overflow their column instead of widening every row.
const WIDEST_COLUMN: usize = 40;

/// Rewrites each table as aligned text in a code block, for platforms that show no tables.
pub fn tables_as_code(markdown: &str) -> Cow<'_, str> {
    if !markdown.contains('|') {
        return markdown.into();
    }
    let mut rewritten = String::new();
    let mut position = 0;
    let mut events = parse(markdown).into_offset_iter();
    while let Some((event, range)) = events.next() {
        if let Event::Start(Tag::Table(_)) = event {
            let text = read_rows(markdown, &mut events).map(|rows| align(&rows));
            rewritten += before_block(markdown, position, &range);
            if !rewritten.is_empty() && !rewritten.ends_with('\n') {
                rewritten.push('\n');
            }
            rewritten += &code_block("", text.as_deref().unwrap_or(&markdown[range.clone()]));
            rewritten.push('\n');
            position = range.end;
        }
    }
    (rewritten + &markdown[position..]).into()
}

/// `None` if a row has more cells than the header, as a pipe within code gives it: Markdown would
/// drop them.
fn read_rows(markdown: &str, events: &mut OffsetIter<'_>) -> Option<Vec<Vec<String>>> {
    let (mut rows, mut row, mut cell) = (Vec::new(), Vec::new(), String::new());
    let (mut link, mut cell_end, mut is_whole) = (None, 0, true);
    for (event, range) in events {
        match event {
            Event::Text(text) | Event::Code(text) | Event::InlineHtml(text) => cell += &text,
            Event::Start(Tag::Link { dest_url, .. }) => link = Some(dest_url),
            Event::End(TagEnd::Link) => {
                if let Some(url) = link.take().filter(|url| !cell.ends_with(&**url)) {
                    cell += &format!(" ({url})");
                }
            }
            Event::End(TagEnd::TableCell) => {
                row.push(std::mem::take(&mut cell));
                cell_end = range.end;
            }
            Event::End(TagEnd::TableHead | TagEnd::TableRow) => {
                let beyond_cells = markdown.get(cell_end..range.end).unwrap_or_default();
                is_whole &= beyond_cells.chars().all(|c| c == '|' || c.is_whitespace());
                rows.push(std::mem::take(&mut row));
            }
            Event::End(TagEnd::Table) => break,
            _ => {}
        }
    }
    is_whole.then_some(rows)
}

fn align(rows: &[Vec<String>]) -> String {
    let Some((head, body)) = rows.split_first() else { return String::new() };
    let widths: Vec<usize> = (0..head.len())
        .map(|column| rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.width()).max())
        .map(|widest| widest.unwrap_or(0).min(WIDEST_COLUMN))
        .collect();
    let rule = widths.iter().map(|width| "-".repeat(*width)).collect();

    let mut text = String::new();
    for row in [head, &rule].into_iter().chain(body) {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(&widths) {
            line += cell;
            line += &" ".repeat(width.saturating_sub(cell.width()) + 2);
        }
        text += line.trim_end();
        text.push('\n');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_by_display_width_and_links_keep_their_address() {
        let table = "Sizes:\n\n|name|size|\n|-|-|\n|**你好你**|1|\n|a|[x](http://e.com)|\n\nEnd";
        let expected = "Sizes:\n\n```\nname    size\n------  ----------------\n你好你  1\n\
                        a       x (http://e.com)\n```\n\nEnd";
        assert_eq!(tables_as_code(table), expected);
    }

    #[test]
    fn a_row_with_too_many_cells_keeps_the_table_as_written() {
        let table = "|op|meaning|\n|-|-|\n|`a || b`|logical or|";
        assert_eq!(tables_as_code(table), format!("```\n{table}\n```\n"));
    }

    #[test]
    fn pipes_outside_tables_are_left() {
        let text = "run `a | b`\n\n```\n|a|b|\n|-|-|\n```";
        assert_eq!(tables_as_code(text), text);
    }
}
