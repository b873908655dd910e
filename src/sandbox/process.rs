use std::{os::fd::OwnedFd, path::Path, process::Stdio};

use anyhow::{Context, Result};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStderr, ChildStdin, Command},
};

use super::{
    family,
    warden::{self, Plan, Report},
};

/// A running job. Dropping it ends the job and all that it started.
pub struct Process {
    warden: Child,
    lifeline: Option<ChildStdin>,
    reports: Lines<BufReader<ChildStderr>>,
}

impl Process {
    pub(super) async fn start(plan: &Plan, line: OwnedFd) -> Result<Self> {
        // This path is the running program, even after an upgrade has replaced its file.
        let mut warden = Command::new("/proc/self/exe")
            .arg0("parlor")
            .arg(warden::SUBCOMMAND)
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(line)
            .stderr(Stdio::piped())
            .spawn()
            .context("Cannot start the command")?;
        let (mut lifeline, reports) =
            warden.stdin.take().zip(warden.stderr.take()).context("no pipes")?;
        lifeline.write_all((serde_json::to_string(plan)? + "\n").as_bytes()).await?;
        Ok(Self { warden, lifeline: Some(lifeline), reports: BufReader::new(reports).lines() })
    }

    pub fn family(&self) -> Family {
        Family(self.warden.id().unwrap_or_default() as i32)
    }

    /// [`Report::Redirected`] follows.
    pub async fn redirect(&mut self, task_folder: &Path) -> Result<()> {
        let line = serde_json::to_string(task_folder)? + "\n";
        Ok(self.lifeline.as_mut().context("it is ending")?.write_all(line.as_bytes()).await?)
    }

    /// Its last reports and its exit code still come.
    pub fn end(&mut self) {
        self.lifeline = None;
    }

    /// `None` once it has ended. Cancel-safe.
    pub async fn next_report(&mut self) -> Option<Report> {
        serde_json::from_str(&self.reports.next_line().await.ok()??).ok()
    }

    /// 128 plus the signal's number, for a command that was killed.
    pub async fn exit_code(&mut self) -> i32 {
        self.warden
            .wait()
            .await
            .ok()
            .and_then(|status| status.code())
            .unwrap_or(128 + libc::SIGKILL)
    }

    /// Waits for the end, and says what went wrong, if anything did.
    pub async fn failure(mut self) -> Option<String> {
        let (mut excess, mut complaint) = (None, None);
        while let Some(report) = self.next_report().await {
            match report {
                Report::Exceeded(why) => excess = Some(why),
                Report::Complaint(text) if !text.is_empty() => complaint = Some(text),
                _ => {}
            }
        }
        let code = self.exit_code().await;
        (code != 0).then(|| excess.or(complaint).unwrap_or(format!("it ended with code {code}")))
    }
}

/// A job's processes, seen from outside.
#[derive(Clone, Copy)]
pub struct Family(i32);

impl Family {
    pub async fn awaits_input(self) -> bool {
        let look = move || family::members(self.0).iter().any(|member| member.awaits_input());
        tokio::task::spawn_blocking(look).await.unwrap_or(false)
    }
}
