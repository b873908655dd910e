//! Runs commands, each under a [`warden`] that confines it and cleans up after it.
//!
//! `docs/security.md` says what holds on which kernel.

mod system;
pub mod warden;

use std::{
    num::NonZeroU8,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{ChildStdout, Command},
    sync::Semaphore,
    time::timeout,
};

use self::{
    system::SystemPaths,
    warden::{Confinement, Landlock, Plan},
};
use crate::config::Project;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// How long the warden may take to end a command that has timed out.
const GRACE: Duration = Duration::from_secs(3);

pub struct Sandbox {
    landlock: Option<Landlock>,
    system: SystemPaths,
    slots: Semaphore,
}

pub struct Job<'a> {
    pub command: &'a str,
    pub cwd: PathBuf,
    pub project: &'a Project,
    pub files: &'a Path,
    pub home: &'a Path,
    pub tmp: &'a Path,
    pub timeout: Duration,
    /// By an owner. It may then run even where it cannot be confined.
    pub approved: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// 128 plus the signal's number, for a command that was killed.
    Exited(i32),
    TimedOut,
}

impl Sandbox {
    /// No command can read `private_paths`, unless it is given one of them to work in.
    pub fn new(landlock_level: Option<u8>, private_paths: Vec<PathBuf>, at_once: usize) -> Self {
        let landlock = Landlock::probe(landlock_level.and_then(NonZeroU8::new))
            .filter(|_| landlock_level != Some(0));
        Self { landlock, system: SystemPaths::new(private_paths), slots: Semaphore::new(at_once) }
    }

    /// What is enforced, for the operator.
    pub fn describe(&self) -> String {
        match self.landlock {
            Some(level) => format!("Sandbox: {level} and seccomp."),
            None => format!("Sandbox: {UNAVAILABLE}"),
        }
    }

    pub fn cannot_confine(&self, project: &Project) -> bool {
        project.sandboxed && self.landlock.is_none()
    }

    /// Passes what the command prints, on either stream, to `output`. Dropping the future ends the
    /// command and all that it started.
    pub async fn run(
        &self,
        job: &Job<'_>,
        output: &mut (dyn FnMut(&[u8]) + Send),
    ) -> Result<Ending> {
        let mut plan = serde_json::to_vec(&self.plan(job).await?)?;
        plan.push(b'\n');
        let _slot = self.slots.acquire().await?;
        // This path is the running program, even after an upgrade has replaced its file.
        let mut warden = Command::new("/proc/self/exe")
            .arg0("parlor")
            .arg(warden::SUBCOMMAND)
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .context("Cannot start the command")?;
        let (mut lifeline, mut printed) =
            warden.stdin.take().zip(warden.stdout.take()).context("no pipes")?;
        lifeline.write_all(&plan).await?;

        let finish = async {
            pump(&mut printed, output).await?;
            warden.wait().await
        };
        if let Ok(status) = timeout(job.timeout, finish).await {
            return Ok(Ending::Exited(status?.code().unwrap_or(128 + libc::SIGKILL)));
        }
        drop(lifeline);
        let _ = timeout(GRACE, pump(&mut printed, output)).await;
        Ok(Ending::TimedOut)
    }

    async fn plan(&self, job: &Job<'_>) -> Result<Plan> {
        let Job { project, files, home, tmp, .. } = *job;
        let confinement = if project.sandboxed && !(job.approved && self.cannot_confine(project)) {
            let landlock = self.landlock.context(UNAVAILABLE)?;
            let system = self.system.current().await?;
            Some(Confinement {
                landlock,
                listable: system.listable,
                readable: [system.readable, project.readable.clone()].concat(),
                writable: [&project.workspace, files, home, tmp].map(Path::to_owned).into(),
                network: project.network,
            })
        } else {
            None
        };
        let (home, tmp) = (home.to_string_lossy(), tmp.to_string_lossy());
        let basics = [
            ("PATH", PATH),
            ("HOME", &home),
            ("TMPDIR", &tmp),
            ("LANG", "C.UTF-8"),
            ("TERM", "dumb"),
        ];
        let basics = basics.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let env = basics.into_iter().chain(project.env.iter().cloned()).collect();
        Ok(Plan { command: job.command.to_owned(), cwd: job.cwd.clone(), env, confinement })
    }
}

const UNAVAILABLE: &str = "each command needs an owner's approval, because this kernel has no Landlock to confine it. \
    It needs Linux 5.13 or later; or set sandbox = \"off\" for the project.";

async fn pump(from: &mut ChildStdout, to: &mut (dyn FnMut(&[u8]) + Send)) -> std::io::Result<()> {
    let mut buffer = vec![0; 16 << 10];
    while let count @ 1.. = from.read(&mut buffer).await? {
        to(&buffer[..count]);
    }
    Ok(())
}
