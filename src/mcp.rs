//! The client for MCP servers. Each audience has its own connection, and its own process and home
//! for a server that is a program, so that no state passes between chats.

use std::{fs, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use parlor_channel::{http, text::shorten};
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::{
    RoleClient, ServiceError,
    model::{CallToolRequestParams, CallToolResult, ContentBlock, JsonObject, ProtocolVersion},
    service::{ClientLifecycleMode, ClientServiceExt, RunningService},
    transport::{
        IntoTransport, StreamableHttpClientTransport, async_rw::AsyncRwTransport,
        streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use tokio::time::timeout;

use crate::{
    config::{McpServer, Project},
    pool::Pool,
    sandbox::{Job, Process, Sandbox, quote},
};

const AT_ONCE: usize = 8;
/// `npx` may have to download the server first.
const START_UP: Duration = Duration::from_secs(60);
const MAX_MESSAGE_BYTES: usize = 16 << 20;

pub struct Servers {
    sandbox: Arc<Sandbox>,
    pool: Pool<Connection>,
}

/// One server, for one audience.
pub struct Site {
    pub server: McpServer,
    pub project: Arc<Project>,
    pub home: PathBuf,
}

pub struct Answer {
    pub text: String,
    /// The first one, with a name for its file.
    pub image: Option<(String, Vec<u8>)>,
    pub failed: bool,
}

type Client = RunningService<RoleClient, ()>;

struct Connection {
    server: McpServer,
    client: Client,
    process: Option<Process>,
}

impl Servers {
    pub fn new(sandbox: Arc<Sandbox>, idle: Duration) -> Self {
        Self { sandbox, pool: Pool::new(AT_ONCE, idle) }
    }

    /// The server's instructions, and its tools with their schemas.
    pub async fn manual(&self, site: &Site) -> Result<String> {
        let describe =
            async |client: &Client| {
                let mut lines = vec!["Call these with mcp_call.".to_owned()];
                lines.extend(client.peer_info().and_then(|info| {
                    Some(shorten(info.instructions.as_ref()?, 2000).into_owned())
                }));
                for tool in client.list_all_tools().await? {
                    let mut schema = JsonObject::clone(&tool.input_schema);
                    schema.remove("$schema");
                    lines.push(format!(
                        "- {}: {} {}",
                        tool.name,
                        tool.description.unwrap_or_default(),
                        serde_json::Value::Object(schema)
                    ));
                }
                Ok(lines.join("\n"))
            };
        self.ask(site, describe).await
    }

    pub async fn call(
        &self,
        site: &Site,
        tool: String,
        arguments: Option<JsonObject>,
    ) -> Result<Answer> {
        let request =
            CallToolRequestParams::new(tool).with_arguments(arguments.unwrap_or_default());
        self.ask(site, async |client| client.call_tool(request).await).await.map(Answer::from)
    }

    /// A request is never repeated, since it may have had its effect. The next one starts afresh.
    async fn ask<T>(
        &self,
        site: &Site,
        request: impl AsyncFnOnce(&Client) -> Result<T, ServiceError>,
    ) -> Result<T> {
        let mut place = self.pool.lease(&site.home).await?;
        let usable = place.take().filter(|connection| {
            connection.server == site.server && !connection.client.is_transport_closed()
        });
        let connection = match usable {
            Some(connection) => connection,
            None => self.connect(site).await.context("Cannot start the MCP server")?,
        };
        let limit = Duration::from_millis(site.server.timeout_ms.unwrap_or(60_000).into());
        match timeout(limit, request(&connection.client)).await {
            Ok(answer @ (Ok(_) | Err(ServiceError::McpError(_)))) => {
                *place = Some(connection);
                Ok(answer?)
            }
            Ok(Err(error)) => bail!(
                "The MCP server failed, and the next call restarts it: {}",
                explain(error, connection.process).await
            ),
            Err(_) => {
                bail!("The MCP server did not answer in {limit:?}. The next call restarts it.")
            }
        }
    }

    async fn connect(&self, Site { server, project, home }: &Site) -> Result<Connection> {
        let (client, process) = match (&server.command, &server.url) {
            (Some(program), _) => {
                let words: Vec<_> =
                    [program].into_iter().chain(&server.args).map(|word| quote(word)).collect();
                fs::create_dir_all(home)?;
                let mut job = Job::in_project(project, format!("exec {}", words.join(" ")))
                    .with_home(home, home);
                job.env.extend(server.env.clone());
                // In the workspace, `npx` and the like would run what members left, with the server's keys.
                job.cwd = server.cwd.as_ref().map_or(
                    if server.is_from_workspace { job.cwd.clone() } else { home.clone() },
                    |cwd| job.cwd.join(cwd),
                );
                let (process, socket) = self.sandbox.on_socket(job).await?;
                let (input, output) = socket.into_split();
                (
                    greet(
                        AsyncRwTransport::new_client(input, output)
                            .with_max_line_length(MAX_MESSAGE_BYTES),
                    )
                    .await,
                    Some(process),
                )
            }
            (None, Some(url)) => {
                ensure!(
                    project.network || !server.is_from_workspace,
                    "the network is off for this project"
                );
                let header = |(name, value): (&String, &String)| {
                    anyhow::Ok((HeaderName::try_from(name)?, HeaderValue::try_from(value)?))
                };
                let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                    .custom_headers(server.headers.iter().map(header).collect::<Result<_>>()?)
                    .max_sse_event_size(MAX_MESSAGE_BYTES)
                    .max_json_response_size(MAX_MESSAGE_BYTES);
                let http =
                    http::client(&http::Proxy::default()).map_err(anyhow::Error::from_boxed)?;
                (greet(StreamableHttpClientTransport::with_client(http, config)).await, None)
            }
            (None, None) => bail!("it has neither `command` nor `url`"),
        };
        match client {
            Ok(client) => Ok(Connection { server: server.clone(), client, process }),
            Err(error) => Err(anyhow!(explain(error, process).await)),
        }
    }
}

async fn greet<E: std::error::Error + Send + Sync + 'static, A>(
    transport: impl IntoTransport<RoleClient, E, A>,
) -> Result<Client> {
    let lifecycle = ClientLifecycleMode::Auto {
        preferred_versions: vec![ProtocolVersion::V_2026_07_28],
        legacy_version: None,
    };
    Ok(timeout(START_UP, ().serve_with_lifecycle(transport, lifecycle))
        .await
        .context("it did not answer")??)
}

/// A program's own last words say more than a closed pipe does.
async fn explain(error: impl ToString, process: Option<Process>) -> String {
    let last_words = async { timeout(Duration::from_secs(1), process?.failure()).await.ok()? };
    let error = error.to_string();
    // A URL may hold a key.
    last_words
        .await
        .unwrap_or_else(|| error.split(" for url ").next().unwrap_or_default().to_owned())
}

impl From<CallToolResult> for Answer {
    fn from(result: CallToolResult) -> Self {
        let (mut texts, mut image) = (Vec::new(), None);
        for block in result.content {
            match block {
                ContentBlock::Text(block) => texts.push(block.text),
                ContentBlock::Image(block) if image.is_none() => {
                    image = STANDARD
                        .decode(block.data)
                        .ok()
                        .map(|bytes| (block.mime_type.replace('/', "."), bytes));
                }
                ContentBlock::Image(_) | ContentBlock::Audio(_) => {
                    texts.push("[Media is left out here.]".to_owned())
                }
                resource => texts.extend(serde_json::to_string(&resource)),
            }
        }
        if texts.is_empty() {
            texts.push(
                result.structured_content.map_or("Done.".to_owned(), |content| content.to_string()),
            );
        }
        Self { text: texts.join("\n"), image, failed: result.is_error == Some(true) }
    }
}
