use anyhow::{Result, ensure};
use serde::Deserialize;

use super::{Invocation, Manner, Tool};
use crate::{
    level::Level,
    store::{Outcome, Pause},
};

pub const TOOL: Tool = Tool {
    name: "request_user_feedback",
    aliases: &["ask_user", "user_feedback", "ask"],
    description: "Ask the person to choose, with buttons. This ends your turn.",
    parameters: r#"{"type":"object","properties":{
        "question":{"type":"string"},
        "context":{"type":"string"},
        "options":{"type":"array","items":{"type":"string"}}
    },"required":["question"]}"#,
    needs: Level::None,
    manner: Manner::Converses,
    run: |call| Box::pin(async move { ask(call) }),
};

#[derive(Deserialize)]
struct Arguments {
    question: String,
    context: Option<String>,
    options: Option<Vec<String>>,
}

fn ask(call: Invocation<'_>) -> Result<Outcome> {
    let Arguments { question, context, options } = call.arguments()?;
    ensure!(call.caller.is_person, "Nobody is here to answer.");
    ensure!(!question.trim().is_empty(), "The question is empty.");
    let text = context.into_iter().chain([question]).collect::<Vec<_>>().join("\n\n");
    let mut options = options.unwrap_or_default();
    options.retain(|option| !option.trim().is_empty());
    Ok(Outcome {
        output: "Asked. The answer comes as a message.".into(),
        pause: Some(Pause::Question { text, options }),
        ..Outcome::default()
    })
}
