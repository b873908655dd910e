//! A sub-agent. Its conversation is its parent's so far, which the provider has cached, and then its
//! instructions. Only its last words are kept; after a crash, the call counts as interrupted.

use anyhow::Result;
use async_trait::async_trait;
use parlor_channel::text::shorten;

use super::{Assignment, Onlooker, session::Session};
use crate::{
    model::ToolCall,
    store::{Claim, Entry, Fork, Outcome, Turn},
    tools::Caller,
};

const BRIEF: &str = "[You now work as a sub-agent, on this call's task alone. Your last message is its result, and goes to the main agent, which sees nothing else of your work.]";
const PAUSED: &str = "The skill stopped, to wait for a person's decision. To go on after that, invoke it again, with the decision and what is done. Its last calls:";
const CALLS_RECALLED: usize = 10;
const NOT_YOURS: &str = "Left to the main agent.";

impl Session<'_> {
    /// `loaded` holds the instructions.
    pub async fn delegate(
        &mut self,
        Fork { model, forbidden_tools }: Fork,
        loaded: Outcome,
    ) -> Result<Outcome> {
        // Within a sub-agent, a further skill runs inline, so it cannot be narrowed further.
        if let Some(barred) = &self.assignment.caller.forbidden_tools {
            return Ok(match forbidden_tools.iter().all(|tool| barred.contains(tool)) {
                true => loaded,
                false => {
                    failed("That skill forbids further tools, so only the main agent can use it.")
                }
            });
        }
        self.sync().await?;
        let barred = (!forbidden_tools.is_empty())
            .then(|| format!("\n[These tools are refused: {}.]", forbidden_tools.join(", ")));
        let instructions =
            format!("{BRIEF}{}\n\n{}", barred.unwrap_or_default(), loaded.for_the_model());
        let caller =
            Caller { forbidden_tools: Some(forbidden_tools), ..self.assignment.caller.clone() };
        let (assignment, onlooker) =
            (Assignment { caller, ..self.assignment.clone() }, Aside(self.onlooker));
        let mut child = self.branch(&assignment, &onlooker, Box::new(Unrecorded));
        let chosen =
            self.engine.gate.endpoints().find(|endpoint| Some(&endpoint.name) == model.as_ref());
        child.endpoint = chosen.unwrap_or(self.endpoint);

        let unanswered = child
            .turn()?
            .steps
            .last()
            .map_or(0, |step| step.reply.calls.len() - step.outcomes.len());
        for output in [instructions]
            .into_iter()
            .chain(std::iter::repeat(NOT_YOURS.to_owned()))
            .take(unanswered)
        {
            child.record(Entry::Outcome(Outcome { output, ..Outcome::default() })).await?;
        }
        let first_step = child.turn()?.steps_taken();
        let failure = Box::pin(child.take_steps(None)).await?;
        let (turn, cost) = (child.turn()?, child.turn_cost);
        let result = turn
            .steps
            .last()
            .filter(|_| turn.is_answered())
            .map(|step| step.reply.speech())
            .filter(|words| !words.is_empty());
        let outcome = match (failure, turn.pause()) {
            (Some(failure), _) if failure.overrun.is_some() => {
                failed("A budget ran out before the skill had finished.")
            }
            (Some(failure), _) => failed(&format!("The skill did not finish: {}", failure.notice)),
            (None, Some(pause)) => Outcome {
                output: format!("{PAUSED}\n{}", calls_since(turn, first_step)),
                pause: Some(pause.clone()),
                ..Outcome::default()
            },
            (None, None) => Outcome {
                output: result.unwrap_or("The skill has finished.").to_owned(),
                ..Outcome::default()
            },
        };
        self.turn_cost = cost;
        Ok(outcome)
    }
}

fn calls_since(turn: &Turn, first_step: usize) -> String {
    let steps = turn.steps.iter().skip(first_step.saturating_sub(turn.earlier_steps));
    let lines: Vec<_> = steps
        .flat_map(|step| &step.reply.calls)
        .map(|call| format!("- {} {}", call.name, shorten(&call.arguments, 500)))
        .collect();
    lines[lines.len().saturating_sub(CALLS_RECALLED)..].join("\n")
}

fn failed(why: &str) -> Outcome {
    Outcome { output: why.to_owned(), failed: true, ..Outcome::default() }
}

/// People see its steps, and not its words.
struct Aside<'a>(&'a dyn Onlooker);

impl Onlooker for Aside<'_> {
    fn calling(&self, call: &ToolCall) {
        self.0.calling(call);
    }
}

pub struct Unrecorded;

#[async_trait]
impl Claim for Unrecorded {
    async fn append(&mut self, _: &Entry) -> Result<()> {
        Ok(())
    }

    async fn sync(&mut self) -> Result<()> {
        Ok(())
    }
}
