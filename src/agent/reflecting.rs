//! After long or troubled work, the model may write a better version of the skill that it used, or a
//! new one. This only makes the draft: people decide what becomes of it.

use anyhow::Result;
use parlor_channel::redact;
use serde_json::Value;

use super::session::Session;
use crate::{
    changes::unified_diff,
    config::Learning,
    level::Level,
    rules::Draft,
    skills::{Front, Origin, Skill},
};

pub const MARK: &str = "\nSKILL ";
/// So that its diff can be read in a chat.
const MAX_DRAFT_BYTES: usize = 12_000;

const INVITATION: &str = "[If this task taught you a way of working that is particular to this team and will be wanted again, \
    end with a line `SKILL name`, and then a whole SKILL.md: front matter with `name` and a one-line `description`, \
    then the steps that worked and the traps. Everyone in the project can read it, so leave out all that is personal \
    or was said in confidence. Most tasks teach nothing.]";
const REVISION: &str = "[If the skill that you used misled you or lacked a step, write it anew under its name. Its file is:]";

pub struct Reflection {
    /// The skill that the turn used last, and its file's text, if it can be revised.
    used: Option<(Skill, String)>,
}

/// With its difference from what the skill says now.
pub struct Lesson {
    pub draft: Draft,
    pub diff: String,
}

impl Reflection {
    pub fn instruction(&self) -> String {
        match &self.used {
            Some((_, text)) => format!("{INVITATION}\n{REVISION}\n{}", redact(text.clone())),
            None => INVITATION.to_owned(),
        }
    }
}

impl Session<'_> {
    /// Only for those who could write a skill themselves.
    pub fn reflects(&self) -> bool {
        let caller = &self.assignment.caller;
        self.may_be_drawn_on()
            && caller.level == Level::All
            && caller.project.learning != Learning::Off
    }

    pub async fn begin_reflection(&self) -> Result<Reflection> {
        let rules = &self.engine.rules;
        let (_, shelf) = rules.with_skills(&self.assignment.caller.project).await?;
        let calls = self.turn()?.steps.iter().flat_map(|step| &step.reply.calls);
        let used = calls.rev().find_map(|call| {
            let arguments: Value = serde_json::from_str(&call.arguments).ok()?;
            shelf.find(arguments["skill_name"].as_str()?).cloned()
        });
        let library = rules.library.clone();
        let with_text = move || {
            let skill = used.filter(Skill::can_be_revised)?;
            let text = library.text(&skill).ok().filter(|text| text.len() <= MAX_DRAFT_BYTES)?;
            Some((skill, text))
        };
        Ok(Reflection { used: tokio::task::spawn_blocking(with_text).await? })
    }

    /// `written` follows the [`MARK`]. What would not load, or would hide or replace another skill, is dropped.
    pub async fn lesson(&self, reflection: Reflection, written: &str) -> Result<Option<Lesson>> {
        let (name, text) = written.split_once('\n').unwrap_or_default();
        let (name, text) =
            (name.trim_matches(['`', ' ']), redact(unfenced(text).to_owned() + "\n"));
        let loads = text.starts_with("---")
            && Front::parse(&text, name).is_ok_and(|(front, _)| front.name == name);
        if !Front::is_name(name) || !loads || text.len() > MAX_DRAFT_BYTES {
            return Ok(None);
        }
        let (rules, project) = (&self.engine.rules, &self.assignment.caller.project);
        let (_, shelf) = rules.with_skills(project).await?;
        let (own_file, old) = match reflection.used.filter(|(skill, _)| skill.front.name == name) {
            Some((Skill { origin: Origin::Project, place, .. }, old)) => (place, old),
            Some((_, old)) => (None, old),
            None if shelf.find(name).is_some() || shelf.why_not(name).is_some() => return Ok(None),
            None => (None, String::new()),
        };
        let is_revision = own_file.is_some();
        let path = own_file
            .map_or(format!("skills/{name}/SKILL.md"), |(_, file)| file.display().to_string());
        let diff = unified_diff([&path; 2], &old, &text);
        let draft = rules.draft(project, name.to_owned(), path, text).await?;
        let replaces_another = draft.base.is_some() && !is_revision;
        Ok((!diff.is_empty() && !replaces_another).then_some(Lesson { draft, diff }))
    }
}

fn unfenced(text: &str) -> &str {
    let inner =
        || text.trim().strip_prefix("```")?.split_once('\n')?.1.trim_end().strip_suffix("```");
    inner().unwrap_or(text).trim()
}
