//! Measuring and cutting text without breaking a character.

use std::{borrow::Cow, ops::Range};

pub fn utf16_len(text: &str) -> usize {
    text.encode_utf16().count()
}

/// At most `max_bytes` of the text, and an ellipsis if there was more.
pub fn shorten(text: &str, max_bytes: usize) -> Cow<'_, str> {
    if text.len() <= max_bytes {
        return text.into();
    }
    format!("{}…", &text[..text.floor_char_boundary(max_bytes)]).into()
}

/// Removes the mentions at these ascending byte ranges. One that starts the text or follows white
/// space takes the space after it along, so that no gap is left.
pub fn cut_mentions(text: &str, mentions: impl IntoIterator<Item = Range<usize>>) -> String {
    let mut kept = String::new();
    let mut position = 0;
    for mention in mentions {
        let Some(before) = text.get(position..mention.start) else { continue };
        kept.push_str(before);
        let after_space = kept.chars().next_back().is_none_or(char::is_whitespace);
        position = mention.end + usize::from(after_space && text[mention.end..].starts_with(' '));
    }
    kept.push_str(&text[position..]);
    kept.trim().to_owned()
}

/// The byte ranges at which `needle` occurs.
pub fn occurrences(text: &str, needle: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices(needle).map(|(start, found)| start..start + found.len())
}
