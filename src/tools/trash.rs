use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, tz::TimeZone};
use serde::Deserialize;

use super::{Caller, Manner, Tool, undo::names};
use crate::{
    changes::{Discarded, Recording},
    disk,
    level::Level,
};

const MAX_LINES: usize = 50;

pub const TOOL: Tool = Tool {
    name: "trash_manager",
    aliases: &["trash", "delete", "rm", "remove"],
    description: "Workspace files that rm took.",
    parameters: r#"{"type":"object","properties":{
        "action":{"type":"string","enum":["list","restore","status","empty"]},
        "file_path":{"type":"string"}
    },"required":["action"]}"#,
    needs: Level::All,
    manner: Manner::Acts,
    run: |call| {
        let recording = call.recording();
        Box::pin(call.blocking(|caller, arguments, _| manage(caller, arguments, recording)))
    },
};

#[derive(Deserialize)]
struct Arguments {
    action: Action,
    file_path: Option<PathBuf>,
    days_old: Option<u16>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    List,
    Restore,
    Status,
    Empty,
    Help,
}

fn manage(caller: &Caller, arguments: Arguments, recording: Recording) -> Result<String> {
    let (trash, workspace) = (caller.trash(), &caller.project.workspace);
    let path = arguments.file_path.map(|path| {
        let components = path.strip_prefix(workspace).unwrap_or(&path).components();
        PathBuf::from_iter(components.filter(|component| *component != Component::CurDir))
    });
    Ok(match arguments.action {
        Action::List => list(trash.contents(), &path.unwrap_or_default()),
        Action::Restore => restore(caller, &path.context("Give the file_path of a file or folder.")?, recording)?,
        Action::Status => {
            let contents = trash.contents();
            format!("{} files, {} bytes.", contents.len(), contents.iter().map(|file| file.bytes).sum::<u64>())
        }
        Action::Empty => {
            ensure!(path.is_none(), "`empty` takes no file_path: it deletes everything, or with days_old what is that old.");
            let age = SignedDuration::from_hours(24 * i64::from(arguments.days_old.unwrap_or(0)));
            format!("Deleted {} files for good.", trash.empty(age)?)
        }
        Action::Help => "To delete, run rm. Its files stay here for 30 days, and `restore` takes a file or a folder.".to_owned(),
    })
}

/// Many files that went together are shown as their folder.
fn list(mut contents: Vec<Discarded>, under: &Path) -> String {
    contents.retain(|file| file.path.starts_with(under));
    let depth = if contents.len() > MAX_LINES { under.iter().count() + 1 } else { usize::MAX };
    let shown = |file: &Discarded| PathBuf::from_iter(file.path.iter().take(depth));
    let line = |files: &[Discarded]| {
        let (at, bytes) = (
            files[0].at.to_zoned_datetime(TimeZone::system()),
            files.iter().map(|file| file.bytes).sum::<u64>(),
        );
        let count =
            if files.len() > 1 { format!("{} files, ", files.len()) } else { String::new() };
        format!(
            "{} ({count}{bytes} bytes, {})",
            shown(&files[0]).display(),
            at.strftime("%m-%d %H:%M")
        )
    };
    let mut groups = contents.chunk_by(|a, b| a.at == b.at && shown(a) == shown(b));
    let mut lines: Vec<_> = groups.by_ref().take(MAX_LINES).map(line).collect();
    lines.extend(groups.next().map(|_| "[There are more. Narrow it with file_path.]".to_owned()));
    if lines.is_empty() { "Nothing is in the trash.".to_owned() } else { lines.join("\n") }
}

fn restore(caller: &Caller, path: &Path, recording: Recording) -> Result<String> {
    let (trash, workspace) = (caller.trash(), &caller.project.workspace);
    let files = trash.latest(path);
    ensure!(!files.is_empty(), "{} is not in the trash.", path.display());
    let targets: Vec<_> = files.iter().map(|file| workspace.join(&file.path)).collect();
    let blocked: Vec<_> = recording.around(&targets, || {
        let dir = disk::open_dir(workspace)?;
        Ok(files
            .iter()
            .filter(|file| trash.restore(file, &dir).is_err())
            .map(|file| file.path.clone())
            .collect())
    })?;
    let note = match blocked.is_empty() {
        true => String::new(),
        false => format!(
            " Something is in the way of {}, or the disk is full.",
            names(&blocked, MAX_LINES)
        ),
    };
    let older = if blocked.is_empty() && !trash.latest(path).is_empty() {
        " Earlier removals there are still in the trash."
    } else {
        ""
    };
    Ok(format!("Restored {}.{note}{older}", files.len() - blocked.len()))
}
