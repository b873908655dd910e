//! Markdown to the small subset of HTML that Telegram accepts. Any other tag, or one nested
//! wrongly, makes it refuse the whole message.

use parlor_channel::{markdown, text::utf16_len};
use pulldown_cmark::{CodeBlockKind, Event, Tag};

const MAX_UTF16_UNITS: usize = 4096;
const MAX_MARKUP_BYTES: usize = 32_768;
const MAX_NESTING: usize = 32;
/// Markdown hides a line such as `[ERROR]: timeout` as a link's definition. This character, which
/// no text holds, keeps it from reading as one.
const NO_DEFINITION: char = '\u{fdd0}';

#[derive(Default)]
pub struct Rendered {
    pub html: String,
    /// The same without markup, and with the address after each link.
    pub plain: String,
}

impl Rendered {
    pub fn fits(&self) -> bool {
        utf16_len(&self.plain) <= MAX_UTF16_UNITS && self.html.len() <= MAX_MARKUP_BYTES
    }
}

pub fn render(source: &str) -> Rendered {
    let verbatim = || Rendered { html: escape(source), plain: source.to_owned() };
    let prepared = markdown::tables_as_code(source).replace("]:", &format!("]{NO_DEFINITION}:"));
    let mut writer = Writer::default();
    for event in markdown::parse(&prepared) {
        writer.write(event);
        if writer.open.len() > MAX_NESTING {
            return verbatim();
        }
    }
    let [html, plain] =
        [writer.out.html, writer.out.plain].map(|text| text.replace(NO_DEFINITION, ""));
    // Markup that shows nothing, such as an empty code block, would be refused as empty.
    if plain.trim().is_empty() { verbatim() } else { Rendered { html, plain } }
}

#[derive(Default)]
struct Writer {
    out: Rendered,
    open: Vec<Open>,
    /// Line ends owed before the next text. Held back so that none ends up inside a closing tag.
    gap: usize,
    /// A bullet has just been written, and its text belongs on the same line.
    after_bullet: bool,
}

