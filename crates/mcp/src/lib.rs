//! All that Parlor needs of `rmcp`, which changes fast.
//!
//! The futures are boxed so that their code is compiled here. It then lies together in the binary,
//! and a server that uses no MCP never pages it in.

mod answer;

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use futures_util::{FutureExt, future::BoxFuture};
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::{
    RoleClient, ServiceError,
    model::{CallToolRequestParams, JsonObject, ProtocolVersion},
    service::{ClientLifecycleMode, ClientServiceExt, RunningService},
    transport::{
        StreamableHttpClientTransport, async_rw::AsyncRwTransport,
        streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use tokio::net::UnixStream;

pub use self::answer::Answer;

/// Once parsed, JSON can take fifty times its size.
const MAX_MESSAGE_BYTES: usize = 2 << 20;

pub enum Transport {
    /// To a program's standard input and output.
    Socket(UnixStream),
    Http {
        client: reqwest::Client,
        url: String,
        headers: BTreeMap<String, String>,
    },
}

#[derive(Clone, Copy)]
pub enum Handshake {
    Initialize,
    /// Since the revision of July 2026. It crashes some older servers.
    Discover,
}

pub enum Failure {
    /// The server has said no, and the connection is still good.
    Refused(String),
    Broken(String),
}

pub struct Client(Box<RunningService<RoleClient, ()>>);

impl Client {
    pub fn connect(transport: Transport, handshake: Handshake) -> BoxFuture<'static, Result<Self>> {
        let lifecycle = match handshake {
            Handshake::Initialize => ClientLifecycleMode::Initialize,
            Handshake::Discover => ClientLifecycleMode::Discover {
                preferred_versions: vec![ProtocolVersion::V_2026_07_28],
            },
        };
        Box::pin(async move {
            let service = match transport {
                Transport::Socket(socket) => {
                    let (input, output) = socket.into_split();
                    ().serve_with_lifecycle(
                        AsyncRwTransport::new_client(input, output)
                            .with_max_line_length(MAX_MESSAGE_BYTES),
                        lifecycle,
                    )
                    .await
                }
                Transport::Http { client, url, headers } => {
                    let header = |(name, value)| {
                        anyhow::Ok((HeaderName::try_from(name)?, HeaderValue::try_from(value)?))
                    };
                    let config = StreamableHttpClientTransportConfig::with_uri(url)
                        .custom_headers(headers.into_iter().map(header).collect::<Result<_>>()?)
                        .max_sse_event_size(MAX_MESSAGE_BYTES)
                        .max_json_response_size(MAX_MESSAGE_BYTES);
                    ().serve_with_lifecycle(
                        StreamableHttpClientTransport::with_client(client, config),
                        lifecycle,
                    )
                    .await
                }
            };
            service.map(|service| Self(Box::new(service))).map_err(|error| anyhow!(plainly(error)))
        })
    }

    pub fn is_closed(&self) -> bool {
        self.0.is_transport_closed()
    }

    /// The server's instructions, and its tools with their schemas.
    pub fn manual(&self) -> BoxFuture<'_, Result<String, Failure>> {
        Box::pin(async {
            let instructions = self
                .0
                .peer_info()
                .and_then(|info| Some(format!("{:.2000}", info.instructions.as_ref()?)));
            let tools = self.0.list_all_tools().await?.into_iter().map(|tool| {
                let mut schema = JsonObject::clone(&tool.input_schema);
                schema.remove("$schema");
                format!(
                    "- {}: {} {}",
                    tool.name,
                    tool.description.unwrap_or_default(),
                    serde_json::Value::Object(schema)
                )
            });
            Ok(instructions.into_iter().chain(tools).collect::<Vec<_>>().join("\n"))
        })
    }

    pub fn call(
        &self,
        tool: String,
        arguments: JsonObject,
    ) -> BoxFuture<'_, Result<Answer, Failure>> {
        let request = CallToolRequestParams::new(tool).with_arguments(arguments);
        self.0.call_tool(request).map(|result| Ok(result?.into())).boxed()
    }
}

impl From<ServiceError> for Failure {
    fn from(error: ServiceError) -> Self {
        match error {
            ServiceError::McpError(refusal) => Self::Refused(refusal.to_string()),
            error => Self::Broken(plainly(error)),
        }
    }
}

/// Without the library's type names, or a URL, which may hold a key.
fn plainly(error: impl ToString) -> String {
    let text = error.to_string();
    if ["max_line_length", "max_sse_event_size", "max_json_response_size"]
        .iter()
        .any(|limit| text.contains(limit))
    {
        return format!("its answer is over {} MiB", MAX_MESSAGE_BYTES >> 20);
    }
    let cause = text.split_once("] error: ").map_or(&*text, |(_, cause)| cause);
    cause.split(" for url ").next().unwrap_or_default().to_owned()
}
