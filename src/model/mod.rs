//! One call to one model, in its provider's wire format. Callers go through the gate.

mod anthropic;
mod chat;
mod conversation;
mod error;
mod openai;
mod responses;
mod transcription;
mod usage;

use std::{pin::pin, time::Duration};

use futures_util::StreamExt;
use parlor_channel::http;
use reqwest::{RequestBuilder, Response};
use serde_json::Value;
use sse_stream::SseByteStream;
use tokio::time::timeout;

pub use self::{
    conversation::{
        Caching, Conversation, Flaw, Image, Lifetime, Message, Reply, ToolCall, ToolSpec,
    },
    error::{ModelError, Outage},
    transcription::Transcriber,
    usage::{Cost, Usage, estimate_tokens},
};
use crate::{
    config::{Api, ModelConfig},
    ids,
};

/// Far beyond any honest reply: only a broken server gets here.
const MAX_STREAM_BYTES: usize = 64 << 20;
/// How long a finished stream may take to close, which lets its connection be used again.
const DRAIN: Duration = Duration::from_millis(200);

/// Builds a [`Reply`] from the `data` of a stream's events.
trait Assembler: Default {
    /// Returns whether this was the last event.
    fn feed(&mut self, data: &str, usage: &mut Usage) -> Result<bool, ModelError>;

    /// What the model has said so far.
    fn text(&self) -> &str;

    fn finish(self) -> Result<Reply, ModelError>;
}

/// Is shown the text of a reply each time that it has grown.
pub type Listener<'a> = &'a (dyn Fn(&str) + Sync);

pub struct Model {
    pub config: ModelConfig,
    /// Differs between any two models that cannot read each other's reasoning, or cache.
    pub identity: String,
    http: reqwest::Client,
}

impl Model {
    pub fn new(config: ModelConfig) -> anyhow::Result<Self> {
        let http = http::client(&config.proxy).map_err(anyhow::Error::from_boxed)?;
        let identity =
            ids::digest(&[&format!("{:?}", config.api), config.base_url.as_str(), &config.name]);
        Ok(Self { config, identity: identity[..8].to_owned(), http })
    }

    /// `usage` comes in as a guess, and is kept up to date, so that it holds what has been billed
    /// even if the call fails or is dropped.
    pub async fn call(
        &self,
        conversation: &Conversation<'_>,
        usage: &mut Usage,
        listener: Listener<'_>,
    ) -> Result<Reply, ModelError> {
        listener("");
        let reply = match self.config.api {
            Api::Anthropic => {
                self.stream::<anthropic::Events>(
                    anthropic::request(self, conversation),
                    usage,
                    listener,
                )
                .await
            }
            Api::Chat => {
                self.stream::<chat::Chunks>(chat::request(self, conversation), usage, listener)
                    .await
            }
            Api::Responses => {
                self.stream::<responses::Events>(
                    responses::request(self, conversation),
                    usage,
                    listener,
                )
                .await
            }
        }?;
        if usage.estimated {
            usage.output = Message::Assistant(&reply).tokens();
        }
        Ok(Reply { model: self.identity.clone(), ..reply })
    }

    /// The reply as it was received, if this model wrote it and needs it back so.
    fn verbatim<'a>(&self, reply: &'a Reply) -> Option<&'a Value> {
        reply.verbatim.as_ref().filter(|_| reply.model == self.identity)
    }

    async fn stream<A: Assembler>(
        &self,
        request: RequestBuilder,
        usage: &mut Usage,
        listener: Listener<'_>,
    ) -> Result<Reply, ModelError> {
        let idle = self.config.idle_timeout;
        let response =
            timeout(idle, open(request)).await.map_err(|_| ModelError::from(Outage::Silent))?;
        let response = response.inspect_err(|_| *usage = Usage::default())?;

        let chunks = futures_util::stream::try_unfold(response, |mut response| async move {
            let chunk = timeout(idle, response.chunk())
                .await
                .map_err(|_| ModelError::from(Outage::Silent))??;
            Ok::<_, ModelError>(chunk.map(|chunk| (chunk, response)))
        });
        let mut room = MAX_STREAM_BYTES;
        let bounded = chunks.map(|chunk| {
            let chunk = chunk?;
            room = room.checked_sub(chunk.len()).ok_or(Outage::BrokeOff)?;
            Ok::<_, ModelError>(chunk)
        });
        let mut events = pin!(SseByteStream::new(bounded));

        let mut assembler = A::default();
        while let Some(event) = events.next().await {
            let data = event?.data.unwrap_or_default();
            if !data.trim().is_empty() && assembler.feed(&data, usage)? {
                let _ = timeout(DRAIN, events.next()).await;
                break;
            }
            listener(assembler.text());
        }
        assembler.finish()
    }
}

async fn open(request: RequestBuilder) -> Result<Response, ModelError> {
    let response = request.send().await?;
    if response.status().is_success() {
        Ok(response)
    } else {
        Err(ModelError::from_response(response).await)
    }
}
