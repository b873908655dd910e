//! The one filter between the model's words and any chat.

use serde_json::{Value, json};

const NO_REPLY: &str = "NO_REPLY";
/// What prompts written for OpenClaw's heartbeat say instead.
const HEARTBEAT_OK: &str = "HEARTBEAT_OK";
/// Bounds the work on a reply that is mostly tokens.
const MAX_TOKENS_TAKEN_OFF: usize = 16;

/// What is left to show of all that the model said in a turn, if anything.
pub fn filter(said: &[String]) -> Option<String> {
    let mut shown = Vec::new();
    for text in said.iter().map(|text| visible(text)) {
        if !text.is_empty() && !shown.contains(&text) {
            shown.push(text);
        }
    }
    (!shown.is_empty()).then(|| shown.join("\n\n"))
}

fn visible(text: &str) -> &str {
    if is_only_token(text.trim()) || is_silent_json(text.trim()) {
        return "";
    }
    let ever_shorter = std::iter::successors(Some(text.trim()), |text| without_token(text));
    ever_shorter.take(MAX_TOKENS_TAKEN_OFF).last().unwrap_or_default()
}

fn without_token(text: &str) -> Option<&str> {
    without_leading_token(text).or_else(|| without_trailing_token(text)).map(str::trim)
}

/// White space, markup and punctuation, the Chinese kinds too; but not emoji.
fn is_wrapping(character: char) -> bool {
    character.is_whitespace()
        || character.is_ascii_punctuation()
        || (!character.is_alphanumeric()
            && matches!(character, '«' | '»' | '¡' | '¿' | '\u{200b}'..='\u{206f}' | '\u{3000}'..='\u{303f}' | '\u{fe10}'..='\u{ff65}'))
}

/// In any case, and any number of times.
fn is_only_token(text: &str) -> bool {
    let mut rest = unfenced(text).trim_start_matches(is_wrapping);
    while let Some(after) = after_token(rest) {
        rest = after.trim_start_matches(is_wrapping);
        if rest.is_empty() {
            return true;
        }
    }
    false
}

fn after_token(text: &str) -> Option<&str> {
    [NO_REPLY, HEARTBEAT_OK].into_iter().find_map(|token| {
        let (start, rest) = text.split_at_checked(token.len())?;
        start.eq_ignore_ascii_case(token).then_some(rest)
    })
}

fn is_silent_json(text: &str) -> bool {
    let text = unfenced(text);
    text.len() < 100
        && serde_json::from_str::<Value>(&text.to_lowercase())
            .is_ok_and(|value| value == json!({"action": "no_reply"}))
}

/// The inside of a text that is one code block, or else the text.
fn unfenced(text: &str) -> &str {
    let inside =
        text.strip_prefix("```").and_then(|rest| rest.strip_suffix("```")?.split_once('\n'));
    inside.map(|(_language, code)| code).filter(|code| !code.is_empty()).unwrap_or(text)
}

/// "NO_REPLY is how…" is a sentence.
fn without_leading_token(text: &str) -> Option<&str> {
    let on_own_line =
        text.split_once('\n').filter(|(line, _)| is_token_line(line)).map(|(_, rest)| rest);
    let glued = text.strip_prefix(NO_REPLY).filter(|rest| rest.starts_with(char::is_alphanumeric));
    let heartbeat = text.trim_start_matches(['*', '`']).strip_prefix(HEARTBEAT_OK);
    let heartbeat = heartbeat.filter(|rest| !rest.starts_with('_'));
    on_own_line
        .or(glued)
        .or(heartbeat.map(|rest| rest.trim_start_matches(['*', '`', '.', '!', ':', ','])))
}

/// After a finished sentence any form counts. Within one, as in "Reply with `NO_REPLY`", only the bare token.
fn without_trailing_token(text: &str) -> Option<&str> {
    let (before, last_line) = text.rsplit_once('\n').unwrap_or(("", text));
    if is_token_line(last_line) {
        return Some(before);
    }
    if let Some(sentences) = before_closing_token(text) {
        return Some(sentences);
    }
    let heartbeat = text.trim_end_matches(is_wrapping).strip_suffix(HEARTBEAT_OK);
    let before = text.trim_end_matches('*').strip_suffix(NO_REPLY).or(heartbeat)?;
    // Markup after a space opens the token. Markup after a word closes that word.
    match before.trim_end_matches(['*', '`']) {
        bare if bare.ends_with(char::is_whitespace) => Some(bare),
        _ => before.ends_with(['*', '。', '！', '？']).then_some(before),
    }
}

