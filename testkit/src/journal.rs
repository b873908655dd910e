use std::collections::{HashMap, VecDeque};

use axum::response::{IntoResponse, Response};
use serde_json::Value;

use crate::{
    Upload,
    loopback::{Shared, eventually, respond},
};

/// A message of the bot's, as people see it.
#[derive(Clone, Debug, Default)]
pub struct Shown {
    pub id: String,
    pub chat: String,
    pub thread: Option<String>,
    pub text: String,
    /// Their commands.
    pub buttons: Vec<String>,
    /// It is a stream that has not been finished.
    pub growing: bool,
}

/// What a fake has seen, and the faults that a test has planned for it.
#[derive(Clone, Default)]
pub struct Journal(Shared<Entries>);

#[derive(Default)]
struct Entries {
    calls: Vec<(String, Value)>,
    shown: Vec<Shown>,
    files: Vec<Upload>,
    /// What the platform holds, by key.
    stock: HashMap<String, Upload>,
    violations: Vec<String>,
    planned: HashMap<String, VecDeque<Plan>>,
    serial: u64,
}

#[derive(Clone)]
enum Plan {
    Pass,
    Refuse(u16, Value),
    Hang,
}

impl Journal {
    /// The next `times` calls of this name get this answer.
    pub fn refuse(&self, call: &str, times: usize, status: u16, body: Value) {
        self.plan(call, times, Plan::Refuse(status, body));
    }

    /// The next `times` calls of this name get no answer at all.
    pub fn hang(&self, call: &str, times: usize) {
        self.plan(call, times, Plan::Hang);
    }

    /// The next `times` calls of this name are served, before any fault planned later.
    pub fn pass(&self, call: &str, times: usize) {
        self.plan(call, times, Plan::Pass);
    }

    pub fn heal(&self) {
        self.0.lock().planned.clear();
    }

    /// The bodies of the calls of this name so far.
    pub fn calls(&self, name: &str) -> Vec<Value> {
        self.0
            .lock()
            .calls
            .iter()
            .filter(|(called, _)| called == name)
            .map(|(_, body)| body.clone())
            .collect()
    }

    pub async fn await_calls(&self, name: &str, count: usize) -> Vec<Value> {
        eventually(&format!("{count} calls of {name}"), || {
            Some(self.calls(name)).filter(|calls| calls.len() >= count)
        })
        .await
    }

    pub fn call_count(&self) -> usize {
        self.0.lock().calls.len()
    }

    pub fn shown(&self) -> Vec<Shown> {
        self.0.lock().shown.clone()
    }

    pub fn texts(&self, chat: &str) -> Vec<String> {
        self.0
            .lock()
            .shown
            .iter()
            .filter(|shown| shown.chat == chat)
            .map(|shown| shown.text.clone())
            .collect()
    }

    pub async fn await_texts(&self, chat: &str, count: usize) -> Vec<String> {
        eventually(&format!("{count} messages in {chat}"), || {
            Some(self.texts(chat)).filter(|texts| texts.len() >= count)
        })
        .await
    }

    /// Requests that the real service would have refused as the caller's own mistake.
    pub fn violations(&self) -> Vec<String> {
        self.0.lock().violations.clone()
    }

    /// Notes a call. `Some` is the fault that was planned for it.
    pub(crate) async fn enter(&self, call: &str, body: &Value) -> Option<Response> {
        self.note(call, body);
        let plan = self.0.lock().planned.get_mut(call)?.pop_front()?;
        match plan {
            Plan::Pass => None,
            Plan::Refuse(status, body) => Some(respond(status, body)),
            Plan::Hang => std::future::pending().await,
        }
    }

    pub(crate) fn note(&self, call: &str, body: &Value) {
        self.0.lock().calls.push((call.to_owned(), body.clone()));
    }

    pub(crate) fn show(&self, chat: &str, thread: Option<String>, text: &str) {
        self.post(Shown {
            chat: chat.to_owned(),
            thread,
            text: text.to_owned(),
            ..Shown::default()
        });
    }

    pub(crate) fn post(&self, message: Shown) {
        self.0.lock().shown.push(message);
    }

    /// Gives a message another appearance, and says whether it exists.
    pub(crate) fn edit(&self, id: &str, Shown { text, buttons, growing, .. }: Shown) -> bool {
        let mut entries = self.0.lock();
        let message = entries.shown.iter_mut().find(|shown| shown.id == id);
        message
            .map(|shown| (shown.text, shown.buttons, shown.growing) = (text, buttons, growing))
            .is_some()
    }

    pub(crate) fn delete(&self, id: &str) {
        self.0.lock().shown.retain(|shown| shown.id != id);
    }

    /// Puts a file on the platform, and returns its key.
    pub fn stock(&self, name: &str, bytes: &[u8]) -> String {
        let key = format!("file{}", self.serial());
        let file = Upload { field: String::new(), name: name.to_owned(), bytes: bytes.to_vec() };
        self.0.lock().stock.insert(key.clone(), file);
        key
    }

    pub(crate) fn stocked(&self, key: &str) -> Option<Upload> {
        self.0.lock().stock.get(key).cloned()
    }

    /// The answer to a download.
    pub(crate) fn serve_file(&self, key: &str) -> Response {
        let Some(Upload { name, bytes, .. }) = self.stocked(key) else {
            return respond(404, Value::Null);
        };
        let name: String = name.bytes().map(|byte| format!("%{byte:02X}")).collect();
        ([("content-disposition", format!("attachment; filename*=UTF-8''{name}"))], bytes)
            .into_response()
    }

    pub(crate) fn show_file(&self, file: Upload) {
        self.0.lock().files.push(file);
    }

    /// Those that the bot has sent.
    pub fn files(&self) -> Vec<Upload> {
        self.0.lock().files.clone()
    }

    pub(crate) fn violation(&self, what: impl ToString) {
        self.0.lock().violations.push(what.to_string());
    }

    /// A number that has not been used before.
    pub(crate) fn serial(&self) -> u64 {
        let mut entries = self.0.lock();
        entries.serial += 1;
        entries.serial
    }

    fn plan(&self, call: &str, times: usize, plan: Plan) {
        self.0
            .lock()
            .planned
            .entry(call.to_owned())
            .or_default()
            .extend(std::iter::repeat_n(plan, times));
    }
}
