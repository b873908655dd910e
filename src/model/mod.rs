//! Calls to the model. Every one passes through [`Model::complete`].

mod anthropic;
mod chat;
mod conversation;
mod error;

use std::{pin::pin, time::Duration};

use futures_util::StreamExt;
use parlor_channel::{Backoff, http};
use reqwest::{RequestBuilder, Response};
use sse_stream::SseByteStream;
use tokio::time::{sleep, timeout};

pub use self::{
    conversation::{Conversation, Flaw, Message, Reply, ToolCall, ToolSpec},
    error::ModelError,
};
use crate::config::{Api, ModelConfig};

/// Far beyond any honest reply: only a broken server gets here.
const MAX_STREAM_BYTES: usize = 64 << 20;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(120);
/// How long a finished stream may take to close, which lets its connection be used again.
const DRAIN: Duration = Duration::from_millis(200);

/// Builds a [`Reply`] from the `data` of a stream's events.
trait Assembler: Default {
    /// Returns whether this was the last event.
    fn feed(&mut self, data: &str) -> Result<bool, ModelError>;

    fn finish(self) -> Result<Reply, ModelError>;
}

pub struct Model {
    config: ModelConfig,
    http: reqwest::Client,
    backoff: Backoff,
}

impl Model {
    pub fn new(config: ModelConfig, backoff: Backoff) -> anyhow::Result<Self> {
        let http = http::client(&config.proxy).map_err(anyhow::Error::from_boxed)?;
        Ok(Self { config, http, backoff })
    }

    pub fn name(&self) -> &str {
        self.config.name()
    }

    /// Differs between any two models that cannot read each other's reasoning.
    pub fn identity(&self) -> String {
        format!("{:?} {} {}", self.config.api, self.config.base_url(), self.name())
    }

    /// Asks for the next reply, and tries again after failures that may pass. A reply with no
    /// text and no call is one of them, unless `may_be_empty`.
    pub async fn complete(
        &self,
        conversation: &Conversation<'_>,
        may_be_empty: bool,
    ) -> Result<Reply, ModelError> {
        let mut failures = 0;
        loop {
            let error = match self.attempt(conversation).await {
                Ok(reply) if may_be_empty || !reply.is_empty() => return Ok(reply),
                Ok(reply) if reply.cut_off => ModelError::OutOfRoom,
                Ok(_) => ModelError::unavailable("its reply was empty"),
                Err(error) => error,
            };
            tracing::warn!(?error, "a model call failed");
            let ModelError::Unavailable { retry_after, .. } = error else { return Err(error) };
            let delay = retry_after.unwrap_or_else(|| self.backoff.delay(failures));
            failures += 1;
            if failures as usize >= self.config.attempts.get() || delay > LONGEST_RETRY_AFTER {
                return Err(error);
            }
            sleep(delay).await;
        }
    }

    async fn attempt(&self, conversation: &Conversation<'_>) -> Result<Reply, ModelError> {
        match self.config.api {
            Api::Anthropic => {
                let request = anthropic::request(&self.http, &self.config, conversation);
                self.assemble::<anthropic::Events>(self.open(request).await?).await
            }
            Api::OpenAi => {
                let request = chat::request(&self.http, &self.config, conversation);
                self.assemble::<chat::Chunks>(self.open(request).await?).await
            }
        }
    }

    async fn open(&self, request: RequestBuilder) -> Result<Response, ModelError> {
        let open = async {
            let response = request.send().await?;
            if response.status().is_success() {
                Ok(response)
            } else {
                Err(ModelError::from_response(response).await)
            }
        };
        timeout(self.config.idle_seconds.0, open).await.map_err(|_| ModelError::silent())?
    }

    async fn assemble<A: Assembler>(&self, response: Response) -> Result<Reply, ModelError> {
        let (idle, mut room) = (self.config.idle_seconds.0, MAX_STREAM_BYTES);
        let chunks = futures_util::stream::try_unfold(response, |mut response| async move {
            let chunk =
                timeout(idle, response.chunk()).await.map_err(|_| ModelError::silent())??;
            Ok::<_, ModelError>(chunk.map(|chunk| (chunk, response)))
        });
        let bounded = chunks.map(|chunk| {
            let chunk = chunk?;
            room = room
                .checked_sub(chunk.len())
                .ok_or(ModelError::unavailable("its reply had no end"))?;
            Ok::<_, ModelError>(chunk)
        });
        let mut events = pin!(SseByteStream::new(bounded));

        let mut assembler = A::default();
        while let Some(event) = events.next().await {
            let data = event?.data.unwrap_or_default();
            if !data.trim().is_empty() && assembler.feed(&data)? {
                let _ = timeout(DRAIN, events.next()).await;
                break;
            }
        }
        assembler.finish()
    }
}