fn before_closing_token(text: &str) -> Option<&str> {
    let bare = text.trim_end_matches(is_wrapping);
    let (before, token) = bare.split_at_checked(bare.len().checked_sub(NO_REPLY.len())?)?;
    let opening = |character: char| character.is_whitespace() || "*`\"「".contains(character);
    let sentences = before.trim_end_matches(opening);
    let closes_bold = before[sentences.len()..].starts_with('*');
    let finished = sentences.ends_with(['.', '!', '?', '。', '！', '？']) && !closes_bold;
    // In "config.no_reply" the dot ends no sentence.
    (finished && token.eq_ignore_ascii_case(NO_REPLY) && !before.ends_with('.'))
        .then_some(sentences)
}

/// A line of a list or a quotation is part of an answer.
fn is_token_line(line: &str) -> bool {
    let line = line.trim();
    (line.contains(NO_REPLY) || line.contains(HEARTBEAT_OK))
        && !["- ", "* ", ">", "|"].iter().any(|mark| line.starts_with(mark))
        && is_only_token(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str) -> Option<String> {
        filter(&[text.to_owned()])
    }

    #[test]
    fn every_form_of_the_token_alone_is_silent() {
        for text in [
            "NO_REPLY",
            " \n no_reply\n",
            "NO_REPLY NO_REPLY",
            "NO_REPLYNO_REPLY",
            "**NO_REPLY**",
            "no_reply。",
            "「NO_REPLY」",
            "`NO_REPLY`",
            "```\nNO_REPLY\n```",
            "```text\nNO_REPLY\n```",
            "```NO_REPLY\n```",
            "\"NO_REPLY\"",
            "{ \"action\": \"NO_REPLY\" }",
            "```json\n{\"action\":\"NO_REPLY\"}\n```",
            "HEARTBEAT_OK",
            "**HEARTBEAT_OK**!",
        ] {
            assert_eq!(shown(text), None, "{text}");
        }
    }

    #[test]
    fn the_token_is_taken_off_real_text() {
        for (text, expected) in [
            ("Done.\nNO_REPLY", "Done."),
            ("Done.\n\n`NO_REPLY`\nNO_REPLY.", "Done."),
            ("Done. NO_REPLY", "Done."),
            ("Done. **NO_REPLY**", "Done."),
            ("Done. **NO_REPLY", "Done."),
            ("**Done.**NO_REPLY", "**Done.**"),
            ("好的。NO_REPLY", "好的。"),
            ("NO_REPLYThe build passed", "The build passed"),
            ("NO_REPLY\n\nThe build passed", "The build passed"),
            ("Done. `NO_REPLY`", "Done."),
            ("Done! no_reply.", "Done!"),
            ("Done.\n```\nNO_REPLY\n```", "Done."),
            ("HEARTBEAT_OK. The disk is full", "The disk is full"),
            ("The disk is full `HEARTBEAT_OK`!!", "The disk is full"),
        ] {
            assert_eq!(shown(text).as_deref(), Some(expected), "{text}");
        }
    }

    #[test]
    fn ordinary_text_is_left_alone() {
        for text in [
            "Set the flag to NO_REPLY to mute it.",
            "NO_REPLY is the token.",
            "NO_REPLY_TIMEOUT is 5",
            "To stay silent, say `NO_REPLY`",
            "Mail comes from no_reply",
            "Use MAIL_NO_REPLY",
            "Tokens:\n- STOP\n- NO_REPLY.",
            "{\"action\":\"NO_REPLY\",\"why\":\"idle\"}",
            "NOTE: done",
            "No",
            "👍",
            "...",
            "HEARTBEAT_OK_TIMEOUT is 5",
            "Set config.no_reply",
            "Say this:\n```\nNO_REPLY\n```",
        ] {
            assert_eq!(shown(text).as_deref(), Some(text));
        }
    }
}
