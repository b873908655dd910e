//! Taking a task's changes back, for the model's tools and for people's commands alike.

use std::path::PathBuf;

use anyhow::{Result, bail};
use jiff::tz::TimeZone;
use parlor_channel::markdown::code;
use serde::Deserialize;

use super::{Caller, Content, Deadline, Invocation, Manner, Tool, Toolbox};
use crate::{
    changes::{Claims, Direction, Fate, Task},
    language::{Language, say},
    level::Level,
    store::Outcome,
};

const FILES_NAMED: usize = 20;

pub const UNDO: Tool = Tool {
    name: "undo_task",
    aliases: &["undo"],
    description: "Revert the workspace changes of this person's last task, commands' too.",
    parameters: r#"{"type":"object","properties":{}}"#,
    needs: Level::All,
    manner: Manner::Acts,
    run: |call| Box::pin(run(call, Direction::Undo)),
};

pub const REDO: Tool = Tool {
    name: "redo_task",
    aliases: &["redo"],
    description: "Reapply an undone task.",
    parameters: r#"{"type":"object","properties":{"task_id":{"type":"integer"}}}"#,
    needs: Level::All,
    manner: Manner::Acts,
    run: |call| Box::pin(run(call, Direction::Redo)),
};

pub const LIST: Tool = Tool {
    name: "list_tasks",
    aliases: &["tasks", "task_history"],
    description: "List tasks that changed files.",
    parameters: r#"{"type":"object","properties":{"limit":{"type":"integer"}}}"#,
    needs: Level::Read,
    manner: Manner::Reads,
    run: |call| Box::pin(call.blocking(list)),
};

