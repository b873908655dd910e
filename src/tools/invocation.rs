//! What a tool is given, and what it gives back.

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{Caller, Deadline, Tool, Toolbox, output::Output};
use crate::{
    changes::Recording,
    model::Image,
    store::{Outcome, Todo},
};

/// Each tool keeps to less, in its own way. This is for what they miss.
const MAX_RESULT_BYTES: usize = 48_000;
const MAY_BE_BLANK: [&str; 4] = ["content", "old_string", "new_string", "text"];
/// Less than `file_reader` shows of a line.
const LONGEST_SAVED_LINE: usize = 3800;

#[derive(Clone, Copy)]
pub struct Invocation<'a> {
    pub tool: &'static Tool,
    pub caller: &'a Caller,
    pub arguments: &'a str,
    pub todos: &'a [Todo],
    /// A person has ordered this very call: an owner by approving it, or anyone by a skill's command.
    pub approved: bool,
    pub toolbox: &'a Toolbox,
}

impl Invocation<'_> {
    pub fn arguments<A: DeserializeOwned>(self) -> Result<A> {
        // By way of a value, so that the error names the parameter and not a column.
        let mut given: Map<String, Value> = serde_json::from_str(self.arguments)?;
        // Some models fill in every parameter, with blanks for those that they do not mean.
        given.retain(|name, value| {
            name != "description"
                && !value.is_null()
                && (value != "" || MAY_BE_BLANK.contains(&name.as_str()))
        });
        serde_path_to_error::deserialize(self.tool.with_own_names(Value::Object(given))).map_err(
            |error| {
                anyhow!("Wrong arguments: {error}. {} takes {}", self.tool.name, self.tool.schema())
            },
        )
    }

    pub fn recording(self) -> Recording {
        Recording::new(self.caller.tasks(), self.caller.heading(), self.toolbox.claims.clone())
    }

    /// Runs a whole file tool off the async threads.
    pub async fn blocking<A, C>(
        self,
        work: impl FnOnce(&Caller, A, &Deadline) -> Result<C> + Send + 'static,
    ) -> Result<Outcome>
    where
        A: DeserializeOwned + Send + 'static,
        C: Into<Content>,
    {
        let arguments = self.arguments()?;
        self.toolbox
            .off_thread(self.caller, |caller, deadline| {
                Ok(work(caller, arguments, deadline)?.into().present(caller))
            })
            .await
    }
}

impl Toolbox {
    pub(super) async fn off_thread<T: Send + 'static>(
        &self,
        caller: &Caller,
        work: impl FnOnce(&Caller, &Deadline) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (caller, slot) = (caller.clone(), self.file_slots.clone().acquire_owned().await?);
        let (deadline, _until_dropped) = Deadline::start();
        let work = move || {
            let _slot = slot;
            work(&caller, &deadline)
        };
        tokio::task::spawn_blocking(work).await?
    }
}

pub enum Content {
    Text(String),
    /// A text of which the model is shown this many characters, and told where the rest is.
    Opening(String, usize),
    Image {
        path: String,
        image: Image,
    },
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl Content {
    pub fn present(self, caller: &Caller) -> Outcome {
        let keep = |text: &str| {
            let mut output = Output::new(caller.clone(), MAX_RESULT_BYTES);
            output.push(text.as_bytes());
            output.finish()
        };
        match self {
            Self::Text(text) => keep(&text),
            Self::Opening(text, characters) => {
                let (mut outcome, length) = (keep(&wrapped(&text)), text.chars().count());
                let end = outcome
                    .output
                    .char_indices()
                    .nth(characters)
                    .map_or(usize::MAX, |(end, _)| end)
                    .min(MAX_RESULT_BYTES / 2);
                if let Some(path) = outcome.saved_as.as_ref().filter(|_| end < outcome.output.len())
                {
                    outcome.output.truncate(outcome.output.floor_char_boundary(end));
                    outcome.output += &format!("\n[… All {length} characters are in {path}]");
                }
                outcome
            }
            Self::Image { path, image } => Outcome {
                output: format!("The image {path}"),
                saved_as: Some(path),
                image: Some(image),
                ..Outcome::default()
            },
        }
    }
}

/// So that all of a JSON document on one line can be read.
fn wrapped(text: &str) -> String {
    let mut pieces = Vec::new();
    for mut line in text.split('\n') {
        while line.len() > LONGEST_SAVED_LINE {
            // At a break between words, since half a secret would not be masked.
            let limit = line.floor_char_boundary(LONGEST_SAVED_LINE);
            let (piece, rest) =
                line.split_at(line[..limit].rfind([' ', ',']).map_or(limit, |gap| gap + 1));
            pieces.push(piece);
            line = rest;
        }
        pieces.push(line);
    }
    pieces.join("\n")
}
