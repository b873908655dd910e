mod approval;
mod jobs;
mod rails;
mod session;

use std::{collections::BTreeMap, path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

pub use self::jobs::Jobs;
use self::session::{Session, Standstill};
use super::{Invocation, Manner, Tool};
use crate::{
    level::Level,
    sandbox::{Job, Keeping},
    store::{Outcome, Pause},
};

const FOREGROUND: Duration = Duration::from_secs(60);
const JOB_LIFETIME: Duration = Duration::from_secs(3600);
const LONGEST: Duration = Duration::from_secs(86_400);
/// How long a call stays with a command that then goes on without it.
const START_UP: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_secs(10);

pub const TOOL: Tool = Tool {
    name: "terminal",
    aliases: &[
        "shell",
        "bash",
        "exec",
        "execute",
        "run_command",
        "run",
        "command",
        "safe_shell",
        "run_project",
    ],
    description: "Run a command in a new shell; all it starts ends with it. A background one, or one that awaits input, gets a session_id: give that with input, kill, or alone to poll.",
    parameters: r#"{"type":"object","properties":{
        "command":{"type":"string"},
        "cwd":{"type":"string"},
        "timeout":{"type":"integer","description":"Seconds, default 60"},
        "background":{"type":"boolean"},
        "session_id":{"type":"integer"},
        "input":{"type":"string"},
        "kill":{"type":"boolean"}
    }}"#,
    needs: Level::All,
    manner: Manner::Acts,
    run: |call| Box::pin(run(call)),
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    command: Option<String>,
    cwd: Option<String>,
    env: Option<BTreeMap<String, String>>,
    timeout: Option<f64>,
    background: Option<bool>,
    /// A number, which models also write as a string.
    session_id: Option<Value>,
    input: Option<String>,
    kill: Option<bool>,
}

impl Arguments {
    fn timeout_or(&self, default: Duration) -> Duration {
        let given = self.timeout.filter(|seconds| *seconds > 0.0);
        given.map_or(default, |seconds| Duration::from_secs_f64(seconds.min(LONGEST.as_secs_f64())))
    }
}

async fn run(call: Invocation<'_>) -> Result<Outcome> {
    let arguments: Arguments = call.arguments()?;
    let id = arguments.session_id.as_ref().map(|id| id.to_string().replace('"', ""));
    match (&arguments.command, id) {
        (Some(_), Some(id)) if call.toolbox.jobs.find(call.caller, &id).is_ok() => {
            bail!("Wrong arguments: to type into a session, give `input` and no `command`.")
        }
        (Some(command), _) => start(call, command, &arguments).await,
        (None, Some(id)) => resume(call, &id, &arguments).await,
        (None, None) => {
            bail!("Wrong arguments: give a `command`, or the `session_id` of one that runs.")
        }
    }
}

async fn start(call: Invocation<'_>, command: &str, arguments: &Arguments) -> Result<Outcome> {
    ensure!(!command.contains('\0'), "A command cannot hold a NUL character.");
    let (Invocation { caller, toolbox, .. }, env) = (call, arguments.env.iter().flatten());
    let setting = arguments
        .cwd
        .iter()
        .map(|cwd| format!("cd {cwd}\n"))
        .chain(env.clone().map(|(name, value)| format!("{name}={value}\n")));
    if let Some(question) = ask_first(call, setting.collect(), command)? {
        return Ok(question);
    }
    let ([files, home, tmp], recording) = (caller.own_dirs()?, call.recording());
    let mut job = Job::in_project(&caller.project, rails::script(command)).with_home(&home, &tmp);
    let cwd = Path::new(arguments.cwd.as_deref().unwrap_or_default());
    job.cwd =
        cwd.strip_prefix("~").map_or_else(|_| job.cwd.join(cwd), |in_home| home.join(in_home));
    job.env.extend(env.map(|(name, value)| (name.clone(), value.clone())));
    job.access.writable.push(files);
    job.is_unconfined |= call.approved && !toolbox.sandbox.can_confine();
    job.keeping = Some(Keeping {
        workspace: caller.project.workspace.clone(),
        task_folder: recording.task_folder(),
        trash: caller.trash(),
    });

    let is_background = arguments.background == Some(true);
    let (patience, lifetime) = match is_background {
        true => (START_UP, arguments.timeout_or(JOB_LIFETIME)),
        false => (arguments.timeout_or(FOREGROUND), JOB_LIFETIME),
    };
    if is_background {
        toolbox.jobs.make_room(caller)?;
    }
    let _slot = toolbox.jobs.slots.acquire().await?;
    let (process, terminal) = toolbox.sandbox.on_terminal(job).await?;
    let session = Session::start(caller, command, is_background, process, terminal, recording);
    toolbox.jobs.track(&session);
    let ends_with_the_turn = session.stop.clone().drop_guard();

    let standstill = session.attend(patience).await;
    let id = match standstill {
        Standstill::Ended => None,
        Standstill::OutOfPatience if !is_background => {
            session
                .end(format!("timed out after {} s, and was ended", patience.as_secs_f64()))
                .await;
            None
        }
        _ => Some(toolbox.jobs.adopt(&session, lifetime)?),
    };
    ends_with_the_turn.disarm();
    Ok(session.outcome(id, standstill))
}

async fn resume(call: Invocation<'_>, id: &str, arguments: &Arguments) -> Result<Outcome> {
    let (id, session) = call.toolbox.jobs.find(call.caller, id)?;
    if arguments.kill == Some(true) {
        session.end("ended".into()).await;
    } else if let Some(input) = &arguments.input {
        if let Some(question) =
            ask_first(call, format!("# Typed into: {}\n", session.title), input)?
        {
            return Ok(question);
        }
        session.type_in(input, call.recording()).await.context("Cannot type that")?;
    }
    let standstill = session.attend(arguments.timeout_or(POLL)).await;
    if standstill == Standstill::Ended {
        call.toolbox.jobs.forget(id);
    }
    Ok(session.outcome(Some(id), standstill))
}

/// The request for an owner's approval, if this needs one.
fn ask_first(call: Invocation<'_>, setting: String, command: &str) -> Result<Option<Outcome>> {
    let project = &call.caller.project;
    let is_unconfined = project.sandboxed && !call.toolbox.sandbox.can_confine();
    if call.approved || !(is_unconfined || approval::is_listed(command, &project.approve)) {
        return Ok(None);
    }
    ensure!(
        call.caller.is_person,
        "Not run: it needs an owner's approval, which this task cannot ask for."
    );
    let warning = if is_unconfined { "# No sandbox\n" } else { "" };
    Ok(Some(Outcome {
        output: "Not run yet: an owner has been asked to approve it. Do not try another way."
            .into(),
        pause: Some(Pause::Approval {
            command: format!("{warning}{setting}{command}"),
            arguments: call.arguments.to_owned(),
        }),
        ..Outcome::default()
    }))
}
