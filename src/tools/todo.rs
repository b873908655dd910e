//! The list is part of the conversation, so it outlasts restarts and compactions, and ends with `/new`.

use anyhow::{Context, Result, ensure};
use parlor_channel::{redact, text::shorten};
use serde::Deserialize;

use super::{Invocation, Manner, Tool};
use crate::{
    level::Level,
    store::{Outcome, Todo},
};

const MAX_TODOS: usize = 30;
const MAX_TEXT_BYTES: usize = 200;

pub const TOOL: Tool = Tool {
    name: "todo_manager",
    aliases: &["todo", "task_manager"],
    description: "A checklist for long work, which people see live.",
    parameters: r#"{"type":"object","properties":{
        "action":{"type":"string","enum":["add","list","complete","remove","clear"]},
        "tasks":{"type":"array","items":{"type":"string"}},
        "ids":{"type":"array","items":{"type":"integer"}}
    },"required":["action"]}"#,
    needs: Level::None,
    manner: Manner::Converses,
    run: |call| Box::pin(async move { manage(call) }),
};

#[derive(Deserialize)]
struct Arguments {
    action: Action,
    task: Option<String>,
    tasks: Option<Vec<String>>,
    id: Option<usize>,
    ids: Option<Vec<usize>>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Add,
    List,
    Complete,
    Remove,
    Clear,
}

fn manage(call: Invocation<'_>) -> Result<Outcome> {
    let Arguments { action, task, tasks, id, ids } = call.arguments()?;
    let (mut todos, ids) =
        (call.todos.to_vec(), Vec::from_iter(id.into_iter().chain(ids.into_iter().flatten())));
    match action {
        Action::Add => {
            ensure!(task.is_some() || tasks.is_some(), "Give the tasks to add.");
            // A finished list makes way for the next piece of work.
            if todos.iter().all(|todo| todo.is_done) {
                todos.clear();
            }
            for text in task.into_iter().chain(tasks.into_iter().flatten()) {
                let id = todos.last().map_or(1, |last| last.id + 1);
                todos.push(Todo {
                    id,
                    text: shorten(&redact(text), MAX_TEXT_BYTES).into_owned(),
                    is_done: false,
                });
            }
            ensure!(todos.len() <= MAX_TODOS, "The list holds at most {MAX_TODOS}.");
        }
        Action::Complete | Action::Remove => {
            ensure!(!ids.is_empty(), "Give the ids.");
            for id in &ids {
                let unknown =
                    || format!("There is no item {id}.\n{}", checklist(call.todos, str::to_owned));
                todos.iter_mut().find(|todo| todo.id == *id).with_context(unknown)?.is_done = true;
            }
            todos.retain(|todo| action == Action::Complete || !ids.contains(&todo.id));
        }
        Action::Clear => todos.clear(),
        Action::List => {}
    }
    let output = if todos.is_empty() {
        "The list is empty.".to_owned()
    } else {
        checklist(&todos, str::to_owned)
    };
    Ok(Outcome { output, todos: Some(todos), ..Outcome::default() })
}

pub fn checklist(todos: &[Todo], render: impl Fn(&str) -> String) -> String {
    let line = |Todo { id, text, is_done }: &Todo| {
        format!("{id}. {} {}", if *is_done { '☑' } else { '☐' }, render(text))
    };
    todos.iter().map(line).collect::<Vec<_>>().join("\n")
}
