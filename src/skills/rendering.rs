//! A skill's instructions, as the model gets them. Nothing in them is ever run.

use std::path::Path;

use super::Skill;
use crate::disk;

const MEMORY_INDEX: &str = "<%= memories_meta %>";
const MAX_FILES_LISTED: usize = 20;

/// What a skill's placeholders stand for.
pub struct Occasion<'a> {
    pub arguments: &'a str,
    pub run_id: &'a str,
    /// Asked only for a skill that uses it, as it reads every topic.
    pub memory_index: &'a dyn Fn() -> String,
}

/// It blocks.
pub fn render(skill: &Skill, instructions: &str, occasion: &Occasion<'_>) -> String {
    let folder = skill.place.as_ref().and_then(|(root, file)| Some(root.join(file.parent()?)));
    let base = folder.unwrap_or_default().display().to_string();
    let text =
        instructions.replace("{baseDir}", &base).replace("${CLAUDE_SESSION_ID}", occasion.run_id);
    let mut text = with_arguments(&text, occasion.arguments);
    if text.contains(MEMORY_INDEX) {
        text = text.replace(MEMORY_INDEX, &(occasion.memory_index)());
    }

    let files = supporting_files(skill);
    if !files.is_empty() {
        text +=
            &format!("\n\n[This skill's folder is {base}. It also holds: {}]", files.join(", "));
    }
    text
}

/// In one pass, so that what a person typed is not taken for a placeholder.
fn with_arguments(text: &str, arguments: &str) -> String {
    let words: Vec<_> = arguments.split_whitespace().collect();
    let mut pieces = text.split('$');
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    // They count from 0, so a lone `$1` is more likely a price.
    let is_numbered = text.contains("$ARGUMENTS")
        || pieces.clone().any(|piece| matches!(position(piece), Some((0, _))));
    let mut in_code = filled.matches('`').count() % 2 == 1;
    for piece in pieces {
        let indexed = piece
            .strip_prefix("ARGUMENTS[")
            .and_then(|rest| rest.split_once(']'))
            .and_then(|(index, rest)| Some((index.parse::<usize>().ok()?, rest)));
        // In code, `$1` is the shell's.
        let numbered = position(piece).filter(|_| is_numbered && !in_code);
        let (value, rest) = match (indexed, piece.strip_prefix("ARGUMENTS")) {
            (Some((index, rest)), _) => (words.get(index).copied().unwrap_or_default(), rest),
            (None, Some(rest)) => (arguments, rest),
            (None, None) => numbered
                .and_then(|(index, rest)| Some((*words.get(index)?, rest)))
                .unwrap_or(("$", piece)),
        };
        filled.extend([value, rest]);
        in_code ^= piece.matches('`').count() % 2 == 1;
    }
    filled
}

/// The digit at the start, unless it begins a longer number.
fn position(text: &str) -> Option<(usize, &str)> {
    let (digit, rest) = text.split_at_checked(1)?;
    let goes_on = rest.trim_start_matches(['.', ',']).starts_with(|c: char| c.is_ascii_digit());
    digit.parse().ok().filter(|_| !goes_on).map(|index| (index, rest))
}

pub(super) fn supporting_files(skill: &Skill) -> Vec<String> {
    let own_folder = || {
        let (root, file) = skill.place.as_ref()?;
        let folder = file.file_stem()?.eq_ignore_ascii_case("skill").then_some(file.parent()?)?;
        disk::open_dir(root).ok()?.open_dir(Path::new(".").join(folder)).ok()
    };
    let Some(dir) = own_folder() else { return Vec::new() };
    let names =
        disk::entries(&dir, ".").map(|entry| entry.file_name().to_string_lossy().into_owned());
    let wanted = names.filter(|name| {
        !name.starts_with('.') && name != "node_modules" && !name.eq_ignore_ascii_case("SKILL.md")
    });
    let mut files: Vec<_> = wanted
        .flat_map(|name| disk::leaves(&dir, name.as_ref()))
        .map(|(path, _)| path.display().to_string())
        .collect();
    files.sort_unstable();
    files.truncate(MAX_FILES_LISTED);
    files
}
