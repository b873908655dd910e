//! Links that mean something to Parlor: `user:` mentions a person, and `file://` sends a file.

use pulldown_cmark::{Event, Tag, TagEnd};

use super::parse;

/// Replaces each link with this scheme by what `replace` makes of its label and the rest of its
/// address. What only looks like a link, as in code, stays.
pub fn replace_links(
    markdown: &str,
    scheme: &str,
    mut replace: impl FnMut(&str, &str) -> String,
) -> String {
    if !markdown.contains(scheme) {
        return markdown.to_owned();
    }
    let (mut replaced, mut position) = (String::new(), 0);
    let mut events = parse(markdown).into_offset_iter();
    while let Some((event, range)) = events.next() {
        if let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event
            && let Some(target) = dest_url.strip_prefix(scheme)
        {
            let inner = events.by_ref().map(|(event, _)| event);
            let label: String = inner
                .take_while(|event| !matches!(event, Event::End(TagEnd::Link | TagEnd::Image)))
                .filter_map(|event| match event {
                    Event::Text(text) | Event::Code(text) => Some(text.into_string()),
                    _ => None,
                })
                .collect();
            replaced += &markdown[position.min(range.start)..range.start];
            replaced += &replace(&label, target);
            position = range.end;
        }
    }
    replaced + &markdown[position..]
}

/// `mention` gives the platform's form for an id, if that is one person's. Others become `@label`, and
/// so do any past the tenth, since a list of everyone would notify everyone.
pub fn replace_mentions(markdown: &str, mut mention: impl FnMut(&str) -> Option<String>) -> String {
    let mut room = 0..10;
    replace_links(markdown, "user:", |label, id| {
        let plain = || format!("@{}", label.replace(['@', '<', '>'], ""));
        room.next().and_then(|_| mention(id.trim_start_matches('#'))).unwrap_or_else(plain)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_real_links_with_the_scheme_are_replaced() {
        let source = "[**A** b](user:1), `[c](user:2)`, [d](https://user:3) and [@e](user:all)";
        let replaced = replace_mentions(source, |id| (id != "all").then(|| format!("<{id}>")));
        assert_eq!(replaced, "<1>, `[c](user:2)`, [d](https://user:3) and @e");
    }
}
