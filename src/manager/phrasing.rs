//! How messages and their surroundings are put to the model. Every word here is paid for.

use parlor_channel::{Capabilities, ChatKind, Inbound, Sender, text::shorten};

const MAX_NAME_BYTES: usize = 48;
const MAX_QUOTE_BYTES: usize = 2_000;

pub const NO_CHAT: &str = "Nobody reads your reply.";

pub fn setting(capabilities: Capabilities, kind: ChatKind) -> String {
    let kind = if kind == ChatKind::Direct { "private" } else { "group" };
    format!("{} {kind} chat, shows {}.", capabilities.platform, capabilities.shows)
}

/// With the id, since anyone can take any name.
pub fn speaker(Sender { id, name, .. }: &Sender) -> String {
    format!("{} #{id}", label(name.as_deref().unwrap_or_default())).trim_start().to_owned()
}

pub fn webhook_speaker(name: Option<&str>) -> String {
    format!("webhook {}", label(name.unwrap_or("task")))
}

/// The sender's words stay as typed. What comes with them follows, marked.
pub fn message(words: &str, message: &Inbound) -> String {
    let mut lines = Vec::from_iter((!words.is_empty()).then(|| words.to_owned()));
    if let Some(quote) = &message.quote {
        lines.push(match quote.text.as_deref().filter(|text| !text.is_empty()) {
            // With nothing else to go on, the quotation is the message, so none of it is cut.
            Some(text) if words.is_empty() => format!("[Quoting:]\n{}", quoted(text)),
            Some(text) => format!("[Quoting:]\n{}", quoted(&shorten(text, MAX_QUOTE_BYTES))),
            None => "[Quoting a message that you cannot see.]".to_owned(),
        });
    }
    for attachment in &message.attachments {
        let name = label(attachment.name.as_deref().unwrap_or("unnamed"));
        lines.push(format!("[{:?} attached ({name}), which you cannot open.]", attachment.kind));
    }
    if lines.is_empty() {
        "[Called you, and said nothing more.]".to_owned()
    } else {
        lines.join("\n")
    }
}

pub fn post(text: &str) -> String {
    format!("[You posted this here for a webhook task:]\n{}", quoted(text))
}

fn quoted(text: &str) -> String {
    text.lines().map(|line| format!("> {line}")).collect::<Vec<_>>().join("\n")
}

/// A name that cannot break out of the brackets around it, or pass for an id.
fn label(name: &str) -> String {
    let harmless =
        name.replace(|character: char| character.is_control() || "[]#".contains(character), "");
    shorten(harmless.trim(), MAX_NAME_BYTES).into_owned()
}
