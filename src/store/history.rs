//! What a transcript holds, and the history that its entries add up to.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Miss, Overrun, TaskId};
use crate::model::{Cost, Image, Reply};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// From here on, this stands for all that came before, which stays in the transcript.
    Checkpoint(Box<History>),
    Epoch(Epoch),
    /// Opens a turn. The entries below belong to the turn that was opened last.
    Request(Request),
    Reply {
        reply: Reply,
        cache: CacheState,
        turn_cost: Cost,
    },
    /// For the first call of the last reply that has none yet.
    Outcome(Outcome),
    Loss(Loss),
    /// The turn ends here, and the next one carries its work on.
    Overtaken,
    Failure(Failure),
    /// At this size of the request.
    CompactionFailed(u64),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct History {
    pub epoch: Epoch,
    /// When the first request came.
    pub began_at: Option<Timestamp>,
    /// Stands for the turns and steps that were compacted away.
    pub summary: Option<String>,
    /// The latest of the posts that those turns held.
    pub earlier_posts: Vec<TaskId>,
    pub turns: Vec<Turn>,
    pub todos: Vec<Todo>,
    pub cache: CacheState,
    /// The size of the request when a compaction last failed, or else 0.
    pub compaction_failed_at: u64,
}

/// Freezes the system prompt until the next epoch.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Epoch {
    /// A digest of all else that the prompt is bound to: model, tools and project.
    pub setup: String,
    pub shared_prompt: String,
    pub private_prompt: Option<String>,
    pub offers_mcp: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Turn {
    pub request: Request,
    pub steps: Vec<Step>,
    pub failure: Option<Failure>,
    pub cost: Cost,
    /// How many steps were compacted away, and what the model said in them.
    pub earlier_steps: usize,
    pub earlier_words: Vec<String>,
    pub loss: Option<Loss>,
    pub overtaken: bool,
}

