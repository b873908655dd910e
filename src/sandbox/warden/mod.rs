//! The small process that stands between the server and one command.
//!
//! 1. It reads a [`Plan`] from standard input, which the server then holds open. Standard output is
//!    the command's terminal or socket, and standard error takes our [`Report`]s.
//! 2. It drops every capability, and starts a shell under Landlock ([`files`]) and seccomp
//!    ([`filter`]).
//! 3. It decides the system calls that neither can judge alone ([`broker`]), and saves files just
//!    before they change ([`witness`]).
//! 4. When the shell exits, a limit is passed or its input closes, it ends every process that the
//!    command started ([`children`]). So a stop, and even the server's death, leave nothing running.

mod bpf;
mod broker;
mod call;
mod children;
mod files;
mod filter;
mod plan;
mod witness;

use std::{
    fs,
    io::{self, IsTerminal, Read, Write},
    os::{fd::OwnedFd, unix::process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, ChildStderr, Command, ExitCode, Stdio},
    sync::Arc,
    thread,
};

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;
use rustix::{
    process::{self, DumpableBehavior, Pid},
    thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs},
};

use self::witness::Witness;
pub use self::{
    files::Landlock,
    plan::{Access, Allowance, Confinement, Keeping, Network, Plan, Report},
};

pub const SUBCOMMAND: &str = "warden";
/// What shells report for a command that could not be run.
const NOT_RUN: u8 = 126;
const COMPLAINT_BYTES: usize = 1500;

pub fn main() -> ExitCode {
    ExitCode::from(watch().unwrap_or_else(|error| {
        Report::Complaint(format!("Cannot run the command: {error:#}")).send();
        NOT_RUN
    }))
}

fn watch() -> Result<u8> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let Plan { script, cwd, env, confinement, allowance, keeping } = serde_json::from_str(&line)?;

    process::setsid()?;
    process::set_child_subreaper(Some(process::getpid()))?;
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    std::env::set_current_dir(&cwd).with_context(|| format!("no folder {}", cwd.display()))?;

    let is_witnessed = keeping.is_some();
    let witness = Arc::new(Mutex::new(keeping.map(Witness::new).transpose()?));
    let (mut shell, requests) = spawn(shell(env), confinement.as_ref(), is_witnessed)?;
    if let Some(requests) = requests {
        let witness = witness.clone();
        thread::spawn(move || broker::serve(&requests, confinement.as_ref(), &witness));
    }
    // Should memory run out between two checks, the kernel picks the command and not the server.
    let _ = fs::write(format!("/proc/{}/oom_score_adj", shell.id()), "1000");
    let complaint = shell.stderr.take().map(|errors| thread::spawn(|| last_words(errors)));
    thread::spawn(move || children::enforce(allowance));
    thread::spawn(move || {
        for task_folder in
            io::stdin().lines().map_while(|line| serde_json::from_str::<PathBuf>(&line.ok()?).ok())
        {
            let _ = witness.lock().as_mut().map(|witness| witness.redirect(&task_folder));
        }
        children::kill_all();
    });

    // By pipe, since anyone can list a process's arguments. The hang-up at the shell's exit would
    // cut off the far side of `>(…)`.
    let script = format!("trap '' HUP; exec <&1\n{script}");
    shell.stdin.take().context("no pipe")?.write_all(script.as_bytes())?;
    let code = children::wait_for(Pid::from_child(&shell))?;
    if children::clear_away() {
        Report::EndedStragglers.send();
    }
    if let Some(Ok(text)) = complaint.map(thread::JoinHandle::join) {
        Report::Complaint(text).send();
    }
    Ok(code)
}

fn shell(env: Vec<(String, String)>) -> Command {
    let mut shell =
        Command::new(if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" });
    let (line, has_terminal) = (io::stdout(), io::stdout().is_terminal());
    let errors = if has_terminal { io::stdout().into() } else { Stdio::piped() };
    // Sourced, since bash can crash when a script that it is still reading redirects its input.
    shell.args(["-c", ". /dev/stdin"]).env_clear().envs(env).stdin(Stdio::piped()).stderr(errors);
    #[expect(unsafe_code)]
    // SAFETY: these are plain system calls, which are allowed between fork and exec. In a session
    // of its own, the command cannot join our process group and signal it.
    unsafe {
        shell.pre_exec(move || {
            process::setsid()?;
            Ok(if has_terminal { process::ioctl_tiocsctty(&line) } else { Ok(()) }?)
        });
    }
    shell
}

/// Returns the shell, and where its requests to the broker arrive.
fn spawn(
    mut shell: Command,
    confinement: Option<&Confinement>,
    is_witnessed: bool,
) -> Result<(Child, Option<OwnedFd>)> {
    if confinement.is_some() {
        // With no new privileges, even root gains no capability back at exec.
        let none = CapabilitySet::empty();
        set_capabilities(
            None,
            CapabilitySets { effective: none, permitted: none, inheritable: none },
        )?;
    }
    set_no_new_privs(true)?;

    // Both restrictions bind one thread and its children. The thread is gone before the shell is
    // given its command, and the rest of the warden stays outside.
    let confine = || {
        confinement.map(files::restrict).transpose().context("Landlock failed")?;
        let requests = match filter::policy(confinement, is_witnessed).install() {
            // Only undo depends on it then.
            Err(_) if confinement.is_none() => None,
            installed => Some(installed.context("seccomp failed")?),
        };
        Ok((shell.spawn()?, requests))
    };
    thread::scope(|scope| scope.spawn(confine).join()).map_err(|_| anyhow!("a panic"))?
}

fn last_words(mut errors: ChildStderr) -> String {
    let (mut tail, mut buffer) = (Vec::new(), [0; 4096]);
    while let Ok(count @ 1..) = errors.read(&mut buffer) {
        tail.extend(&buffer[..count]);
        tail.drain(..tail.len().saturating_sub(COMPLAINT_BYTES));
    }
    String::from_utf8_lossy(&tail).trim().to_owned()
}
