use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::sync::watch;

/// What the model does with one request.
#[derive(Clone, Default)]
pub struct Step {
    pub thinking: Option<String>,
    pub text: String,
    /// Names, and arguments as they are streamed.
    pub calls: Vec<(String, String)>,
    pub ending: Ending,
    /// One byte to each HTTP chunk.
    pub bytewise: bool,
    /// Between small chunks.
    pub pause: Option<Duration>,
    /// In the Responses format, the text is marked as not the answer.
    pub is_commentary: bool,
    pub gate: Option<Gate>,
    /// An HTTP status and a message, in place of a stream.
    pub refusal: Option<(u16, String)>,
    /// Of that refusal.
    pub headers: Vec<(&'static str, &'static str)>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Ending {
    #[default]
    Complete,
    OutputLimit,
    Declined,
    /// An error event, after HTTP 200.
    Overloaded,
    /// The stream closes with no stop reason.
    Dropped,
    /// The stream stays open with no stop reason.
    Silence,
}

impl Step {
    pub fn say(text: &str) -> Self {
        Self { text: text.to_owned(), ..Self::default() }
    }

    pub fn call(name: &str, arguments: Value) -> Self {
        Self::default().and_call(name, arguments)
    }

    pub fn run(command: &str) -> Self {
        Self::default().and_run(command)
    }

    pub fn status(status: u16, message: &str) -> Self {
        Self { refusal: Some((status, message.to_owned())), ..Self::default() }
    }

    pub fn and_call(mut self, name: &str, arguments: Value) -> Self {
        self.calls.push((name.to_owned(), arguments.to_string()));
        self
    }

    pub fn and_run(self, command: &str) -> Self {
        self.and_call("terminal", serde_json::json!({"command": command}))
    }

    pub(super) fn tokens(&self) -> usize {
        self.calls.iter().fold(self.text.len(), |length, (_, arguments)| length + arguments.len())
            / 4
    }

    pub fn ending(self, ending: Ending) -> Self {
        Self { ending, ..self }
    }

    pub fn behind(self, gate: &Gate) -> Self {
        Self { gate: Some(gate.clone()), ..self }
    }
}

/// Holds replies back until the test opens it: a slow model, with no sleeping.
#[derive(Clone, Default)]
pub struct Gate(Arc<watch::Sender<bool>>);

impl Gate {
    pub fn open(&self) {
        self.0.send_replace(true);
    }

    pub(super) async fn pass(&self) {
        self.0.subscribe().wait_for(|open| *open).await.unwrap();
    }
}
