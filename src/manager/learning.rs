//! Skills that the agent proposes, `/learn`, and `/versions`.
//!
//! A draft may hold something private, so it is shown only in the chat that it came from. It reaches
//! the shared workspace when someone there says so, and other people's turns when an owner does.

use anyhow::Result;
use parlor_channel::{
    Button,
    markdown::{code, code_block},
};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::{ChannelManager, Incoming, job::Turn, people::Standing};
use crate::{
    agent::Lesson,
    changes::unified_diff,
    config::Learning,
    ids,
    language::{Language, say},
    level::Level,
    rules::Draft,
    store::{Record, Route, Work},
    tools::Caller,
};

const MAX_VERSIONS_SHOWN: usize = 30;
const CODE_LENGTH: usize = 8;

/// The latest draft of an audience in a project, with its code.
#[derive(Default, Serialize, Deserialize)]
struct Offered(Option<(String, Draft)>);

impl Record for Offered {
    const KIND: &str = "draft";
}

fn key(caller: &Caller) -> String {
    let audience = caller.audience_dir.file_name().unwrap_or_default();
    format!("{} {}", audience.display(), caller.project.name)
}

impl ChannelManager {
    pub(super) async fn offer(&self, turn: &Turn, route: Route, lesson: Lesson) -> Result<()> {
        let (caller, language) = (&turn.assignment.caller, turn.assignment.language);
        let Lesson { draft, diff } = lesson;
        let (name, diff, id) =
            (code(&draft.name), code_block("diff", &diff), ids::random_code(CODE_LENGTH)?);
        let is_automatic = turn.is_owners && caller.project.learning == Learning::Auto;
        let (text, buttons) = if is_automatic
            && self.engine.rules.save(&caller.project, draft.clone(), true).await?
        {
            (format!("{}\n{diff}", saved(language, &draft.name)), Vec::new())
        } else {
            let offered = Offered(Some((id.clone(), draft)));
            self.store.update(&key(caller), |latest: &mut Offered| *latest = offered).await?;
            let text = say!(
                language,
                "From that task, I propose this for the skill {name}:\n{diff}\nEveryone in the project could read it. To save it, send `/learn {id}`.",
                "根据刚才的任务，我建议这样写技能 {name}：\n{diff}\n项目里的所有人都能看到它。如要保存，请发送 `/learn {id}`。"
            );
            let label = say!(language, "Save", "保存");
            (text, vec![Button { label, command: format!("/learn {id}") }])
        };
        let notice = Work::Notice { key: format!("draft {id}"), route, text, buttons };
        self.store.accept(vec![notice], None).await.map(drop)
    }

    pub(super) async fn learn(&self, incoming: &Incoming, id: &str) -> Result<String> {
        let (turn, language) = (self.chat_turn(incoming).await?, incoming.language());
        let (caller, rules) = (&turn.assignment.caller, &self.engine.rules);
        if caller.level < Level::All {
            return Ok(say!(language, "That takes tool level `all`.", "这需要工具级别 `all`。"));
        }
        let id = id.to_uppercase();
        let take = move |Offered(latest): &mut Offered| latest.take_if(|(code, _)| *code == id);
        let Some((_, draft)) = self.store.update(&key(caller), take).await? else {
            return Ok(say!(
                language,
                "No proposal with that code waits here.",
                "这里没有对应此代码的建议。"
            ));
        };
        let (name, is_owner) = (draft.name.clone(), incoming.standing == Standing::Owner);
        Ok(match rules.save(&caller.project, draft, is_owner).await? {
            false => changed_meanwhile(language),
            true if is_owner => saved(language, &name),
            true => say!(
                language,
                "Saved. It applies once an owner accepts it with /rules.",
                "已保存。所有者用 /rules 接受后生效。"
            ),
        })
    }

    /// Lists a skill's versions or, given a code, restores one.
    pub(super) async fn versions(&self, incoming: &Incoming, argument: &str) -> Result<String> {
        let (name, id) = argument.split_once(char::is_whitespace).unwrap_or((argument, ""));
        let (rules, language) = (&self.engine.rules, incoming.language());
        let project = self.project(Some((&incoming.channel, &incoming.place)))?;
        let (_, shelf) = rules.with_skills(&project).await?;
        let (library, of, skill) = (rules.library.clone(), project.clone(), name.to_owned());
        let versions = spawn_blocking(move || library.versions(&of, &shelf, &skill)).await?;

        let id = id.trim().to_lowercase();
        if let Some(version) = versions.iter().find(|version| version.digest[..CODE_LENGTH] == id) {
            let draft = rules.restoration(&project, name, version).await?;
            let old =
                draft.base.as_ref().map(|base| rules.library.archive.text(base)).transpose()?;
            let diff = unified_diff([&draft.path; 2], &old.unwrap_or_default(), &draft.text);
            return Ok(match rules.save(&project, draft, true).await? {
                true => format!("{}\n{}", saved(language, name), code_block("diff", &diff)),
                false => changed_meanwhile(language),
            });
        }
        let lines = versions.iter().rev().take(MAX_VERSIONS_SHOWN).map(|version| {
            format!("\n- {}: {:.0}", code(&version.digest[..CODE_LENGTH]), version.at)
        });
        Ok(match lines.collect::<String>() {
            list if list.is_empty() => say!(
                language,
                "Send `/versions` with the name of one of this project's own skills.",
                "请发送 `/versions` 加上本项目某个技能的名称。"
            ),
            list => say!(
                language,
                "The latest comes first. Repeat the command with a code to restore that version.\n{list}",
                "最新的在最前。在命令后加上代码即可恢复该版本。\n{list}"
            ),
        })
    }
}

fn saved(language: Language, name: &str) -> String {
    let (skill, versions) = (code(name), code(&format!("/versions {name}")));
    say!(
        language,
        "Saved the skill {skill}. {versions} can bring back an earlier one.",
        "已保存技能 {skill}。可用 {versions} 恢复旧版本。"
    )
}

fn changed_meanwhile(language: Language) -> String {
    say!(
        language,
        "Someone has changed that skill's file meanwhile, so I left it alone.",
        "该技能的文件已被他人改动，所以我没有写入。"
    )
}