enum Open {
    Block { close: &'static str },
    Inline { close: &'static str },
    Link { url: String, tagged: bool },
    List { next_number: Option<u64> },
    Item,
}

impl Writer {
    fn write(&mut self, event: Event<'_>) {
        match event {
            Event::Start(tag) => {
                let open = self.start(tag);
                self.open.push(open);
            }
            Event::End(_) => self.end(),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => self.text(&text),
            Event::Code(code) => {
                self.tag("<code>");
                self.text(&code);
                self.out.html += "</code>";
            }
            Event::SoftBreak | Event::HardBreak => self.gap += 1,
            Event::Rule => {
                self.text("———");
                self.gap = 2;
            }
            _ => {}
        }
    }

    fn start(&mut self, tag: Tag<'_>) -> Open {
        let quoted =
            || self.open.iter().any(|open| matches!(open, Open::Block { close: "</blockquote>" }));
        match tag {
            Tag::Strong => self.inline("<b>", "</b>"),
            Tag::Emphasis => self.inline("<i>", "</i>"),
            Tag::Strikethrough => self.inline("<s>", "</s>"),
            Tag::Heading { .. } => self.block("<b>", "</b>"),
            Tag::BlockQuote(_) if !quoted() => self.block("<blockquote>", "</blockquote>"),
            Tag::CodeBlock(CodeBlockKind::Fenced(info)) if !info.is_empty() => {
                let language = escape(info.split([' ', ',']).next().unwrap_or_default());
                self.block(&format!("<pre><code class=\"language-{language}\">"), "</code></pre>")
            }
            Tag::CodeBlock(_) => self.block("<pre>", "</pre>"),
            Tag::Link { dest_url, .. } if dest_url.starts_with("user:") => {
                match dest_url["user:".len()..].trim_start_matches('#').parse::<u64>() {
                    Ok(id) => self.inline(&format!("<a href=\"tg://user?id={id}\">"), "</a>"),
                    Err(_) => self.inline("", ""),
                }
            }
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                // `tg://` links mention people, and Telegram drops those with no scheme.
                let web = dest_url.starts_with("https://") || dest_url.starts_with("http://");
                let tagged = web && !self.open.iter().any(|open| matches!(open, Open::Link { .. }));
                if tagged {
                    self.tag(&format!("<a href=\"{}\">", escape(&dest_url)));
                }
                Open::Link { url: dest_url.into_string(), tagged }
            }
            Tag::List(next_number) => Open::List { next_number },
            Tag::Item => self.item(),
            _ => self.block("", ""),
        }
    }

    fn end(&mut self) {
        match self.open.pop() {
            Some(Open::Inline { close }) => self.out.html += close,
            Some(Open::Block { close }) => {
                self.out.html += close;
                self.gap = if self.list_depth() > 0 { 1 } else { 2 };
            }
            Some(Open::Link { url, tagged }) => {
                let address =
                    if self.out.plain.ends_with(&url) { "" } else { &format!(" ({url})") };
                if tagged {
                    self.out.html += "</a>";
                    self.out.plain += address;
                } else {
                    self.text(address);
                }
            }
            Some(Open::List { .. }) if self.list_depth() == 0 => self.gap = 2,
            Some(Open::List { .. } | Open::Item) | None => self.after_bullet = false,
        }
    }

    fn inline(&mut self, open: &str, close: &'static str) -> Open {
        self.tag(open);
        Open::Inline { close }
    }

    fn block(&mut self, open: &str, close: &'static str) -> Open {
        self.start_line();
        self.tag(open);
        Open::Block { close }
    }

    fn item(&mut self) -> Open {
        let indent = "  ".repeat(self.list_depth().saturating_sub(1));
        let bullet = match self.open.last_mut() {
            Some(Open::List { next_number: Some(number) }) => {
                *number += 1;
                format!("{indent}{}. ", *number - 1)
            }
            _ => format!("{indent}• "),
        };
        self.start_line();
        self.text(&bullet);
        self.after_bullet = true;
        Open::Item
    }

    fn list_depth(&self) -> usize {
        self.open.iter().filter(|open| matches!(open, Open::List { .. })).count()
    }

    fn start_line(&mut self) {
        if !self.after_bullet && !self.out.plain.is_empty() && !self.out.plain.ends_with('\n') {
            self.gap = self.gap.max(1);
        }
    }

    fn tag(&mut self, tag: &str) {
        let gap = "\n".repeat(std::mem::take(&mut self.gap));
        self.out.plain += &gap;
        self.out.html += &gap;
        self.out.html += tag;
    }

    fn text(&mut self, text: &str) {
        let (line, ended) = text.strip_suffix('\n').map_or((text, false), |line| (line, true));
        self.tag(&escape(line));
        self.out.plain += line;
        self.gap = usize::from(ended);
        self.after_bullet = false;
    }
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markdown_becomes_telegram_html() {
        for (markdown, html) in [
            ("**b** *i* ~~s~~ `a<b`", "<b>b</b> <i>i</i> <s>s</s> <code>a&lt;b</code>"),
            (
                "# Title\nVec<T> & <b>co</b>",
                "<b>Title</b>\n\nVec&lt;T&gt; &amp; &lt;b&gt;co&lt;/b&gt;",
            ),
            (
                "```rust\na\n\n<b>\n```\nz",
                "<pre><code class=\"language-rust\">a\n\n&lt;b&gt;</code></pre>\n\nz",
            ),
            ("> one\n>> two", "<blockquote>one\n\ntwo</blockquote>"),
            ("3. a\n   - b\n4. c\n\nd", "3. a\n  • b\n4. c\n\nd"),
            ("- a\n\n- b\n  ```\n  c\n  ```", "• a\n• b\n<pre>c</pre>"),
            ("[x](https://e.com/?a=\"&b)", "<a href=\"https://e.com/?a=&quot;&amp;b\">x</a>"),
            ("[boss](tg://user?id=1)", "boss (tg://user?id=1)"),
            ("|a|b|\n|-|-|\n|1|2|", "<pre>a  b\n-  -\n1  2</pre>"),
            ("Log:\n\n[ERROR]: timeout `a[0]:`", "Log:\n\n[ERROR]: timeout <code>a[0]:</code>"),
            ("Log:\n\n[1]: https://e.com", "Log:\n\n[1]: https://e.com"),
            ("```\n```", "```\n```"),
        ] {
            assert_eq!(render(markdown).html, html, "{markdown}");
        }
    }

    #[test]
    fn the_limit_counts_utf16_units_after_markup() {
        assert!(render(&format!("**{}**", "😀".repeat(2048))).fits());
        assert!(!render(&"😀".repeat(2049)).fits());
    }
}
