//! The system prompt, in layers from the most shared to the least.
//!
//! Nothing in it may vary with the time, the chat or the speaker: that would cost the cache.

use parlor_channel::text::shorten;

use crate::{config::McpServers, rules::Rules};

const ROLE: &str = "You are Parlor, an assistant in a team's chat. You answer questions, and get work done with your tools in the team's workspace.";
const CONDUCT: &str = include_str!("prompt.md");

/// The part that all of a project's sessions share.
pub fn shared(role: Option<&str>, rules: &Rules, servers: &McpServers) -> String {
    let lines: Vec<_> = servers
        .iter()
        .map(|(name, server)| skill_line(name, server.description.as_deref()))
        .collect();
    let skills = lines.join("\n");
    let files = rules.shared().chain((!skills.is_empty()).then_some(("Skills", skills.as_str())));
    format!("{}\n\n{}{}", role.unwrap_or(ROLE).trim(), CONDUCT.trim_end(), sections(files))
}

fn skill_line(name: &str, description: Option<&str>) -> String {
    let description =
        description.and_then(|text| text.lines().next()).unwrap_or("an MCP server's tools");
    format!("- mcp:{name}: {}", shorten(description, 200))
}

/// The part for an owner's direct chat.
pub fn private(rules: &Rules) -> Option<String> {
    sections(rules.private()).strip_prefix("\n\n").map(str::to_owned)
}

fn sections<'a>(files: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    files.map(|(name, text)| format!("\n\n# {name}\n{text}")).collect()
}
