//! The operator's lifecycle hooks: commands and URLs that are sent JSON at fixed points of a turn,
//! and may answer with JSON. `docs/hooks.md` has the shapes, which are OpenClaw's.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result, ensure};
use parlor_channel::{http, redact};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::{sync::Semaphore, time::timeout};

use crate::{
    config::{Hook, Lifecycle, Moment, Target},
    sandbox::{Job, Sandbox},
};

const AT_ONCE: usize = 16;
const MAX_ANSWER_BYTES: usize = 256 << 10;

pub struct Hooks {
    lifecycle: Lifecycle,
    /// Where commands start.
    folder: PathBuf,
    sandbox: Arc<Sandbox>,
    slots: Semaphore,
    /// Apart, so that a slow listener holds up no turn.
    listener_slots: Semaphore,
}

impl Hooks {
    pub fn new(lifecycle: Lifecycle, folder: PathBuf, sandbox: Arc<Sandbox>) -> Arc<Self> {
        let [slots, listener_slots] = [AT_ONCE; 2].map(Semaphore::new);
        Arc::new(Self { lifecycle, folder, sandbox, slots, listener_slots })
    }

    pub fn at(&self, moment: Moment) -> &[Hook] {
        self.lifecycle.at(moment)
    }

    /// The answers of the hooks that work. `event` is built only if there is any.
    pub async fn consult<T: DeserializeOwned>(
        &self,
        moment: Moment,
        event: impl FnOnce() -> Value,
    ) -> Vec<T> {
        let (hooks, mut answers) = (self.at(moment), Vec::new());
        let event = if hooks.is_empty() { Value::Null } else { event() };
        for hook in hooks {
            answers.extend(self.ask(moment, hook, &event).await);
        }
        answers
    }

    /// Nothing waits for these.
    pub fn notify(self: &Arc<Self>, moment: Moment, event: impl FnOnce() -> Value) {
        if !self.at(moment).is_empty() {
            let (hooks, event) = (self.clone(), event());
            tokio::spawn(async move {
                for hook in hooks.at(moment) {
                    let _ = hooks
                        .exchange(moment, hook, &event)
                        .await
                        .inspect_err(|error| warn(moment, error));
                }
            });
        }
    }

    /// A failure has been logged. A blank answer counts as `{}`.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        moment: Moment,
        hook: &Hook,
        event: &Value,
    ) -> Result<T> {
        let answer = self.exchange(moment, hook, event).await.and_then(|answer| {
            serde_json::from_slice(if answer.trim_ascii().is_empty() { b"{}" } else { &answer })
                .context("its answer is not the JSON that is expected")
        });
        answer.inspect_err(|error| warn(moment, error))
    }

    async fn exchange(&self, moment: Moment, hook: &Hook, event: &Value) -> Result<Vec<u8>> {
        let mut event = event.clone();
        event["hook"] = serde_json::to_value(moment)?;
        let body = redact(event.to_string()) + "\n";
        let exchange = async {
            let slots = match moment {
                Moment::AfterToolCall | Moment::AgentEnd => &self.listener_slots,
                _ => &self.slots,
            };
            let _slot = slots.acquire().await?;
            match &hook.target {
                Target::Command(script) => self.run(script, body).await,
                Target::Url(url) => post(url, hook, body).await,
            }
        };
        timeout(hook.timeout, exchange)
            .await
            .ok()
            .with_context(|| format!("it took over {:?}", hook.timeout))?
    }

    async fn run(&self, script: &str, input: String) -> Result<Vec<u8>> {
        let job = Job {
            script: script.to_owned(),
            cwd: self.folder.clone(),
            is_unconfined: true,
            ..Job::default()
        };
        let answer = self.sandbox.filter(job, input.as_bytes(), MAX_ANSWER_BYTES).await?;
        ensure!(answer.len() < MAX_ANSWER_BYTES, "its answer is too long");
        Ok(answer)
    }
}

async fn post(url: &url::Url, hook: &Hook, body: String) -> Result<Vec<u8>> {
    let mut request =
        hook.client.post(url.clone()).header("content-type", "application/json").body(body);
    if let Some(token) = &hook.token {
        request = request.bearer_auth(token.expose());
    }
    let explain = |error| anyhow::anyhow!(http::describe(error));
    let response = request.send().await.map_err(explain)?;
    ensure!(response.status().is_success(), "HTTP {}", response.status());
    let answer = http::read_body(response, MAX_ANSWER_BYTES - 1).await.map_err(explain)?;
    answer.context("its answer is too long")
}

fn warn(moment: Moment, error: &anyhow::Error) {
    tracing::warn!(?moment, "a hook failed: {error:#}");
}
