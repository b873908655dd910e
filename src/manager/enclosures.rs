//! Files that an answer names: by a `file://` link, or on a line that starts with `MEDIA:`.

use std::{path::Path, sync::Arc};

use anyhow::Result;
use parlor_channel::{
    File, MAX_FILE_BYTES,
    markdown::{code, replace_links},
};
use percent_encoding::percent_decode_str;

use super::{job::Turn, outbox::Reply};
use crate::language::{Language, say};

const MAX_FILES: usize = 10;

/// The reply with its files, and a notice for each that cannot go.
pub async fn enclose(turn: &Arc<Turn>, text: &str) -> Result<(Reply, Vec<String>)> {
    let (text, paths) = take_paths(text);
    let (mut reply, mut failures) = (Reply::from(text), Vec::new());
    for (position, path) in paths.into_iter().enumerate() {
        let (language, name, turn) = (turn.assignment.language, name_of(&path), turn.clone());
        let copy = move || {
            anyhow::ensure!(position < MAX_FILES, "over {MAX_FILES} files");
            let folder = format!("{}-{position}", turn.assignment.caller.task.0);
            turn.assignment.caller.copy_for_sending(&folder, &path)
        };
        match tokio::task::spawn_blocking(copy).await? {
            Ok(copy) => reply.files.push(copy),
            Err(error) => failures.push(not_sent(language, &name, &error.to_string())),
        }
    }
    Ok((reply, failures))
}

pub fn not_sent(language: Language, name: &str, cause: &str) -> String {
    say!(
        language,
        "I could not send {}: {}.",
        "无法发送 {}：{}。",
        code(name),
        reason(language, cause)
    )
}

/// Our own limit is explained, and the words of a platform or the system are quoted.
pub fn reason(language: Language, cause: &str) -> String {
    match cause == File::too_large().to_string() {
        true => say!(language, "it is over {} MB", "文件超过 {} MB", MAX_FILE_BYTES >> 20),
        false => code(cause),
    }
}

pub fn name_of(path: impl AsRef<Path>) -> String {
    path.as_ref().file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn take_paths(text: &str) -> (String, Vec<String>) {
    let as_link = |line: &str| match line.strip_prefix("MEDIA:").map(str::trim) {
        Some(path) if !path.is_empty() && !path.contains("://") => format!("[](<file://{path}>)\n"),
        _ => line.to_owned(),
    };
    let mut in_code = false;
    let lines = text.split_inclusive('\n').map(|line| {
        in_code ^= line.trim_start().starts_with("```");
        if in_code { line.to_owned() } else { as_link(line) }
    });
    let mut paths = Vec::new();
    let text = replace_links(&lines.collect::<String>(), "file://", |_, path| {
        let path = percent_decode_str(path).decode_utf8_lossy().into_owned();
        let name = code(&name_of(&path));
        paths.extend((!paths.contains(&path)).then_some(path));
        name
    });
    (text, paths)
}
