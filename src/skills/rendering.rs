//! A skill's instructions, as the model gets them. Nothing in them is ever run.

use std::path::Path;

use super::Skill;
use crate::disk;

const MAX_FILES_LISTED: usize = 20;

/// It blocks.
pub fn render(skill: &Skill, instructions: &str, arguments: &str, run_id: &str) -> String {
    let folder = skill.place.as_ref().and_then(|(root, file)| Some((root, file.parent()?)));
    let base =
        folder.map(|(root, folder)| root.join(folder).display().to_string()).unwrap_or_default();
    let text = instructions.replace("{baseDir}", &base).replace("${CLAUDE_SESSION_ID}", run_id);
    let mut text = with_arguments(&text, arguments);

    let has_own_folder = skill.place.as_ref().is_some_and(|(_, file)| {
        file.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case("skill"))
    });
    let files = folder
        .filter(|_| has_own_folder)
        .map(|(root, folder)| supporting_files(root, folder))
        .unwrap_or_default();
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
    let mut in_code = filled.matches('`').count() % 2 == 1;
    for piece in pieces {
        let indexed = piece
            .strip_prefix("ARGUMENTS[")
            .and_then(|rest| rest.split_once(']'))
            .and_then(|(index, rest)| Some((index.parse::<usize>().ok()?, rest)));
        // In code, `$1` is the shell's. Before further digits, it is a price.
        let numbered = piece
            .split_at_checked(1)
            .filter(|(_, rest)| !in_code && !rest.starts_with(|c: char| c.is_ascii_digit()));
        let (value, rest) = match (indexed, piece.strip_prefix("ARGUMENTS")) {
            (Some((index, rest)), _) => (words.get(index).copied().unwrap_or_default(), rest),
            (None, Some(rest)) => (arguments, rest),
            (None, None) => numbered
                .and_then(|(digit, rest)| Some((*words.get(digit.parse::<usize>().ok()?)?, rest)))
                .unwrap_or(("$", piece)),
        };
        filled.extend([value, rest]);
        in_code ^= piece.matches('`').count() % 2 == 1;
    }
    filled
}

fn supporting_files(root: &Path, folder: &Path) -> Vec<String> {
    let Ok(dir) = disk::open_dir(root).and_then(|root| root.open_dir(Path::new(".").join(folder)))
    else {
        return Vec::new();
    };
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
