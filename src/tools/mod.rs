//! The tools, and the one path that every call takes: look-up, rights, running, and output.

mod approval;
mod deadline;
mod edit;
mod excerpt;
mod exchange;
mod feedback;
mod file_reader;
mod glob;
mod grep;
mod output;
mod picture;
mod scope;
mod terminal;
mod walk;
mod write;

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result, bail};
use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::sync::Semaphore;

use self::{deadline::Deadline, output::Output};
pub use self::{picture::picture_in, scope::open_regular};
use crate::{
    config::Project,
    ids,
    level::Level,
    model::{Flaw, Image, ToolCall, ToolSpec},
    sandbox::Sandbox,
    store::Outcome,
};

/// The model is offered all of them, whoever asks, so that everyone shares one cached prompt.
const TOOLS: [Tool; 7] = [
    terminal::TOOL,
    file_reader::TOOL,
    write::TOOL,
    edit::TOOL,
    glob::TOOL,
    grep::TOOL,
    feedback::TOOL,
];
/// Each tool keeps to less, in its own way. This is for what they miss.
const MAX_RESULT_BYTES: usize = 48_000;
/// Half of the blocking threads, which transcripts and DNS need too.
const FILE_TOOLS_AT_ONCE: usize = 8;

/// On whose behalf a tool runs.
#[derive(Clone)]
pub struct Caller {
    pub level: Level,
    /// So that a question can be answered.
    pub is_person: bool,
    pub project: Arc<Project>,
    /// Holds the audience's own `files`, `home` and `tmp`.
    pub audience_dir: PathBuf,
}

struct Tool {
    name: &'static str,
    description: &'static str,
    /// A JSON schema.
    parameters: &'static str,
    /// The file tools also work in the audience's own folders, so they judge each path.
    needs: Level,
    has_effects: bool,
    run: fn(Invocation<'_>) -> BoxFuture<'_, Result<Outcome>>,
}

#[derive(Clone, Copy)]
struct Invocation<'a> {
    caller: &'a Caller,
    arguments: &'a str,
    /// By an owner.
    approved: bool,
    toolbox: &'a Toolbox,
}

impl Invocation<'_> {
    fn arguments<A: DeserializeOwned>(self) -> Result<A> {
        serde_json::from_str(self.arguments).context("Wrong arguments")
    }

    /// Runs file work off the async threads.
    async fn blocking<A, C>(self, work: fn(&Caller, A, &Deadline) -> Result<C>) -> Result<Outcome>
    where
        A: DeserializeOwned + Send + 'static,
        C: Into<Content> + 'static,
    {
        let (caller, arguments) = (self.caller.clone(), self.arguments()?);
        let slot = self.toolbox.file_slots.clone().acquire_owned().await?;
        let (deadline, _until_dropped) = Deadline::start();
        let work = move || {
            let _slot = slot;
            Ok(work(&caller, arguments, &deadline)?.into().present(&caller))
        };
        tokio::task::spawn_blocking(work).await?
    }
}

/// What a file tool found.
enum Content {
    Text(String),
    Image { path: String, image: Image },
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl Content {
    fn present(self, caller: &Caller) -> Outcome {
        match self {
            Self::Text(text) => {
                let mut output = Output::new(caller, MAX_RESULT_BYTES);
                output.push(text.as_bytes());
                output.finish()
            }
            Self::Image { path, image } => Outcome {
                output: "An image.".into(),
                saved_as: Some(path),
                image: Some(image),
                ..Outcome::default()
            },
        }
    }
}

pub struct Toolbox {
    sandbox: Sandbox,
    file_slots: Arc<Semaphore>,
    specs: Vec<ToolSpec>,
    fingerprint: String,
}

impl Toolbox {
    pub fn new(sandbox: Sandbox) -> Result<Self> {
        let spec = |&Tool { name, description, parameters, .. }: &Tool| {
            let compact: String = parameters.lines().map(str::trim).collect();
            Ok(ToolSpec { name, description, parameters: RawValue::from_string(compact)? })
        };
        let specs = TOOLS.iter().map(spec).collect::<Result<_>>()?;
        let fingerprint = ids::digest(
            TOOLS.map(|tool| [tool.name, tool.description, tool.parameters]).as_flattened(),
        );
        Ok(Self {
            sandbox,
            file_slots: Arc::new(Semaphore::new(FILE_TOOLS_AT_ONCE)),
            specs,
            fingerprint,
        })
    }

    pub fn specs(&self) -> &[ToolSpec] {
        &self.specs
    }

    /// Changes when [`Self::specs`] does.
    pub fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    pub fn has_effects(&self, call: &ToolCall) -> bool {
        find(call).is_ok_and(|tool| tool.has_effects)
    }

    pub async fn call(&self, caller: &Caller, call: &ToolCall, approved: bool) -> Outcome {
        let result = self.run(caller, call, approved).await;
        tracing::debug!(tool = call.name, ok = result.is_ok(), "called a tool");
        result.unwrap_or_else(|error| Outcome {
            failed: true,
            ..Content::Text(format!("{error:#}")).present(caller)
        })
    }

    async fn run(&self, caller: &Caller, call: &ToolCall, approved: bool) -> Result<Outcome> {
        let tool = find(call)?;
        if caller.level < tool.needs {
            bail!(
                "Not allowed: {} needs tool level `{}`, and this sender has `{}`.",
                tool.name,
                tool.needs,
                caller.level
            );
        }
        (tool.run)(Invocation { caller, arguments: &call.arguments, approved, toolbox: self }).await
    }
}

fn find(call: &ToolCall) -> Result<&'static Tool> {
    match call.flaw {
        Some(Flaw::CutOff) => {
            bail!("Not run: the call was truncated by the output limit. Do it in smaller pieces.")
        }
        Some(Flaw::Malformed) => {
            bail!("Not run: the arguments were truncated, or not a JSON object.")
        }
        None => {}
    }
    let unknown =
        || format!("No such tool. There are: {}.", TOOLS.map(|tool| tool.name).join(", "));
    TOOLS.iter().find(|tool| tool.name == call.name).with_context(unknown)
}
