//! Runs commands, parsers, browsers and MCP servers, each under a [`warden`] that confines it and
//! cleans up after it.
//!
//! `docs/security.md` says what holds on which kernel.

mod family;
mod process;
mod system;
mod terminal;
pub mod warden;

use std::{
    fs,
    num::NonZeroU8,
    os::unix::net,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use tokio::{
    io::{self, AsyncRead, AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
};

pub use self::{
    process::{Family, Process},
    terminal::Terminal,
    warden::{Access, Allowance, Keeping, Network, Report},
};
use self::{
    system::SystemPaths,
    warden::{Confinement, Landlock, Plan},
};
use crate::config::{Limits, Project};

pub const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// With these, programs print plainly and wait for no pager or editor.
const ENVIRONMENT: [(&str, &str); 7] = [
    ("PATH", PATH),
    ("LANG", "C.UTF-8"),
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GIT_EDITOR", "true"),
];
const UNAVAILABLE: &str = "this kernel has no Landlock to confine programs. \
    It needs Linux 5.13 or later; or set sandbox = \"off\" for the project";

pub struct Sandbox {
    landlock: Option<Landlock>,
    system: SystemPaths,
    allowance: Allowance,
}

#[derive(Default)]
pub struct Job {
    /// For the shell.
    pub script: String,
    pub cwd: PathBuf,
    /// Beyond the basics. A later value counts.
    pub env: Vec<(String, String)>,
    /// Beyond reading the system's folders.
    pub access: Access,
    pub is_unconfined: bool,
    /// Where that is less than for any command.
    pub megabytes: Option<u64>,
    pub keeping: Option<Keeping>,
}

impl Job {
    /// With the project's workspace, toolchains, variables and network.
    pub fn in_project(project: &Project, script: String) -> Self {
        let network = if project.network { Network::On } else { Network::Off };
        Self {
            script,
            cwd: project.workspace.clone(),
            env: project.env.clone(),
            access: Access {
                readable: project.readable.clone(),
                writable: vec![project.workspace.clone()],
                network,
            },
            is_unconfined: !project.sandboxed,
            ..Self::default()
        }
    }

    pub fn with_home(mut self, home: &Path, tmp: &Path) -> Self {
        let variables = [("HOME", home), ("TMPDIR", tmp)];
        self.env.splice(
            ..0,
            variables.map(|(name, path)| (name.to_owned(), path.to_string_lossy().into_owned())),
        );
        self.access.writable.extend([home, tmp].map(Path::to_owned));
        self
    }
}

impl Sandbox {
    /// No job can read `private_paths`, unless it is given one of them to work in.
    pub fn new(landlock_level: Option<u8>, private_paths: Vec<PathBuf>, limits: &Limits) -> Self {
        let landlock = Landlock::probe(landlock_level.and_then(NonZeroU8::new))
            .filter(|_| landlock_level != Some(0));
        let allowance = Allowance {
            megabytes: limits
                .command_megabytes
                .map_or_else(|| host_megabytes() * 2 / 3, |limit| limit.get().into()),
            processes: limits.command_processes.get(),
        };
        Self { landlock, system: SystemPaths::new(private_paths), allowance }
    }

    /// What is enforced, for the operator.
    pub fn describe(&self) -> String {
        let Allowance { megabytes, processes } = self.allowance;
        let limits = format!("A command may use {megabytes} MB and {processes} processes.");
        match self.landlock {
            Some(level) => format!("Sandbox: {level} and seccomp. {limits}"),
            None => format!(
                "Sandbox: each command needs an owner's approval, because {UNAVAILABLE}. {limits}"
            ),
        }
    }

    pub fn can_confine(&self) -> bool {
        self.landlock.is_some()
    }

    pub async fn on_terminal(&self, job: Job) -> Result<(Process, Terminal)> {
        let (terminal, theirs) = Terminal::open().context("Cannot open a terminal")?;
        Ok((Process::start(&self.plan(job).await?, theirs).await?, terminal))
    }

    /// The socket is the job's standard input and output.
    pub async fn on_socket(&self, job: Job) -> Result<(Process, UnixStream)> {
        let (ours, theirs) = net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        Ok((
            Process::start(&self.plan(job).await?, theirs.into()).await?,
            UnixStream::from_std(ours)?,
        ))
    }

    /// Feeds a job its input, and returns what it prints. One that prints `limit` bytes is ended there.
    pub async fn filter(
        &self,
        job: Job,
        mut input: impl AsyncRead + Unpin,
        limit: usize,
    ) -> Result<Vec<u8>> {
        let (process, mut socket) = self.on_socket(job).await?;
        let ((reader, mut writer), mut output) = (socket.split(), Vec::new());
        // Where either fails, the job has ended, and will say why.
        let write = async {
            let _ = io::copy(&mut input, &mut writer).await;
            let _ = writer.shutdown().await;
            std::future::pending().await
        };
        let mut reader = reader.take(limit as u64);
        tokio::select! { () = write => {}, _ = reader.read_to_end(&mut output) => {} }
        if output.len() < limit
            && let Some(failure) = process.failure().await
        {
            bail!(failure);
        }
        Ok(output)
    }

    async fn plan(&self, job: Job) -> Result<Plan> {
        let Job { script, cwd, env, mut access, is_unconfined, megabytes, keeping } = job;
        let confinement = if is_unconfined {
            None
        } else {
            let (landlock, system) =
                (self.landlock.context(UNAVAILABLE)?, self.system.current().await?);
            access.readable.extend(system.readable);
            Some(Confinement { landlock, listable: system.listable, access })
        };
        let env = ENVIRONMENT
            .iter()
            .map(|&(name, value)| (name.into(), value.into()))
            .chain(env)
            .collect();
        let megabytes = self.allowance.megabytes.min(megabytes.unwrap_or(u64::MAX));
        Ok(Plan {
            script,
            cwd,
            env,
            confinement,
            allowance: Allowance { megabytes, ..self.allowance },
            keeping,
        })
    }
}

/// Makes any text one word for the shell.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// The machine's memory, or the container's or the service's if that is less.
fn host_megabytes() -> u64 {
    let (machine, groups) =
        (rustix::system::sysinfo(), fs::read_to_string("/proc/self/cgroup").unwrap_or_default());
    let ours = Path::new(groups.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or("/"));
    let limit = |group: &Path| {
        fs::read_to_string(format!("/sys/fs/cgroup{}/memory.max", group.display()))
            .ok()?
            .trim()
            .parse()
            .ok()
    };
    ours.ancestors()
        .filter_map(limit)
        .fold(machine.totalram * u64::from(machine.mem_unit), u64::min)
        >> 20
}
