use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::{Invocation, Tool, approval, output::Output};
use crate::{
    level::Level,
    sandbox::{Ending, Job},
    store::{Outcome, Pause},
};

const DEFAULT_SECONDS: f64 = 60.0;
const MAX_SECONDS: f64 = 3600.0;
const MAX_OUTPUT_BYTES: usize = 4096;
const DENIALS: [&str; 2] = ["Permission denied", "Operation not permitted"];

pub const TOOL: Tool = Tool {
    name: "terminal",
    description: "Run a shell command in the workspace. It gets no input, and all that it starts ends with it. Each call has a new shell.",
    parameters: r#"{"type":"object","properties":{
        "command":{"type":"string"},
        "cwd":{"type":"string"},
        "timeout":{"type":"integer","description":"Seconds, default 60"}
    },"required":["command"]}"#,
    needs: Level::All,
    has_effects: true,
    run: |call| Box::pin(run(call)),
};

#[derive(Deserialize)]
struct Arguments {
    command: String,
    cwd: Option<String>,
    timeout: Option<f64>,
}

async fn run(call: Invocation<'_>) -> Result<Outcome> {
    let Arguments { command, cwd, timeout } = call.arguments()?;
    ensure!(!command.contains('\0'), "A command cannot hold a NUL character.");
    let seconds =
        timeout.filter(|seconds| *seconds > 0.0).unwrap_or(DEFAULT_SECONDS).min(MAX_SECONDS);
    let project = &call.caller.project;
    let unconfined = call.toolbox.sandbox.cannot_confine(project);
    if !call.approved && (unconfined || approval::is_listed(&command, &project.approve)) {
        ensure!(
            call.caller.is_person,
            "Not run: it needs an owner's approval, which this task cannot ask for."
        );
        let warning = unconfined.then(|| "# No sandbox\n".to_owned());
        let shown = warning
            .into_iter()
            .chain(cwd.map(|cwd| format!("cd {cwd}\n")))
            .chain([command])
            .collect();
        return Ok(Outcome {
            output: "Not run yet: an owner has been asked to approve it. Do not try another way."
                .into(),
            pause: Some(Pause::Approval { command: shown, arguments: call.arguments.to_owned() }),
            ..Outcome::default()
        });
    }
    let [files, home, tmp] = &call.caller.own_dirs()?;
    let cwd = std::path::Path::new(cwd.as_deref().unwrap_or_default());
    let job = Job {
        command: &command,
        cwd: cwd
            .strip_prefix("~")
            .map_or_else(|_| project.workspace.join(cwd), |in_home| home.join(in_home)),
        project,
        files,
        home,
        tmp,
        timeout: Duration::from_secs_f64(seconds),
        approved: call.approved,
    };
    let mut printed = Output::new(call.caller, MAX_OUTPUT_BYTES);
    let ending = call.toolbox.sandbox.run(&job, &mut |bytes| printed.push(bytes)).await?;

    let outcome = printed.finish();
    let output = &outcome.output;
    let mut lines =
        Vec::from_iter(Some(output.trim_end().to_owned()).filter(|output| !output.is_empty()));
    match ending {
        Ending::Exited(0) if !lines.is_empty() => {}
        Ending::Exited(code) => lines.push(format!("[exit code {code}]")),
        Ending::TimedOut => lines.push(format!("[timed out after {seconds} s, and was ended]")),
    }
    if project.sandboxed
        && ending != Ending::Exited(0)
        && DENIALS.iter().any(|denial| output.contains(denial))
    {
        lines.push(format!(
            "[The sandbox lets commands read system folders, and write only in {}, $HOME, $TMPDIR and {}.{}]",
            project.workspace.display(),
            files.display(),
            if project.network { "" } else { " The network is off." },
        ));
    }
    Ok(Outcome { output: lines.join("\n"), ..outcome })
}
