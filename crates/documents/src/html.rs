//! Web pages, as Markdown.

use std::fmt;

use anyhow::{Result, ensure};
use dom_query::Document;
use dom_smoothie::Readability;
use encoding_rs::{Encoding, UTF_8};
use serde::{Deserialize, Serialize};
use url::Url;

const NEVER_READ: &str = "script, style, noscript, template, svg, iframe, img[src^='data:']";

/// One result of a search. The aliases are other engines' names for the same.
#[derive(Serialize, Deserialize)]
pub struct Hit {
    title: String,
    #[serde(alias = "link")]
    url: String,
    #[serde(alias = "description")]
    content: Option<String>,
}

impl fmt::Display for Hit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words: Vec<_> = self.content.iter().flat_map(|text| text.split_whitespace()).collect();
        write!(formatter, "{:.200}\n{}\n{:.300}", self.title.trim(), self.url, words.join(" "))
    }
}

/// The article, where the page has one, and else all of it. Other text passes as it is.
pub fn page(bytes: &[u8], url: &str, content_type: &str) -> Result<String> {
    let content_type = content_type.to_lowercase();
    let decode = |encoding: Option<&'static Encoding>| encoding.unwrap_or(UTF_8).decode(bytes).0;
    let text = decode(charset(&content_type));
    if !content_type.contains("html") && !content_type.is_empty() {
        ensure!(!text.contains('\0'), "it is {content_type}, and no text");
        return Ok(text.into_owned());
    }
    let mut document = Document::from(&*text);
    let declared = charset(
        &document.select("meta[charset], meta[http-equiv][content*=charset]").html().to_lowercase(),
    );
    if charset(&content_type).is_none()
        && declared.is_some_and(|encoding| encoding.output_encoding() != UTF_8)
    {
        document = Document::from(&*decode(declared));
    }
    simplify(&document, Url::parse(url)?);
    let (title, body) = (document.select("head title").text(), unescaped(&main_text(document)?));
    Ok(if body.is_empty() || title.trim().is_empty() {
        body
    } else {
        format!("# {}\n\n{body}", title.trim())
    })
}

fn simplify(document: &Document, url: Url) {
    let base =
        document.select("base").attr("href").and_then(|base| url.join(&base).ok()).unwrap_or(url);
    document.select(NEVER_READ).remove();
    document.select("a[href^='#']").remove_attr("href");
    document.select("[title]").remove_attr("title");
    for (selector, name) in [("a[href]", "href"), ("img[src]", "src")] {
        for element in document.select(selector).iter() {
            if let Some(absolute) = element.attr(name).and_then(|written| base.join(&written).ok())
            {
                element.set_attr(name, absolute.as_str());
            }
        }
    }
    // Markdown has none of these, and their bare text would run together: 10⁶ is not 106.
    document.select("dt, dd, summary").rename("p");
    for (selector, before, after) in [("sup", "^", ""), ("s, del, strike", "~~", "~~")] {
        document.select(selector).prepend_html(before);
        document.select(selector).append_html(after);
    }
}

/// A page that marks its main part is believed. Guessing at it drops too much of a reference page.
fn main_text(document: Document) -> Result<String> {
    let main = document.select("main, [role=main]");
    if main.length() == 1 && main.text().trim().len() > 200 {
        main.select("nav").remove();
        main.select("button").rename("span");
        return Ok(Document::from(main.html()).md(None).into());
    }
    let whole = document.md(None);
    let mut reader = Readability::with_document(document, None, None)?;
    let article = reader.is_probably_readable().then(|| reader.parse().ok()).flatten();
    Ok(article.map_or(whole, |article| Document::from(article.content).md(None)).into())
}

/// The model would copy `my\_name` into its code. What stands in backticks was never escaped.
fn unescaped(markdown: &str) -> String {
    let pieces = markdown.trim().split('`').zip([false, true].into_iter().cycle());
    let plain = pieces.map(|(piece, is_code)| {
        if is_code { piece.to_owned() } else { piece.replace("\\_", "_").replace("\\~", "~") }
    });
    plain.collect::<Vec<_>>().join("`")
}

fn charset(declaration: &str) -> Option<&'static Encoding> {
    let value = declaration.split_once("charset=")?.1.trim_start_matches(['"', '\'']);
    Encoding::for_label(value.split(['"', '\'', ';', ' ', '>']).next()?.as_bytes())
}

pub fn duckduckgo(bytes: &[u8]) -> Result<Vec<Hit>> {
    let document = Document::from(&*String::from_utf8_lossy(bytes));
    ensure!(document.select(".result, .no-results").exists(), "it asks for proof of a human");
    let base = Url::parse("https://duckduckgo.com")?;
    let hit = |result: dom_query::Selection<'_>| {
        let link = result.select("a.result__a");
        let target = base.join(&link.attr("href")?).ok()?;
        // Its links lead through a redirect of its own.
        let direct =
            target.query_pairs().find(|(name, _)| name == "uddg").map(|(_, url)| url.into_owned());
        let content = Some(result.select(".result__snippet").text().into());
        Some(Hit { title: link.text().into(), url: direct.unwrap_or(target.into()), content })
    };
    Ok(document.select(".result:not(.result--ad)").iter().filter_map(hit).collect())
}
