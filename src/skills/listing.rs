//! The lines that tell the model which skills there are. Every request pays for them.

use parlor_channel::text::shorten;

use super::{Origin, Shelf, Skill};
use crate::config::McpServers;

const MAX_BYTES: usize = 6000;
/// The first of these lengths with which all descriptions fit is used.
const DESCRIPTION_BYTES: [usize; 4] = [400, 200, 100, 60];
const MAX_MATCHES: usize = 15;

impl Shelf {
    pub fn listing(&self, servers: &McpServers) -> Vec<String> {
        let mut skills: Vec<_> = self.for_the_model().collect();
        skills.sort_by_key(|skill| {
            [Origin::Bundled, Origin::Project, Origin::Global, Origin::Installed]
                .iter()
                .position(|origin| *origin == skill.origin)
        });
        let servers = servers.iter().map(|(name, server)| {
            (
                format!("mcp:{name}"),
                server
                    .description
                    .as_deref()
                    .and_then(|text| text.lines().next())
                    .unwrap_or("An MCP server's tools."),
            )
        });
        let entries: Vec<_> = servers
            .chain(
                skills
                    .iter()
                    .map(|skill| (skill.front.name.clone(), skill.front.description.as_str())),
            )
            .collect();

        let mut lines = Vec::new();
        for room in DESCRIPTION_BYTES {
            lines =
                entries.iter().map(|(name, description)| line(name, description, room)).collect();
            if lines.iter().map(String::len).sum::<usize>() <= MAX_BYTES {
                return lines;
            }
        }
        let mut total = 0;
        lines.retain(|line| {
            total += line.len();
            total <= MAX_BYTES
        });
        lines.push(format!(
            "- And {} more: to search them, invoke a keyword.",
            entries.len() - lines.len()
        ));
        lines
    }

    /// The lines of those that mention the most of these words.
    pub fn search(&self, words: &str) -> Vec<String> {
        let words = words.to_lowercase();
        let score = |skill: &Skill| {
            let text = format!("{} {}", skill.front.name, skill.front.description).to_lowercase();
            words
                .split([' ', '-', '_'])
                .filter(|word| !word.is_empty() && text.contains(word))
                .count()
        };
        let mut matches: Vec<_> = self
            .for_the_model()
            .map(|skill| (score(skill), skill))
            .filter(|(score, _)| *score > 0)
            .collect();
        matches.sort_by_key(|(score, _)| std::cmp::Reverse(*score));
        matches
            .iter()
            .take(MAX_MATCHES)
            .map(|(_, skill)| {
                line(&skill.front.name, &skill.front.description, DESCRIPTION_BYTES[1])
            })
            .collect()
    }

    fn for_the_model(&self) -> impl Iterator<Item = &Skill> {
        self.skills().filter(|skill| skill.front.is_for_the_model)
    }
}

fn line(name: &str, description: &str, room: usize) -> String {
    format!("- {name}: {}", shorten(description, room))
}
