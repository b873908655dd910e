//! Which tools there are, and how a call finds its own.

use anyhow::{Context, Result, bail};
use futures_util::future::BoxFuture;
use serde_json::{Value, value::RawValue};

use super::{
    Invocation, browser, edit, feedback, file_reader, glob, grep, mcp, skill, terminal, todo,
    trash, undo, web, write,
};
use crate::{
    ids,
    level::Level,
    model::{Flaw, ToolCall, ToolSpec},
    store::Outcome,
};

/// The model is offered the same ones whoever asks, so that everyone shares one cached prompt.
/// The last is only for a project with MCP servers.
static TOOLS: [Tool; 17] = [
    terminal::TOOL,
    file_reader::TOOL,
    write::TOOL,
    edit::TOOL,
    glob::TOOL,
    grep::TOOL,
    web::SEARCH,
    web::FETCH,
    browser::TOOL,
    feedback::TOOL,
    todo::TOOL,
    skill::TOOL,
    undo::UNDO,
    undo::REDO,
    undo::LIST,
    trash::TOOL,
    mcp::CALL,
];

/// What other agents call a parameter. Each counts for a tool that has only the second name.
const OTHER_NAMES: [(&str, &str); 18] = [
    ("file_path", "path"),
    ("path", "file_path"),
    ("path", "base_path"),
    ("offset", "start_line"),
    ("cmd", "command"),
    ("workdir", "cwd"),
    ("working_dir", "cwd"),
    ("run_in_background", "background"),
    ("glob", "file_pattern"),
    ("include", "file_pattern"),
    ("-i", "case_insensitive"),
    ("ignore_case", "case_insensitive"),
    ("-C", "context_lines"),
    ("context", "context_lines"),
    ("count", "max_results"),
    ("name", "skill_name"),
    ("skill", "skill_name"),
    ("args", "task"),
];

pub(super) struct Tool {
    pub name: &'static str,
    /// What other agents call it, and so what models and skills may.
    pub aliases: &'static [&'static str],
    pub description: &'static str,
    /// A JSON schema.
    pub parameters: &'static str,
    /// The file tools also work in the audience's own folders, so they judge each path.
    pub needs: Level,
    pub manner: Manner,
    pub run: fn(Invocation<'_>) -> BoxFuture<'_, Result<Outcome>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    /// It can run beside others that only read.
    Reads,
    /// It changes the conversation, and nothing outside it.
    Converses,
    Acts,
}

impl Manner {
    pub fn of(call: &ToolCall) -> Self {
        Tool::for_call(call).map_or(Self::Converses, |tool| tool.manner)
    }
}

impl Tool {
    pub fn for_call(call: &ToolCall) -> Result<&'static Self> {
        match call.flaw {
            Some(Flaw::CutOff) => bail!(
                "Not run: the call was truncated by the output limit. Do it in smaller pieces."
            ),
            Some(Flaw::Malformed) => {
                bail!("Not run: the arguments were truncated, or not a JSON object.")
            }
            None => Self::named(&call.name).with_context(|| {
                let names: Vec<_> = TOOLS[..TOOLS.len() - 1].iter().map(|tool| tool.name).collect();
                format!("No such tool. There are: {}.", names.join(", "))
            }),
        }
    }

    /// No two names or aliases share their letters, so case and punctuation need not count.
    pub fn named(name: &str) -> Option<&'static Self> {
        let name = name.strip_prefix("functions.").unwrap_or(name);
        TOOLS.iter().find(|tool| tool.names().any(|known| letters(known).eq(letters(name))))
    }

    fn names(&self) -> impl Iterator<Item = &'static str> {
        self.aliases.iter().copied().chain([self.name])
    }

    /// The arguments under the names of the schema, which are all that tools and hooks need know.
    pub fn with_own_names(&self, mut given: Value) -> Value {
        for (other, own) in OTHER_NAMES {
            if self.parameters.contains(&format!("\"{own}\":"))
                && !self.parameters.contains(&format!("\"{other}\":"))
                && let Some(fields) = given.as_object_mut()
                && !fields.contains_key(own)
                && let Some(value) = fields.remove(other)
            {
                fields.insert(own.to_owned(), value);
            }
        }
        given
    }

    pub fn schema(&self) -> String {
        self.parameters.lines().map(str::trim).collect()
    }
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars()
        .filter(|character| character.is_alphanumeric())
        .map(|letter| letter.to_ascii_lowercase())
}

/// The tools, as the model is told of them.
pub struct Catalogue {
    specs: Vec<ToolSpec>,
    /// Changes when they do.
    pub fingerprint: String,
}

impl Catalogue {
    pub(super) fn new() -> Result<Self> {
        let spec = |tool: &Tool| {
            Ok(ToolSpec {
                name: tool.name,
                description: tool.description,
                parameters: RawValue::from_string(tool.schema())?,
            })
        };
        let texts = TOOLS.each_ref().map(|tool| [tool.name, tool.description, tool.parameters]);
        Ok(Self {
            specs: TOOLS.iter().map(spec).collect::<Result<_>>()?,
            fingerprint: ids::digest(texts.as_flattened()),
        })
    }

    pub fn specs(&self, with_mcp: bool) -> &[ToolSpec] {
        &self.specs[..self.specs.len() - usize::from(!with_mcp)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_and_alias_finds_its_own_tool_however_it_is_spelt() {
        for tool in &TOOLS {
            for name in tool.names() {
                for spelling in [
                    name.to_owned(),
                    name.to_uppercase(),
                    name.replace('_', "-"),
                    format!("functions.{name}"),
                ] {
                    assert_eq!(Tool::named(&spelling).unwrap().name, tool.name);
                }
            }
        }
        assert!(Tool::named("terminals").is_none());
    }
}
