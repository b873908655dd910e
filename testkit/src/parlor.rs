use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::eventually;

/// The real program, in a folder of its own and with a bare environment.
pub struct Parlor {
    binary: PathBuf,
    home: TempDir,
    pub env: Vec<(String, String)>,
    process: Option<Child>,
    url: String,
}

impl Parlor {
    pub fn new(binary: impl AsRef<Path>) -> Self {
        let env =
            [("PARLOR_LISTEN", "127.0.0.1:0"), ("PARLOR_LOG", "info,parlor=debug"), ("TZ", "UTC")];
        let env = env.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        Self {
            binary: binary.as_ref().to_owned(),
            home: TempDir::new().unwrap(),
            env,
            process: None,
            url: String::new(),
        }
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.home.path().canonicalize().unwrap().join(relative)
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn read(&self, relative: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(relative)).unwrap_or_default()).into_owned()
    }

    /// All that the server has printed, over every start.
    pub fn log(&self) -> String {
        self.read("log")
    }

    /// Runs to its end, and returns whether it succeeded and what it printed.
    pub fn run(&self, arguments: &[&str]) -> (bool, String) {
        let output = self.command().args(arguments).output().unwrap();
        (
            output.status.success(),
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned(),
        )
    }

    pub async fn start(&mut self) {
        let earlier = self.log().len();
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        let mut process =
            self.command().stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        let listening = eventually("the server to listen", || {
            let log = self.log();
            let url = log[earlier..]
                .split_once("listening on ")
                .and_then(|(_, rest)| rest.split_once('\n'));
            url.map(|(url, _)| Ok(url.to_owned())).or_else(|| process.try_wait().unwrap().map(Err))
        });
        self.url = listening.await.expect("the server exited");
        self.process = Some(process);
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.url)
    }

    pub fn id(&self) -> u32 {
        self.process.as_ref().unwrap().id()
    }

    /// SIGKILL.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    /// SIGTERM.
    pub async fn terminate(&mut self) -> ExitStatus {
        let process = self.process.as_mut().unwrap();
        kill_process(Pid::from_child(process), Signal::TERM).unwrap();
        let status = eventually("the server to exit", || process.try_wait().unwrap()).await;
        self.process = None;
        status
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.binary);
        command.current_dir(self.path("")).env_clear().envs(self.env.clone()).stdin(Stdio::null());
        command
    }
}

impl Drop for Parlor {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("The server's log:\n{}", self.log());
        }
    }
}
