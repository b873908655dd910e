//! The tools, and the one path that every call takes: look-up, rights, running, output and audit.

mod audit;
mod browser;
mod caller;
mod catalogue;
mod deadline;
mod edit;
mod excerpt;
mod exchange;
mod feedback;
mod file_reader;
mod glob;
mod grep;
mod invocation;
mod mcp;
mod output;
mod picture;
mod remembering;
mod scope;
mod skill;
mod terminal;
mod todo;
mod trash;
mod undo;
mod vetting;
mod walk;
mod web;
mod write;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use tokio::sync::Semaphore;

use self::{
    audit::Audit,
    catalogue::Tool,
    deadline::Deadline,
    invocation::{Content, Invocation},
    terminal::Jobs,
};
pub use self::{
    caller::Caller,
    catalogue::{Catalogue, Manner},
    picture::picture_in,
    todo::checklist,
    undo::{Revised, Revision},
};
use crate::{
    browser::Browsers,
    changes::Claims,
    config::{BrowserConfig, Limits, WebConfig},
    documents::Parser,
    hooks::Hooks,
    mcp::Servers,
    model::ToolCall,
    rules::RuleBook,
    sandbox::Sandbox,
    store::{Outcome, Store, Todo, Verdict},
    web::Web,
};

/// Half of the blocking threads, which transcripts and DNS need too.
const FILE_TOOLS_AT_ONCE: usize = 8;

/// A call that takes longer may have needed much memory.
const SLOW: Duration = Duration::from_millis(100);

pub struct Toolbox {
    pub catalogue: Catalogue,
    pub jobs: Jobs,
    pub hooks: Arc<Hooks>,
    store: Arc<dyn Store>,
    rules: RuleBook,
    sandbox: Arc<Sandbox>,
    claims: Arc<Claims>,
    file_slots: Arc<Semaphore>,
    parser: Parser,
    web: Arc<Web>,
    browsers: Browsers,
    mcp: Servers,
}

impl Toolbox {
    pub fn new(
        store: Arc<dyn Store>,
        rules: RuleBook,
        hooks: Arc<Hooks>,
        sandbox: Arc<Sandbox>,
        limits: &Limits,
        web: WebConfig,
        browser: BrowserConfig,
    ) -> Result<Self> {
        let (web, idle) = (Arc::new(Web::new(web)?), limits.helper_idle_seconds.0);
        Ok(Self {
            catalogue: Catalogue::new()?,
            jobs: Jobs::new(limits.commands.get()),
            rules,
            hooks,
            claims: Arc::default(),
            file_slots: Arc::new(Semaphore::new(FILE_TOOLS_AT_ONCE)),
            parser: Parser::new(sandbox.clone())?,
            browsers: Browsers::new(browser, sandbox.clone(), web.clone(), idle),
            mcp: Servers::new(sandbox.clone(), idle),
            store,
            sandbox,
            web,
        })
    }

    /// This fails only if the audit log cannot be written.
    pub async fn call(
        &self,
        caller: &Caller,
        call: &ToolCall,
        todos: &[Todo],
        approved: bool,
    ) -> Result<Outcome> {
        let (tool, started) = (Tool::for_call(call), Instant::now());
        let known = tool.as_ref().ok().copied();
        let admitted = async { self.admit(caller, tool?, call, approved).await }.await;
        let as_run = admitted.as_ref().map_or(call, |(_, call)| call).clone();
        let audit = Audit::open(&self.store, caller, &as_run, known, approved).await?;
        let run = async {
            let (tool, call) = admitted?;
            (tool.run)(Invocation {
                tool,
                caller,
                arguments: &call.arguments,
                todos,
                approved,
                toolbox: self,
            })
            .await
        };
        let outcome = run.await.unwrap_or_else(|error| Outcome {
            failed: true,
            ..Content::Text(format!("{error:#}")).present(caller)
        });
        if let Some(tool) = known {
            self.report(caller, tool, &as_run, &outcome, started.elapsed());
        }
        if started.elapsed() > SLOW {
            release_free_memory();
        }
        let verdict = match &outcome {
            Outcome { failed: true, output, .. } => Verdict::Failed(audit::brief(output)),
            Outcome { pause: Some(_), .. } => Verdict::Asked,
            _ => Verdict::Done,
        };
        audit.close(verdict).await.and(Ok(outcome))
    }

    /// Returns the call as it is to run.
    async fn admit(
        &self,
        caller: &Caller,
        tool: &'static Tool,
        call: &ToolCall,
        approved: bool,
    ) -> Result<(&'static Tool, ToolCall)> {
        let (Tool { name, needs, .. }, level) = (tool, caller.level);
        ensure!(
            level >= *needs,
            "Not allowed: {name} needs tool level `{needs}`, and this sender has `{level}`."
        );
        let mut forbidden =
            caller.forbidden_tools.iter().flatten().filter_map(|name| Tool::named(name));
        ensure!(
            forbidden.all(|forbidden| forbidden.name != *name),
            "Not allowed: this skill may not use {name}."
        );
        Ok((
            tool,
            ToolCall { arguments: self.vet(caller, tool, call, approved).await?, ..call.clone() },
        ))
    }
}

/// glibc would otherwise keep the peak for good.
fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code)]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}
