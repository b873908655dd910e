//! What the operator's hooks hear of a turn, and what they say to it.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Assignment, Engine, Utterance, session::Session, view};
use crate::{config::Moment, model::Message};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ModelChoice {
    model_override: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Additions {
    /// To the request.
    pub prepend_context: Option<String>,
    /// In place of the role.
    pub system_prompt: Option<String>,
    prepend_system_context: Option<String>,
    append_system_context: Option<String>,
}

impl Additions {
    /// These follow the project's prompt, which all its sessions share.
    pub fn system_context(&self) -> impl Iterator<Item = String> {
        [&self.prepend_system_context, &self.append_system_context].into_iter().flatten().cloned()
    }

    fn and(self, later: Self) -> Self {
        let join = |first: Option<String>, second| {
            first
                .into_iter()
                .chain(second)
                .filter(|text| !text.is_empty())
                .reduce(|first, second| format!("{first}\n\n{second}"))
        };
        Self {
            prepend_context: join(self.prepend_context, later.prepend_context),
            system_prompt: later.system_prompt.or(self.system_prompt),
            prepend_system_context: join(self.prepend_system_context, later.prepend_system_context),
            append_system_context: join(self.append_system_context, later.append_system_context),
        }
    }
}

impl Engine {
    /// The name of a table of `[models]`. The last hook to name one that exists decides.
    pub(super) async fn choose_model(
        &self,
        assignment: &Assignment,
        utterance: &Utterance,
    ) -> Option<String> {
        let event = || assignment.caller.event(json!({"prompt": utterance.text}));
        let choices: Vec<ModelChoice> =
            self.tools.hooks.consult(Moment::BeforeModelResolve, event).await;
        let known = |name: String| {
            self.gate
                .endpoints()
                .find(|endpoint| endpoint.name == name || endpoint.model.config.name == name)
        };
        let chosen = choices.into_iter().rev().find_map(|choice| known(choice.model_override?));
        chosen.map(|endpoint| endpoint.name.clone()).or_else(|| assignment.model.clone())
    }
}

impl Session<'_> {
    pub fn routing(&self) -> Option<String> {
        self.is_routed().then(|| self.endpoint.name.clone())
    }

    /// For a call between turns, which must not take the conversation to another provider.
    pub fn with_last_routing(mut self) -> Self {
        let last = self.history.turns.last().and_then(|turn| turn.request.routed_to.as_deref());
        let routed = last
            .filter(|_| self.is_routed())
            .and_then(|name| self.engine.gate.endpoint(Some(name)));
        self.endpoint = routed.unwrap_or(self.endpoint);
        self
    }

    fn is_routed(&self) -> bool {
        !self.engine.tools.hooks.at(Moment::BeforeModelResolve).is_empty()
    }

    pub async fn ask_for_additions(&self, utterance: &Utterance) -> Additions {
        let event = || {
            self.assignment
                .caller
                .event(json!({"prompt": utterance.text, "messages": self.transcript()}))
        };
        self.engine
            .tools
            .hooks
            .consult(Moment::BeforePromptBuild, event)
            .await
            .into_iter()
            .fold(Additions::default(), Additions::and)
    }

    pub fn report_end(&self, duration: Duration) {
        self.engine.tools.hooks.notify(Moment::AgentEnd, || {
            let failure = self.turn().ok().and_then(|turn| turn.failure.as_ref());
            let error = failure.map(|failure| match failure.overrun {
                Some(_) => "A budget ran out.",
                None => &failure.notice,
            });
            self.assignment.caller.event(json!({
                "messages": self.transcript(),
                "success": failure.is_none(),
                "error": error,
                "durationMs": duration.as_millis(),
            }))
        });
    }

    fn transcript(&self) -> Value {
        let entry = |message| match message {
            Message::User(text) => Some(json!({"role": "user", "content": text})),
            Message::Assistant(reply) => Some(
                json!({"role": "assistant", "content": reply.speech(), "toolCalls": reply.calls}),
            ),
            Message::ToolResult { call_id, output, failed } => Some(
                json!({"role": "toolResult", "toolCallId": call_id, "content": output, "isError": failed}),
            ),
            Message::Image(_) => None,
        };
        view::messages(&self.history.without_sealed_text()).into_iter().filter_map(entry).collect()
    }
}
