use parlor_channel::markdown;
use pulldown_cmark::{Event, Tag};

use crate::render::disarm_mentions;

/// WeCom truncates longer text without an error.
const MAX_BYTES: usize = 2048;

pub struct Rendered {
    pub msgtype: &'static str,
    pub content: String,
}

impl Rendered {
    pub fn fits(&self) -> bool {
        self.content.len() <= MAX_BYTES
    }
}

/// An app's Markdown has no code blocks and swallows tags, so a part with either goes as text.
pub fn render(source: &str, markdown_wanted: bool) -> Rendered {
    let source = markdown::tables_as_code(source);
    let (mut gains, mut loses) = (false, false);
    for event in markdown::parse(&source) {
        match event {
            Event::Start(Tag::CodeBlock(_)) | Event::Html(_) | Event::InlineHtml(_) => loses = true,
            Event::Start(
                Tag::Heading { .. } | Tag::Strong | Tag::Link { .. } | Tag::BlockQuote(_),
            )
            | Event::Code(_) => gains = true,
            _ => {}
        }
    }
    Rendered {
        msgtype: if markdown_wanted && gains && !loses { "markdown" } else { "text" },
        // Even in text, an anchor would become a link.
        content: disarm_mentions(&source).replace("<a href", "<\u{200b}a href"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markdown_is_used_only_where_it_shows_everything() {
        for (source, msgtype) in [
            ("plain", "text"),
            ("**bold**", "markdown"),
            ("**bold** Vec<T>", "text"),
            ("**bold**\n```\ncode\n```", "text"),
        ] {
            assert_eq!(render(source, true).msgtype, msgtype, "{source}");
            assert_eq!(render(source, false).msgtype, "text");
        }
    }
}