#[derive(Deserialize)]
struct Arguments {
    task_id: Option<u64>,
    limit: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Revision {
    Reverse(Direction),
    Diff,
}

pub enum Revised {
    Refused(String),
    Reversed(String),
    /// A heading, and the diff.
    Diff(String, String),
}

impl Toolbox {
    /// With no number, it takes the caller's own task that is next in line.
    pub async fn revise(
        &self,
        caller: &Caller,
        revision: Revision,
        number: Option<u64>,
        language: Language,
    ) -> Result<Revised> {
        self.jobs.await_stopped().await;
        let claims = self.claims.clone();
        self.off_thread(caller, move |caller, _| {
            revise(caller, revision, number, language, &claims)
        })
        .await
    }
}

async fn run(call: Invocation<'_>, direction: Direction) -> Result<Outcome> {
    let Arguments { task_id, .. } = call.arguments()?;
    match call
        .toolbox
        .revise(call.caller, Revision::Reverse(direction), task_id, Language::English)
        .await?
    {
        Revised::Refused(why) => bail!(why),
        Revised::Reversed(report) | Revised::Diff(report, _) => {
            Ok(Content::Text(report).present(call.caller))
        }
    }
}

fn revise(
    caller: &Caller,
    revision: Revision,
    number: Option<u64>,
    language: Language,
    claims: &Claims,
) -> Result<Revised> {
    let needed = if revision == Revision::Diff { Level::Read } else { Level::All };
    if caller.level < needed {
        return Ok(Revised::Refused(say!(
            language,
            "That takes tool level `{needed}`.",
            "这需要工具级别 `{needed}`。"
        )));
    }
    let (tasks, is_redo) = (caller.tasks(), revision == Revision::Reverse(Direction::Redo));
    let is_own = |task: &Task| task.heading.person == caller.account.person;
    let is_eligible = |task: &Task| is_own(task) && task.undone_at.is_some() == is_redo;
    let task = match number {
        Some(number) => {
            tasks.numbered(number).filter(|task| revision == Revision::Diff || is_own(task))
        }
        None if is_redo => {
            tasks.newest_first().filter(is_eligible).max_by_key(|task| task.undone_at)
        }
        None => tasks.newest_first().find(is_eligible),
    };
    let Some(task) = task else {
        return Ok(Revised::Refused(match is_redo {
            true => {
                say!(language, "You have no such undone task here.", "你在这里没有可重做的任务。")
            }
            false => say!(
                language,
                "You have no such task here with changes to the workspace.",
                "你在这里没有改动过工作区的任务。"
            ),
        }));
    };
    let (id, title) = (task.heading.id, code(&task.heading.title));
    let name = say!(language, "task {id} ({title})", "任务 {id}（{title}）");
    let Revision::Reverse(direction) = revision else {
        return Ok(Revised::Diff(
            say!(language, "The changes of {name}:", "{name}的改动："),
            task.diff(),
        ));
    };

    if tasks.is_running(&task, claims) {
        return Ok(Revised::Refused(say!(
            language,
            "A command of {name} is still running. End it first, as with /stop.",
            "{name}还有命令在运行，请先结束它（例如用 /stop）。"
        )));
    }
    let fates = tasks.reverse(&task, direction, claims, &caller.trash())?;
    let mut lines = vec![match direction {
        _ if !fates.iter().any(|(_, fate)| matches!(fate, Fate::Restored | Fate::Removed)) => {
            say!(language, "No file of {name} was changed.", "没有改动{name}的任何文件。")
        }
        Direction::Undo => say!(language, "Undid {name}.", "已撤销{name}。"),
        Direction::Redo => say!(language, "Redid {name}.", "已重做{name}。"),
    }];
    for (fate, heading) in [
        (Fate::Restored, say!(language, "Put back: ", "已恢复：")),
        (Fate::Removed, say!(language, "Moved to the trash: ", "已移入回收站：")),
        (
            Fate::ChangedByOthers,
            say!(
                language,
                "Left alone, as other work may have changed them too: ",
                "可能还有其他改动，未处理："
            ),
        ),
        (
            Fate::NoCopy,
            say!(
                language,
                "Left alone, as they were too large to copy (what rm took may be in the trash): ",
                "因过大而没有副本，未处理（rm 删除的可能还在回收站）："
            ),
        ),
        (
            Fate::MayBeOnlyCopy,
            say!(
                language,
                "Left alone, as they may hold what could not be put back: ",
                "可能含有无法恢复的内容，未处理："
            ),
        ),
        (
            Fate::Stuck,
            say!(
                language,
                "Left alone, as they hold other files, do not fit in the trash or cannot be changed: ",
                "含有其他文件、回收站放不下或无法修改，未处理："
            ),
        ),
    ] {
        let paths: Vec<_> =
            fates.iter().filter(|(_, own)| *own == fate).map(|(path, _)| path.clone()).collect();
        lines.extend((!paths.is_empty()).then(|| heading + &names(&paths, FILES_NAMED)));
    }
    lines.extend(task.is_incomplete.then(|| {
        say!(
            language,
            "It changed more files than are kept, so some are not covered.",
            "它改动的文件过多，部分未能记录。"
        )
    }));
    Ok(Revised::Reversed(lines.join("\n\n")))
}

fn list(caller: &Caller, Arguments { limit, .. }: Arguments, _: &Deadline) -> Result<String> {
    let line = |task: Task| {
        let files: Vec<_> = task.files().map(|(path, _)| path.to_owned()).collect();
        let (heading, state) =
            (&task.heading, if task.undone_at.is_some() { ", undone" } else { "" });
        let at =
            heading.at.to_zoned_datetime(TimeZone::system()).strftime("%m-%d %H:%M").to_string();
        format!(
            "{} ({at}, {}{state}) {}: {}",
            heading.id,
            heading.person,
            code(&heading.title),
            names(&files, 5)
        )
    };
    let lines: Vec<_> = caller.tasks().newest_first().take(limit.unwrap_or(10)).map(line).collect();
    Ok(if lines.is_empty() {
        "No task here has changed a file.".to_owned()
    } else {
        lines.join("\n")
    })
}

pub(super) fn names(paths: &[PathBuf], at_most: usize) -> String {
    let named = paths.iter().take(at_most).map(|path| code(&path.to_string_lossy()));
    let rest = (paths.len() > at_most).then(|| format!("+{}", paths.len() - at_most));
    named.chain(rest).collect::<Vec<_>>().join(", ")
}
