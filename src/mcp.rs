//! Running MCP servers. Each audience has its own connection, and its own process and home for a
//! server that is a program, so that no state passes between chats.

use std::{fs, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::future::BoxFuture;
use parlor_channel::http;
use parlor_mcp::{Client, Failure, Handshake, Transport};
use tokio::time::timeout;

use crate::{
    config::{McpServer, Project},
    pool::Pool,
    sandbox::{Job, Process, Sandbox, quote},
};

const AT_ONCE: usize = 8;
/// `npx` may have to download the server first.
const START_UP: Duration = Duration::from_secs(60);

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

struct Connection {
    server: McpServer,
    client: Client,
    process: Option<Process>,
}

impl Servers {
    pub fn new(sandbox: Arc<Sandbox>, idle: Duration) -> Self {
        Self { sandbox, pool: Pool::new(AT_ONCE, idle) }
    }

    /// A request is never repeated, since it may have had its effect. The next one starts afresh.
    pub async fn ask<T>(
        &self,
        site: &Site,
        request: impl FnOnce(&Client) -> BoxFuture<'_, Result<T, Failure>>,
    ) -> Result<T> {
        let mut place = self.pool.lease(&site.home).await?;
        let connection = match place
            .take()
            .filter(|known| known.server == site.server && !known.client.is_closed())
        {
            Some(connection) => connection,
            None => timeout(START_UP, self.connect(site))
                .await
                .context("it did not answer")
                .flatten()
                .context("Cannot start the MCP server")?,
        };
        let limit = Duration::from_millis(site.server.timeout_ms.unwrap_or(60_000).into());
        let answer = match timeout(limit, request(&connection.client)).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(Failure::Refused(why))) => Err(anyhow!(why)),
            Ok(Err(Failure::Broken(why))) => bail!(
                "The MCP server failed, and the next call restarts it: {}",
                last_words(connection.process).await.unwrap_or(why)
            ),
            Err(_) => {
                bail!("The MCP server did not answer in {limit:?}. The next call restarts it.")
            }
        };
        *place = Some(connection);
        answer
    }

    async fn connect(&self, site: &Site) -> Result<Connection> {
        match self.connect_by(site, Handshake::Initialize).await {
            Err(first_error) => {
                self.connect_by(site, Handshake::Discover).await.or(Err(first_error))
            }
            connected => connected,
        }
    }

    async fn connect_by(
        &self,
        site @ Site { server, project, .. }: &Site,
        handshake: Handshake,
    ) -> Result<Connection> {
        let (transport, process) = match server.url.clone() {
            Some(url) => {
                ensure!(
                    project.network || !server.is_from_workspace,
                    "the network is off for this project"
                );
                let client =
                    http::client(&http::Proxy::default()).map_err(anyhow::Error::from_boxed)?;
                (Transport::Http { client, url, headers: server.headers.clone() }, None)
            }
            None => {
                let (process, socket) = self.sandbox.on_socket(site.job()?).await?;
                (Transport::Socket(socket), Some(process))
            }
        };
        match Client::connect(transport, handshake).await {
            Ok(client) => Ok(Connection { server: server.clone(), client, process }),
            Err(error) => Err(last_words(process).await.map_or(error, anyhow::Error::msg)),
        }
    }
}

impl Site {
    fn job(&self) -> Result<Job> {
        let Self { server, project, home } = self;
        let words: Vec<_> =
            server.command.iter().chain(&server.args).map(|word| quote(word)).collect();
        fs::create_dir_all(home)?;
        let mut job =
            Job::in_project(project, format!("exec {}", words.join(" "))).with_home(home, home);
        job.env.extend(server.env.clone());
        match &server.cwd {
            Some(cwd) => job.cwd.push(cwd),
            None if server.is_from_workspace => {}
            // In the workspace, `npx` and the like would run what members left, with the server's keys.
            None => job.cwd.clone_from(home),
        }
        Ok(job)
    }
}

/// They say more than a closed pipe does.
async fn last_words(process: Option<Process>) -> Option<String> {
    timeout(Duration::from_secs(1), process?.failure()).await.ok()?
}
