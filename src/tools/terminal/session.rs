//! One command on its terminal. A task of its own follows it to its end, so that its output and its
//! changes are recorded even when no call is waiting, or the turn has been stopped.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use parking_lot::Mutex;
use parlor_channel::{redact, text::shorten};
use tokio::{task::spawn_blocking, time::timeout};
use tokio_util::sync::CancellationToken;

use crate::{
    changes::{Recording, Taken},
    sandbox::{Family, Process, Report, Terminal},
    store::Outcome,
    tools::{Caller, output::Output},
};

const SHOWN_BYTES: usize = 4096;
const MAX_PRINTED_BYTES: usize = 1 << 30;
/// After this much silence, a command may be waiting for input.
const QUIET: Duration = Duration::from_millis(300);
/// For ending a command, and for it to take input.
const GRACE: Duration = Duration::from_secs(3);
const DENIALS: [&str; 2] = ["Permission denied", "Operation not permitted"];

pub struct Session {
    pub caller: Caller,
    pub title: String,
    pub is_background: bool,
    pub stop: CancellationToken,
    ended: CancellationToken,
    terminal: Terminal,
    family: Family,
    started: Instant,
    news: Mutex<News>,
}

/// What the model has yet to hear.
struct News {
    printed: Output,
    last_activity: Instant,
    notes: Vec<String>,
    /// Why we ended it.
    cause: Option<String>,
    exit_code: Option<i32>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Standstill {
    Ended,
    AwaitsInput,
    OutOfPatience,
}

impl Session {
    pub fn start(
        caller: &Caller,
        command: &str,
        is_background: bool,
        process: Process,
        terminal: Terminal,
        recording: Recording,
    ) -> Arc<Self> {
        let (printed, now) = (Output::new(caller.clone(), SHOWN_BYTES), Instant::now());
        let session = Arc::new(Self {
            caller: caller.clone(),
            title: shorten(&redact(command.replace('\n', "; ")), 80).into_owned(),
            is_background,
            stop: CancellationToken::new(),
            ended: CancellationToken::new(),
            terminal,
            family: process.family(),
            started: now,
            news: Mutex::new(News {
                printed,
                last_activity: now,
                notes: Vec::new(),
                cause: None,
                exit_code: None,
            }),
        });
        let followed = session.clone();
        tokio::spawn(async move {
            let _at_the_end = followed.ended.clone().drop_guard();
            let (exit_code, ()) =
                tokio::join!(followed.follow(process, recording), followed.read_output());
            followed.news.lock().exit_code = Some(exit_code);
        });
        session
    }

