//! Starting a browser of our own, or reaching one that runs.

use std::{
    fs,
    future::ready,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use futures_util::{SinkExt, StreamExt};
use parlor_channel::{
    http,
    socket::{self, Message},
};
use serde_json::Value;
use tokio_util::{
    codec::{AnyDelimiterCodec, Framed},
    sync::DropGuard,
};

use super::{protocol::Remote, traffic::Traffic};
use crate::sandbox::{Access, Job, Network, Process, Sandbox, quote};

const PROGRAMS: [&str; 5] =
    ["chromium", "chromium-browser", "google-chrome", "microsoft-edge", "chromium-headless-shell"];
const MAX_MESSAGE_BYTES: usize = 32 << 20;
/// Chromium's own sandbox needs namespaces that ours denies, and `/dev/shm` is shared by everyone.
/// With no name resolved, it stays off the network even where it cannot be confined.
const FLAGS: &str = "--headless --remote-debugging-pipe --user-data-dir=profile --no-sandbox --no-zygote --disable-dev-shm-usage \
    --disable-gpu --no-first-run --disable-background-networking --disable-component-update --disable-sync --disable-extensions \
    --disable-breakpad --password-store=basic --mute-audio --window-size=1280,900 --disk-cache-size=33554432 \
    --host-resolver-rules='MAP * ~NOTFOUND'";

pub struct Connection {
    pub remote: Remote,
    pub process: Option<Process>,
    _until_dropped: DropGuard,
}

pub async fn start(
    sandbox: &Sandbox,
    program: Option<&Path>,
    home: &Path,
    traffic: Arc<Traffic>,
) -> Result<Connection> {
    let on_path = || {
        let folders: Vec<PathBuf> =
            std::env::split_paths(&std::env::var_os("PATH").unwrap_or("/usr/bin".into())).collect();
        PROGRAMS
            .iter()
            .flat_map(|name| folders.iter().map(move |folder| folder.join(name)))
            .find(|path| path.is_file())
    };
    let program =
        program.map(Path::to_owned).or_else(on_path).and_then(|path| path.canonicalize().ok());
    let program = program.context(
        "No browser is installed. An operator can install Chromium, or set `browser.program`",
    )?;
    fs::create_dir_all(home)?;
    // A lock that a killed browser left would keep this one out. TMPDIR is short, since it holds a socket.
    let script = format!(
        "rm -rf profile/Singleton* tmp; mkdir tmp; TMPDIR=tmp exec {} {FLAGS} 3<&0 4>&1 <&- >&2",
        quote(&program.to_string_lossy())
    );
    let readable =
        program.parent().filter(|folder| folder.starts_with("/opt")).unwrap_or(&program).to_owned();
    let job = Job {
        script,
        cwd: home.to_owned(),
        access: Access {
            readable: vec![readable],
            network: Network::ListenOnly,
            ..Access::default()
        },
        ..Job::default()
    };
    let (process, pipe) = sandbox.on_socket(job.with_home(home, home)).await?;
    let (sink, stream) = Framed::new(
        pipe,
        AnyDelimiterCodec::new_with_max_length(vec![0], vec![0], MAX_MESSAGE_BYTES),
    )
    .split();
    let messages = stream.scan((), |(), message| ready(message.ok()));
    let (remote, _until_dropped) =
        Remote::connect(sink, messages, move |event| traffic.handle(event));
    Ok(Connection { remote, process: Some(process), _until_dropped })
}

pub async fn attach(address: &str, traffic: Arc<Traffic>) -> Result<Connection> {
    let client = http::client(&http::Proxy::Direct).map_err(anyhow::Error::from_boxed)?;
    let version: Value = client
        .get(format!("{address}/json/version"))
        .timeout(http::TIMEOUT)
        .send()
        .await?
        .json()
        .await?;
    let url = version["webSocketDebuggerUrl"].as_str().context("it is no browser")?;
    let (sink, stream) = socket::connect(&client, url).await?.split();
    let sink = sink.with(|text: String| ready(anyhow::Ok(Message::text(text))));
    let messages = stream.scan((), |(), message| ready(message.ok().map(Message::into_data)));
    let (remote, _until_dropped) =
        Remote::connect(sink, messages, move |event| traffic.handle(event));
    Ok(Connection { remote, process: None, _until_dropped })
}
