//! One command on its terminal. A task of its own follows it to its end, so that its output and its
//! changes are recorded even when no call is waiting, or the turn has been stopped.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use parlor_channel::{redact, text::shorten};
use tokio::{
    sync::{mpsc, oneshot},
    task::spawn_blocking,
    time::timeout,
};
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
const LONG_QUIET: Duration = Duration::from_secs(3);
const MAX_LINE_BYTES: usize = 4096;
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
    pub started: Instant,
    news: Mutex<News>,
    handovers: mpsc::Sender<Handover>,
}

/// The next recording, and what to drop once it is in use.
type Handover = (Recording, oneshot::Sender<()>);

/// What the model has yet to hear.
struct News {
    printed: Output,
    last_activity: Instant,
    /// `None` if nothing has been printed.
    ends_like_a_prompt: Option<bool>,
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
        let (handovers, receiver) = mpsc::channel(1);
        let session = Arc::new(Self {
            caller: caller.clone(),
            title: shorten(&redact(command.replace('\n', "; ")), 80).into_owned(),
            is_background,
            stop: CancellationToken::new(),
            ended: CancellationToken::new(),
            terminal,
            family: process.family(),
            started: now,
            handovers,
            news: Mutex::new(News {
                printed,
                last_activity: now,
                ends_like_a_prompt: None,
                notes: Vec::new(),
                cause: None,
                exit_code: None,
            }),
        });
        let followed = session.clone();
        tokio::spawn(async move {
            let _at_the_end = followed.ended.clone().drop_guard();
            let (exit_code, ()) =
                tokio::join!(followed.follow(process, recording, receiver), followed.read_output());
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
                if self.awaits_input().await {
                    return Standstill::AwaitsInput;
                }
            }
            Standstill::Ended
        };
        timeout(patience, watch).await.unwrap_or(Standstill::OutOfPatience)
    }

    /// A plain read can be seen. For a program that polls there are only signs, which count once.
    async fn awaits_input(&self) -> bool {
        let (quiet_for, ends_like_a_prompt) = {
            let news = self.news.lock();
            (news.last_activity.elapsed(), news.ends_like_a_prompt)
        };
        let has_signs = ends_like_a_prompt.is_some_and(|ends_so| {
            self.terminal.takes_single_keys() || (ends_so && quiet_for >= LONG_QUIET)
        });
        quiet_for >= QUIET && (has_signs || self.family.awaits_input().await)
    }

    /// Presses Enter after it, unless it ends in a control key. What changes from here on goes
    /// into this recording, since it is the doing of whoever types.
    pub async fn type_in(&self, input: &str, recording: Recording) -> Result<()> {
        let fits = self.terminal.takes_single_keys()
            || input.lines().all(|line| line.len() < MAX_LINE_BYTES);
        ensure!(fits, "a terminal takes lines of under {MAX_LINE_BYTES} bytes; use a file");
        let (done, handed_over) = oneshot::channel();
        let _ = self.handovers.send((recording, done)).await;
        let _ = timeout(GRACE, handed_over).await;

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
        news.ends_like_a_prompt = None;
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
            let line = buffer[..count].strip_suffix(b" ").unwrap_or(&buffer[..count]);
            news.ends_like_a_prompt = Some(
                [":", "?", ">", "]", "：", "？"].iter().any(|end| line.ends_with(end.as_bytes())),
            );
            (news.last_activity, total) = (Instant::now(), total + count);
            if total > MAX_PRINTED_BYTES {
                news.cause.get_or_insert_with(|| "ended: it printed over 1 GiB".into());
                self.stop.cancel();
            }
        }
    }

    /// Returns the exit code.
    async fn follow(
        &self,
        mut process: Process,
        mut recording: Recording,
        mut handovers: mpsc::Receiver<Handover>,
    ) -> i32 {
        let note = |text: &str| self.news.lock().notes.push(redact(text.to_owned()));
        let (mut is_stopping, mut has_trash, mut handover) = (false, false, None);
        loop {
            let report = tokio::select! {
                report = process.next_report() => report,
                () = self.stop.cancelled(), if !is_stopping => {
                    is_stopping = true;
                    process.end();
                    continue;
                }
                Some((next, done)) = handovers.recv(), if handover.is_none() => {
                    handover = process.redirect(&next.task_folder()).await.ok().and(Some((next, done)));
                    continue;
                }
            };
            match report {
                Some(Report::Touching(path, version)) => recording.before(path, version),
                Some(Report::Carrying(from, to)) => recording.carry(from, to),
                Some(Report::Overflowed) => recording.incomplete(),
                Some(Report::Redirected) => {
                    if let Some((next, _done)) = handover.take() {
                        finish(std::mem::replace(&mut recording, next)).await;
                    }
                }
                Some(Report::Trashed(_, Taken::Moved)) => has_trash = true,
                Some(Report::Trashed(path, Taken::NoRoom)) => note(&format!(
                    "The trash had no room for {path}, and maybe more: that is gone for good."
                )),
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
        if has_trash {
            let trash = self.caller.trash();
            spawn_blocking(move || trash.discard_old());
        }
        finish(recording).await;
        process.exit_code().await
    }
}

async fn finish(recording: Recording) {
    if !recording.is_empty() {
        let _ = spawn_blocking(|| recording.finish()).await;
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
