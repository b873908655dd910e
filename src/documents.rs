//! Runs the parsers, each in a child process that can reach nothing and has little memory and time,
//! so that a bad file costs the server nothing.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use parlor_documents::Request;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    sync::Semaphore,
    time::timeout,
};

use crate::{
    config::Project,
    sandbox::{Access, Job, Sandbox, quote},
};

pub const MAX_FILE_BYTES: u64 = 50 << 20;
const MAX_TEXT_BYTES: usize = 8 << 20;
const MEGABYTES: u64 = 256;
const TIME_LIMIT: Duration = Duration::from_secs(20);
const AT_ONCE: usize = 2;

pub struct Parser {
    sandbox: Arc<Sandbox>,
    program: PathBuf,
    slots: Semaphore,
}

impl Parser {
    pub fn new(sandbox: Arc<Sandbox>) -> Result<Self> {
        Ok(Self { sandbox, program: std::env::current_exe()?, slots: Semaphore::new(AT_ONCE) })
    }

    pub async fn parse(&self, request: &Request, input: impl AsyncRead + Unpin) -> Result<String> {
        let job = Job {
            script: format!(
                "exec {} {}",
                quote(&self.program.to_string_lossy()),
                parlor_documents::SUBCOMMAND
            ),
            cwd: "/".into(),
            access: Access { readable: vec![self.program.clone()], ..Access::default() },
            // It is our own code, and the limits hold all the same.
            is_unconfined: !self.sandbox.can_confine(),
            ..Job::default()
        };
        self.run(job, (serde_json::to_string(request)? + "\n").as_bytes().chain(input)).await
    }

    /// Runs a project's own script on a copy of the file, in a folder under `scratch`.
    pub async fn parse_with(
        &self,
        script: &str,
        project: &Project,
        scratch: &Path,
        extension: &str,
        input: impl AsyncRead + Unpin,
    ) -> Result<String> {
        ensure!(script.starts_with("#!"), "it must start with a #! line");
        fs::create_dir_all(scratch)?;
        let folder = tempfile::tempdir_in(scratch)?;
        let copy = quote(&format!("input.{extension}"));
        let script = format!(
            "printf %s {} > parser && chmod +x parser && cat > {copy} && exec ./parser {copy}",
            quote(script)
        );
        let job = Job {
            script,
            cwd: folder.path().to_owned(),
            env: project.env.iter().filter(|(name, _)| name == "PATH").cloned().collect(),
            access: Access { readable: project.readable.clone(), ..Access::default() },
            is_unconfined: !project.sandboxed,
            ..Job::default()
        };
        self.run(job.with_home(folder.path(), folder.path()), input).await
    }

    async fn run(&self, job: Job, input: impl AsyncRead + Unpin) -> Result<String> {
        let _slot = timeout(TIME_LIMIT, self.slots.acquire())
            .await
            .ok()
            .context("the parsers are busy")??;
        let parse =
            self.sandbox.filter(Job { megabytes: Some(MEGABYTES), ..job }, input, MAX_TEXT_BYTES);
        let mut text = timeout(TIME_LIMIT, parse)
            .await
            .ok()
            .with_context(|| format!("it took over {TIME_LIMIT:?}"))??;
        if text.len() == MAX_TEXT_BYTES {
            text.extend(format!("\n[Cut here, at {} MiB of text.]", MAX_TEXT_BYTES >> 20).bytes());
        }
        Ok(String::from_utf8_lossy(&text).into_owned())
    }
}
