//! How messages and their surroundings are put to the model. Every word here is paid for.

use std::path::Path;

use parlor_channel::{Capabilities, ChatKind, Inbound, Page, Quote, UserId, text::shorten};

const MAX_NAME_BYTES: usize = 48;
const MAX_QUOTE_BYTES: usize = 2_000;
const MAX_PAGE_BYTES: usize = 40_000;

pub const NO_CHAT: &str = "Nobody reads your reply.";
pub const OVERHEARD: &str =
    "[This was not addressed to you. Stay silent unless you can clearly help.]";

pub fn setting(capabilities: Capabilities, kind: ChatKind) -> String {
    let Capabilities { platform, shows, .. } = capabilities;
    match kind {
        ChatKind::Direct => format!("{platform} private chat, shows {shows}."),
        ChatKind::Group => {
            format!("{platform} group chat, shows {shows}. To notify someone: [name](user:id).")
        }
    }
}

/// With the id, since anyone can take any name.
pub fn speaker(id: &UserId, name: Option<&str>) -> String {
    format!("{} #{id}", label(name.unwrap_or_default())).trim_start().to_owned()
}

pub fn webhook_speaker(name: Option<&str>) -> String {
    format!("webhook {}", label(name.unwrap_or("task")))
}

/// The sender's words stay as typed. What comes with them follows, marked.
pub fn message(Inbound { text: words, quote, .. }: &Inbound, notes: Vec<String>) -> String {
    let mut lines = Vec::from_iter((!words.is_empty()).then(|| words.clone()));
    if let Some(Quote { author, text, id }) = quote {
        let author =
            author.as_deref().map(|author| format!(" {}", label(author))).unwrap_or_default();
        // With nothing else to go on, the quotation is the message, so none of it is cut.
        let room = if words.is_empty() || id.is_none() { usize::MAX } else { MAX_QUOTE_BYTES };
        lines.push(match text.as_deref().filter(|text| !text.is_empty()) {
            Some(text) => format!("[Quoting{author}:]\n{}", quoted(&shorten(text, room))),
            None if notes.is_empty() => "[Quoting a message that you cannot see.]".to_owned(),
            None => format!("[Quoting{author}, with no text that you can see.]"),
        });
    }
    lines.extend(notes);
    if lines.is_empty() {
        "[Called you, and said nothing more.]".to_owned()
    } else {
        lines.join("\n")
    }
}

pub fn page(Page { name, text }: &Page) -> String {
    match text {
        Some(text) => format!("[The page {name}:]\n{}", quoted(&shorten(text, MAX_PAGE_BYTES))),
        None => format!(
            "[The page {name} cannot be read. It must be shared with both the sender and you.]"
        ),
    }
}

pub fn voice(path: &Path, transcript: &str) -> String {
    format!("[Audio in {}, transcribed:]\n{}", path.display(), quoted(transcript))
}

/// One line, so that nobody can pass for another speaker.
pub fn chatter(speaker: &str, text: &str) -> String {
    format!("> {speaker}: {}", text.split_whitespace().collect::<Vec<_>>().join(" "))
}

pub fn post(text: &str) -> String {
    format!("[You posted this here:]\n{}", quoted(text))
}

fn quoted(text: &str) -> String {
    text.lines().map(|line| format!("> {line}")).collect::<Vec<_>>().join("\n")
}

/// A name that cannot break out of the brackets around it, or pass for an id.
pub fn label(name: &str) -> String {
    let harmless =
        name.replace(|character: char| character.is_control() || "[]#".contains(character), "");
    shorten(harmless.trim(), MAX_NAME_BYTES).into_owned()
}
