//! What the operator's hooks hear of a call, and what they say to it.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Caller, Tool, Toolbox, skill};
use crate::{config::Moment, model::ToolCall, store::Outcome};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Ruling {
    params: Option<Map<String, Value>>,
    #[serde(default)]
    block: bool,
    block_reason: Option<String>,
}

impl Caller {
    /// Adds who is asking, and where, to an event's own fields.
    pub fn event(&self, mut fields: Value) -> Value {
        let context = [
            ("runId", json!(self.task.0.to_string())),
            ("agentId", json!(self.project.name)),
            ("workspaceDir", json!(self.project.workspace.to_string_lossy())),
            ("sessionKey", json!(self.session)),
            ("channelId", json!(self.account.chat)),
            ("senderId", json!(self.account.person)),
            ("level", json!(self.level)),
            ("trigger", json!(if self.is_person { "user" } else { "webhook" })),
        ];
        context.into_iter().for_each(|(name, value)| fields[name] = value);
        fields
    }
}

fn event(caller: &Caller, tool: &Tool, call: &ToolCall, arguments: &str) -> Value {
    let params = serde_json::from_str::<Value>(arguments)
        .map(|given| tool.with_own_names(given))
        .unwrap_or_default();
    caller.event(json!({"toolName": tool.name, "toolCallId": call.id, "params": params}))
}

impl Toolbox {
    /// The arguments to run with. What a person has approved is not rewritten, but can be blocked.
    pub(super) async fn vet(
        &self,
        caller: &Caller,
        tool: &Tool,
        call: &ToolCall,
        approved: bool,
    ) -> Result<String> {
        // A skill's command counts as approved, though nobody has judged its text.
        let is_fixed = approved && tool.name != skill::TOOL.name;
        let mut arguments = call.arguments.clone();
        for hook in self.hooks.at(Moment::BeforeToolCall) {
            let ruling = self
                .hooks
                .ask(Moment::BeforeToolCall, hook, &event(caller, tool, call, &arguments))
                .await;
            match ruling.ok().context("Not run: the operator's check of this call failed.")? {
                Ruling { block: true, block_reason, .. } => bail!(
                    "Not run: the operator's check blocks it. {}",
                    block_reason.unwrap_or_default()
                ),
                Ruling { params: Some(params), .. } if !is_fixed => {
                    arguments = Value::Object(params).to_string()
                }
                _ => {}
            }
        }
        Ok(arguments)
    }

    pub(super) fn report(
        &self,
        caller: &Caller,
        tool: &Tool,
        call: &ToolCall,
        outcome: &Outcome,
        duration: Duration,
    ) {
        self.hooks.notify(Moment::AfterToolCall, || {
            let mut event = event(caller, tool, call, &call.arguments);
            event[if outcome.failed { "error" } else { "result" }] = json!(outcome.output);
            event["durationMs"] = json!(duration.as_millis());
            event
        });
    }
}