/// What had to be taken out before the provider would go on with a turn.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    Image,
    Past,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Request {
    pub task: TaskId,
    pub at: Timestamp,
    pub project: String,
    /// The model, where hooks choose it. Summaries and notes follow that choice.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub routed_to: Option<String>,
    /// The date, platform and so on. The model is told when it changes.
    pub context: String,
    /// What other tasks have posted to the chat since the last request.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub posts: Vec<(TaskId, String)>,
    /// What others have said there since then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chatter: Option<String>,
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Step {
    pub reply: Reply,
    /// For the reply's calls, in order, as far as they have finished.
    pub outcomes: Vec<Outcome>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Outcome {
    pub output: String,
    pub failed: bool,
    /// Where the agent can read the whole output, for as long as it has not been pruned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saved_as: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<Image>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
    /// The conversation's checklist from here on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub todos: Option<Vec<Todo>>,
    /// The output is for a sub-agent, whose result then takes its place.
    #[serde(skip)]
    pub fork: Option<Fork>,
    /// What the model reads in place of the output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sealed: Option<Sealed>,
}

impl Outcome {
    pub fn for_the_model(&self) -> &str {
        self.sealed.as_ref().and_then(|sealed| sealed.text.as_ref()).unwrap_or(&self.output)
    }
}

/// Text that is in the clear only in memory.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sealed {
    pub ciphertext: String,
    #[serde(skip)]
    pub text: Option<String>,
}

#[derive(Clone)]
pub struct Fork {
    /// A table of `[models]`.
    pub model: Option<String>,
    pub forbidden_tools: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Todo {
    pub id: usize,
    pub text: String,
    pub is_done: bool,
}

/// Something for people to decide, with which a call ends its turn.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pause {
    Question {
        text: String,
        options: Vec<String>,
    },
    /// The command as it is shown, and the call's arguments.
    Approval {
        command: String,
        arguments: String,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Failure {
    /// What the chat is told.
    pub notice: String,
    /// The turn is left out of later requests, which it would make fail too.
    pub withdrawn: bool,
    pub overrun: Option<Overrun>,
}

/// What the provider's cache should hold of this session.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CacheState {
    pub last_call: Option<LastCall>,
    /// What has been changed since that call, so that the next cannot extend it.
    pub broken_by: Option<Miss>,
    /// How much the long lifetime would lately have saved, in input tokens. It may be negative.
    pub long_advantage: f32,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LastCall {
    pub at: Timestamp,
    pub expires_at: Timestamp,
    /// The model's identity.
    pub model: String,
    pub prompt_tokens: u64,
    pub output_tokens: u64,
}

impl History {
    pub fn holds_sealed_text(&self) -> bool {
        self.turns.iter().flat_map(Turn::outcomes).any(|outcome| outcome.sealed.is_some())
    }

    pub fn without_sealed_text(&self) -> Self {
        let mut history = self.clone();
        history.outcomes_mut().for_each(|outcome| outcome.sealed = None);
        history
    }

    pub fn outcomes_mut(&mut self) -> impl Iterator<Item = &mut Outcome> {
        self.turns.iter_mut().flat_map(Turn::outcomes_mut)
    }

    pub fn apply(&mut self, entry: Entry) {
        match (entry, self.turns.last_mut()) {
            (Entry::Checkpoint(history), _) => *self = *history,
            (Entry::Epoch(epoch), _) => {
                self.epoch = epoch;
                self.break_prefix(Miss::PromptChanged);
            }
            (Entry::CompactionFailed(tokens), _) => self.compaction_failed_at = tokens,
            (Entry::Request(request), _) => {
                self.began_at.get_or_insert(request.at);
                self.turns.push(Turn::new(request));
            }
            (Entry::Reply { reply, cache, turn_cost }, Some(turn)) => {
                turn.steps.push(Step { reply, outcomes: Vec::new() });
                (turn.cost, self.cache) = (turn_cost, cache);
            }
            (Entry::Outcome(mut outcome), Some(Turn { steps, .. })) => {
                if let Some(todos) = outcome.todos.take() {
                    self.todos = todos;
                }
                if let Some(step) = steps.last_mut() {
                    step.outcomes.push(outcome);
                }
            }
            (Entry::Overtaken, Some(turn)) => turn.overtaken = true,
            (Entry::Loss(loss), Some(turn)) => turn.loss = Some(loss),
            (Entry::Failure(failure), Some(turn)) => turn.failure = Some(failure),
            (_, None) => {}
        }
    }

    /// For any change to what has been sent. Reasoning is bound to all that came before it, so it
    /// is lost along with the cache.
    pub fn break_prefix(&mut self, why: Miss) {
        self.turns
            .iter_mut()
            .flat_map(|turn| &mut turn.steps)
            .for_each(|step| step.reply.verbatim = None);
        self.cache.broken_by = Some(why);
    }

    pub fn turn_for(&self, task: TaskId) -> Option<&Turn> {
        self.turns.iter().rfind(|turn| turn.request.task == task)
    }

    /// The posts that the model has been shown, oldest first.
    pub fn posts_seen(&self) -> impl Iterator<Item = TaskId> {
        let in_turns = self.turns.iter().flat_map(|turn| &turn.request.posts).map(|(post, _)| post);
        self.earlier_posts.iter().chain(in_turns).copied()
    }
}

impl Turn {
    fn new(request: Request) -> Self {
        let (steps, failure, cost, earlier_steps, earlier_words, loss, overtaken) =
            Default::default();
        Self { request, steps, failure, cost, earlier_steps, earlier_words, loss, overtaken }
    }

    pub fn has_begun(&self) -> bool {
        self.earlier_steps > 0 || !self.steps.is_empty()
    }

    /// With those that were compacted away.
    pub fn steps_taken(&self) -> usize {
        self.earlier_steps + self.steps.len()
    }

    pub fn is_answered(&self) -> bool {
        self.steps.last().is_some_and(|step| step.reply.calls.is_empty())
    }

    pub fn is_over(&self) -> bool {
        self.is_answered() || self.failure.is_some() || self.overtaken || self.pause().is_some()
    }

    pub fn pause(&self) -> Option<&Pause> {
        self.steps.last()?.outcomes.iter().find_map(|outcome| outcome.pause.as_ref())
    }

    pub fn is_withdrawn(&self) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.withdrawn)
    }

    pub fn outcomes(&self) -> impl Iterator<Item = &Outcome> {
        self.steps.iter().flat_map(|step| &step.outcomes)
    }

    pub fn outcomes_mut(&mut self) -> impl Iterator<Item = &mut Outcome> {
        self.steps.iter_mut().flat_map(|step| &mut step.outcomes)
    }
}
