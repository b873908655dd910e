//! Puts the parts together, and runs them until a signal says to stop.

use std::{
    fs::{self, DirBuilder},
    io::Write,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use parlor_channel::Secret;
use rustix::process::{self, DumpableBehavior, Resource, Rlimit};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

use super::logging;
use crate::{
    agent::Engine,
    config::Config,
    gate::Gate,
    hooks::Hooks,
    ids,
    manager::{ChannelManager, Settings},
    rules::RuleBook,
    server,
    skills::Library,
    store::{Embedded, Store},
    tools::Toolbox,
};

const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);
/// Each turn holds a connection and a transcript, and the usual limit is 1,024.
const OPEN_FILES: u64 = 8192;

pub fn run(config: Config) -> Result<()> {
    logging::start()?;
    prepare_process()?;
    // A turn is a millisecond of work amid waiting, so one thread keeps up with hundreds.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(16)
        .build()?;
    let result = runtime.block_on(serve(config));
    runtime.shutdown_background();
    result
}

fn prepare_process() -> Result<()> {
    // Keeps our memory and environment from other processes of the same user.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let Rlimit { current, maximum } = process::getrlimit(Resource::Nofile);
    let current = current.map(|current| current.max(OPEN_FILES.min(maximum.unwrap_or(OPEN_FILES))));
    Ok(process::setrlimit(Resource::Nofile, Rlimit { current, maximum })?)
}

async fn serve(config: Config) -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let workspaces = config.projects.values().map(|project| &project.workspace);
    [&config.data_dir, &config.files_dir]
        .into_iter()
        .chain(workspaces)
        .try_for_each(|dir| make_private_dir(dir))?;
    let store = Embedded::open(&config.data_dir).with_context(|| unusable(&config.data_dir))?;
    let store: Arc<dyn Store> = Arc::new(store);
    let listener = TcpListener::bind(config.listen)
        .await
        .with_context(|| format!("cannot listen on {}", config.listen))?;
    let sandbox = super::sandbox(&config);
    super::print_findings(&config, &sandbox);

    let Config {
        data_dir,
        control_token,
        models,
        budget,
        projects,
        channels,
        files_dir,
        hooks,
        limits,
        backoff,
        transcription,
        web,
        browser,
        lifecycle,
        base,
        skills,
        ..
    } = config;
    let rules =
        RuleBook::new(store.clone(), Library::new(skills, files_dir.join("skill-versions")));
    for project in projects.values() {
        let (trusted, shelf) = rules.with_skills(project).await?;
        let broken = shelf
            .broken
            .iter()
            .map(|(file, why)| format!("the skill {} is not used: {why}", file.display()));
        trusted
            .remarks(project)
            .into_iter()
            .chain(broken)
            .for_each(|remark| println!("In the project `{}`, {remark}.", project.name));
    }
    let sandbox = Arc::new(sandbox);
    let lifecycle = Hooks::new(lifecycle, base, sandbox.clone());
    let engine = Engine {
        gate: Gate::new(models, budget, backoff, store.clone(), Arc::new(jiff::Timestamp::now))?,
        tools: Toolbox::new(
            store.clone(),
            rules.clone(),
            lifecycle,
            sandbox,
            &limits,
            web,
            browser,
        )?,
        rules,
        store: store.clone(),
        limits,
    };
    let webhook_level = hooks.token.as_ref().map(|_| hooks.tools);
    let manager = ChannelManager::start(
        engine,
        Settings { channels, projects, files_dir, webhook_level, backoff, transcription },
    )
    .await?;
    let router = server::router(server::Context {
        store,
        manager: manager.clone(),
        control_token: control_token.map_or_else(|| stored_control_token(&data_dir), Ok)?,
        hooks_token: hooks.token,
    });

    for (channel, code) in manager.owner_codes().await? {
        println!("To become the owner on {channel}, send the bot this in private: /pair {code}");
    }
    println!(
        "Parlor {} is listening on http://{}",
        env!("CARGO_PKG_VERSION"),
        listener.local_addr()?
    );
    tokio::select! {
        result = manager.run() => result.context("cannot read the inbox")?,
        never = server::serve(listener, router) => match never {},
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    let _ = tokio::time::timeout(SHUTDOWN_GRACE, manager.pause_delivery()).await;
    Ok(())
}

fn make_private_dir(dir: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir).with_context(|| unusable(dir))
}

fn unusable(dir: &Path) -> String {
    format!("cannot use {} as uid {}", dir.display(), process::getuid().as_raw())
}

fn stored_control_token(data_dir: &Path) -> Result<Secret> {
    let path = data_dir.join("control-token");
    let mut token = fs::read_to_string(&path).unwrap_or_default();
    if token.trim().is_empty() {
        token = ids::random_code(32)?;
        let mut file =
            fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&path)?;
        writeln!(file, "{token}")?;
    }
    Ok(Secret::new(token.trim()))
}
