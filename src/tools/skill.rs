use anyhow::{Result, bail, ensure};
use parlor_channel::redact;
use serde::{Deserialize, de::IgnoredAny};

use super::{Invocation, Manner, Tool, mcp, remembering};
use crate::{
    level::Level,
    skills::{self, Origin},
    store::{Fork, Outcome},
};

pub const TOOL: Tool = Tool {
    name: "invoke_skill",
    aliases: &["skill", "run_skill"],
    description: "Use a listed skill, when one fits the request.",
    parameters: r#"{"type":"object","properties":{
        "skill_name":{"type":"string"},
        "task":{"type":"string"}
    },"required":["skill_name"]}"#,
    needs: Level::None,
    manner: Manner::Converses,
    run: |call| Box::pin(invoke(call)),
};

#[derive(Deserialize)]
struct Arguments {
    skill_name: String,
    #[serde(default)]
    task: String,
}

async fn invoke(call: Invocation<'_>) -> Result<Outcome> {
    let (Invocation { caller, toolbox, .. }, Arguments { skill_name, task }) =
        (call, call.arguments()?);
    let name = skill_name.trim_start_matches('/');
    if let Some(server) = name.strip_prefix("mcp:") {
        return mcp::manual(call, server).await;
    }
    let (_, shelf) = toolbox.rules.with_skills(&caller.project).await?;
    let Some(skill) = shelf.find(name).cloned() else {
        match (shelf.why_not(name), shelf.search(name).join("\n")) {
            (Some(lack), _) => bail!("That skill is off here: {lack}."),
            (None, similar) if similar.is_empty() => bail!("No such skill."),
            (None, similar) => bail!("No skill has that name. These mention it:\n{similar}"),
        }
    };
    ensure!(
        skill.front.is_for_the_model || call.approved,
        "Only a person can start this skill, with /{name}."
    );
    ensure!(
        skill.origin != Origin::Project || caller.level >= Level::Read,
        "Not allowed: the workspace's skills need tool level `read`."
    );

    match (skill.origin, skill.front.name.as_str()) {
        _ if task.trim().is_empty() => {}
        (Origin::Bundled, "remember") => {
            return call
                .blocking(move |caller, _: IgnoredAny, _| {
                    remembering::remember(caller, task.trim())
                })
                .await;
        }
        (Origin::Bundled, "recall") => {
            return call
                .blocking(move |caller, _: IgnoredAny, _| {
                    Ok(remembering::recall(caller, task.trim()))
                })
                .await;
        }
        _ => {}
    }
    let (library, front) = (toolbox.rules.library.clone(), skill.front.clone());
    let load = move |caller: &super::Caller, _: &_| {
        Ok(skills::render(
            &skill,
            &library.instructions(&skill)?,
            &task,
            &caller.task.0.to_string(),
        ))
    };
    // They are not saved to a file, since what has one is pruned, and these hold for the conversation.
    let output = redact(toolbox.off_thread(caller, load).await?);
    let fork =
        front.forks.then_some(Fork { model: front.model, forbidden_tools: front.forbidden_tools });
    Ok(Outcome { output, fork, ..Outcome::default() })
}
