//! `/skills`.

use anyhow::Result;
use parlor_channel::{markdown::code, text::shorten};

use super::{ChannelManager, Incoming};
use crate::{language::say, level::Level};

const MAX_LINES: usize = 60;

impl ChannelManager {
    /// Those that mention `word`, which may be blank.
    pub(super) async fn list_skills(&self, incoming: &Incoming, word: &str) -> Result<String> {
        let (language, level, word) =
            (incoming.language(), incoming.standing.level(), word.to_lowercase());
        let (_, shelf) = self
            .engine
            .rules
            .with_skills(&self.project(Some((&incoming.channel, &incoming.place)))?)
            .await?;
        let usable =
            shelf.skills().filter(|skill| skill.front.is_for_people && skill.is_open_to(level));
        let mut lines: Vec<_> = usable
            .map(|skill| {
                format!(
                    "- {}: {}",
                    code(&format!("/{}", skill.front.name)),
                    code(&shorten(&skill.front.description, 120))
                )
            })
            .collect();
        if level == Level::All {
            let broken = shelf.broken.iter().map(|(file, why)| {
                say!(
                    language,
                    "- {} is broken: {}",
                    "- {} 有错误：{}",
                    code(&file.to_string_lossy()),
                    code(why)
                )
            });
            let gated = shelf.gated.iter().map(|(skill, lack)| {
                say!(
                    language,
                    "- {} is off: {}",
                    "- {} 未启用：{}",
                    code(&skill.front.name),
                    code(lack)
                )
            });
            lines = broken.chain(lines).chain(gated).collect();
        }
        lines.retain(|line| line.to_lowercase().contains(&word));
        let more = lines.split_off(lines.len().min(MAX_LINES)).len();
        lines.extend((more > 0).then(|| {
            say!(
                language,
                "And {more} more. `/skills WORD` searches.",
                "还有 {more} 个。可用 `/skills 关键词` 搜索。"
            )
        }));
        Ok(if lines.is_empty() {
            say!(language, "No skill matches.", "没有匹配的技能。")
        } else {
            lines.join("\n")
        })
    }
}
