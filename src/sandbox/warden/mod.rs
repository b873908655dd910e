//! The small process that stands between the server and one command.
//!
//! 1. It reads a [`Plan`] from standard input, which the server then holds open.
//! 2. It drops every capability, and starts a shell under Landlock ([`files`]) and seccomp
//!    ([`filter`]).
//! 3. It decides the system calls that neither can judge alone ([`broker`]).
//! 4. When the shell exits or its input closes, it ends every process that the command started
//!    ([`family`]). So a timeout, a stop and even the server's death leave nothing running.

mod bpf;
mod broker;
mod family;
mod files;
mod filter;

use std::{
    io::{self, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitCode, Stdio},
    thread,
};

use anyhow::{Context, Result, anyhow};
use rustix::{
    process::{self, DumpableBehavior, Pid},
    thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs},
};
use serde::{Deserialize, Serialize};

pub use self::files::Landlock;

pub const SUBCOMMAND: &str = "warden";
/// What shells report for a command that could not be run.
const NOT_RUN: u8 = 126;

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub command: String,
    pub cwd: PathBuf,
    /// The whole environment.
    pub env: Vec<(String, String)>,
    pub confinement: Option<Confinement>,
}

#[derive(Serialize, Deserialize)]
pub struct Confinement {
    pub landlock: Landlock,
    pub listable: Vec<PathBuf>,
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    pub network: bool,
}

pub fn main() -> ExitCode {
    ExitCode::from(watch().unwrap_or_else(|error| {
        let _ = writeln!(io::stdout(), "Cannot run the command: {error:#}");
        NOT_RUN
    }))
}

fn watch() -> Result<u8> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let Plan { command, cwd, env, confinement } = serde_json::from_str(&line)?;

    process::setsid()?;
    process::set_child_subreaper(Some(process::getpid()))?;
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    std::env::set_current_dir(&cwd).with_context(|| format!("no folder {}", cwd.display()))?;

    let mut shell = shell(env);
    let mut shell = match confinement {
        Some(confinement) => spawn_confined(shell, confinement)?,
        None => shell.spawn()?,
    };
    // By pipe, since anyone can list a process's arguments.
    let script = format!("eval '{}' </dev/null\n", command.replace('\'', r"'\''"));
    shell.stdin.take().context("no pipe")?.write_all(script.as_bytes())?;

    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        family::kill_all();
    });
    let code = family::wait_for(Pid::from_child(&shell))?;
    if family::clear_away() {
        let _ = writeln!(io::stdout(), "[Processes that the command left running were ended.]");
    }
    Ok(code)
}

fn shell(env: Vec<(String, String)>) -> Command {
    let mut shell =
        Command::new(if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" });
    shell.env_clear().envs(env).stdin(Stdio::piped()).stderr(io::stdout());
    #[expect(unsafe_code)]
    // SAFETY: `setsid` is one system call, which is allowed between fork and exec. In a session of
    // its own, the command cannot join our process group and signal it.
    unsafe {
        shell.pre_exec(|| Ok(process::setsid().map(drop)?));
    }
    shell
}

fn spawn_confined(mut shell: Command, confinement: Confinement) -> Result<Child> {
    // With no new privileges, even root gains no capability back at exec.
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    set_no_new_privs(true)?;

    // Both restrictions bind one thread and its children. The thread is gone before the shell is
    // given its command, and the rest of the warden stays outside.
    let confine = || {
        files::restrict(&confinement).context("Landlock failed")?;
        let requests = filter::policy(&confinement).install().context("seccomp failed")?;
        anyhow::Ok((shell.spawn()?, requests))
    };
    let (child, requests) =
        thread::scope(|scope| scope.spawn(confine).join()).map_err(|_| anyhow!("a panic"))??;
    thread::spawn(move || broker::serve(&requests, &confinement.writable));
    Ok(child)
}