    pub fn belongs_to(&self, caller: &Caller) -> bool {
        self.caller.audience_dir == caller.audience_dir
            && self.caller.project.name == caller.project.name
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    pub async fn attend(&self, patience: Duration) -> Standstill {
        let watch = async {
            while timeout(QUIET, self.ended.cancelled()).await.is_err() {
                let is_quiet = self.news.lock().last_activity.elapsed() >= QUIET;
                if is_quiet
                    && (self.terminal.takes_single_keys() || self.family.awaits_input().await)
                {
                    return Standstill::AwaitsInput;
                }
            }
            Standstill::Ended
        };
        timeout(patience, watch).await.unwrap_or(Standstill::OutOfPatience)
    }

    /// Presses Enter after it, unless it ends in a control key.
    pub async fn type_in(&self, input: &str) -> Result<()> {
        let enter = if input.ends_with(char::is_control) { "" } else { "\r" };
        let keys = input.replace("\r\n", "\r").replace('\n', "\r") + enter;
        self.news.lock().last_activity = Instant::now();
        if !self.has_ended() {
            timeout(GRACE, self.terminal.write(keys.as_bytes())).await??;
        }
        Ok(())
    }

    pub async fn end(&self, cause: String) {
        if !self.has_ended() {
            self.news.lock().cause.get_or_insert(cause);
            self.stop.cancel();
            let _ = timeout(GRACE, self.ended.cancelled()).await;
        }
    }

    /// What has happened since the last call.
    pub fn outcome(&self, id: Option<u32>, standstill: Standstill) -> Outcome {
        let mut news = self.news.lock();
        let outcome =
            std::mem::replace(&mut news.printed, Output::new(self.caller.clone(), SHOWN_BYTES))
                .finish();
        let printed = as_displayed(&outcome.output);
        let state = match (&news.cause, news.exit_code, id) {
            (Some(cause), ..) => Some(cause.clone()),
            (_, Some(0), None) if !printed.is_empty() => None,
            (_, Some(code), _) => Some(format!("exit code {code}")),
            (.., Some(id)) if standstill == Standstill::AwaitsInput => {
                Some(format!("waiting for input; session_id {id}"))
            }
            (.., id) => id.map(|id| {
                format!(
                    "still running after {} s; session_id {id}",
                    self.started.elapsed().as_secs()
                )
            }),
        };
        let was_denied =
            news.exit_code != Some(0) && DENIALS.iter().any(|denial| printed.contains(denial));
        let hint = (was_denied && self.caller.project.sandboxed).then(|| self.sandbox_hint());
        let notes = news.notes.drain(..).chain(state).chain(hint).map(|note| format!("[{note}]"));
        let lines: Vec<_> =
            (!printed.is_empty()).then_some(printed).into_iter().chain(notes).collect();
        Outcome { output: lines.join("\n"), ..outcome }
    }

    fn sandbox_hint(&self) -> String {
        let Caller { project, audience_dir, .. } = &self.caller;
        format!(
            "The sandbox lets commands read system folders, and write only in {}, $HOME, $TMPDIR and {}.{}",
            project.workspace.display(),
            audience_dir.join("files").display(),
            if project.network { "" } else { " The network is off." },
        )
    }

    async fn read_output(&self) {
        let (mut buffer, mut total) = (vec![0; 4096], 0);
        while let Ok(count @ 1..) = self.terminal.read(&mut buffer).await {
            let mut news = self.news.lock();
            news.printed.push(&buffer[..count]);
            (news.last_activity, total) = (Instant::now(), total + count);
            if total > MAX_PRINTED_BYTES {
                news.cause.get_or_insert_with(|| "ended: it printed over 1 GiB".into());
                self.stop.cancel();
            }
        }
    }

    /// Returns the exit code.
    async fn follow(&self, mut process: Process, mut recording: Recording) -> i32 {
        let note = |text: &str| self.news.lock().notes.push(redact(text.to_owned()));
        let (mut is_stopping, mut trash) = (false, None);
        loop {
            let report = tokio::select! {
                report = process.next_report() => report,
                () = self.stop.cancelled(), if !is_stopping => {
                    is_stopping = true;
                    process.end();
                    continue;
                }
            };
            match report {
                Some(Report::Touching(path, version)) => recording.before(path, version),
                Some(Report::Overflowed) => recording.incomplete(),
                Some(Report::Trashed(Taken::Moved)) => trash = Some(self.caller.trash()),
                Some(Report::Trashed(Taken::NoRoom)) => {
                    note("Some files were too much for the trash, and are gone for good.")
                }
                Some(Report::Exceeded(why)) => {
                    self.news.lock().cause = Some(format!("ended: {why}"))
                }
                Some(Report::EndedStragglers) => {
                    note("What the command left running was ended. For a job, set `background`.")
                }
                Some(Report::Complaint(text)) => note(&text),
                None => break,
            }
        }
        trash.map(|trash| spawn_blocking(move || trash.discard_old()));
        if !recording.is_empty() {
            let _ = spawn_blocking(|| recording.finish()).await;
        }
        process.exit_code().await
    }
}

/// Without colours, and with only the last state of a line that was drawn over, as progress bars are.
fn as_displayed(printed: &str) -> String {
    let plain = anstream::adapter::strip_str(&printed.replace('\0', " ")).to_string();
    let lines = plain
        .split('\n')
        .map(|line| line.trim_end_matches('\r').rsplit('\r').next().unwrap_or_default());
    lines.collect::<Vec<_>>().join("\n").trim_end().to_owned()
}
