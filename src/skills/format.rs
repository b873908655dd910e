//! The forms in which people write a skill: the Agent Skills standard's, OpenClaw's and OpenClacky's.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};

use super::gating::Needs;

const MAX_NAME_BYTES: usize = 64;

/// All that a skill says of itself.
#[derive(Clone)]
pub struct Front {
    pub name: String,
    pub description: String,
    pub is_for_people: bool,
    pub is_for_the_model: bool,
    /// Its command calls this tool, and no model.
    pub tool: Option<String>,
    pub is_sealed: bool,
    /// It runs in a sub-agent. Only then do the next two count.
    pub forks: bool,
    pub model: Option<String>,
    pub forbidden_tools: Vec<String>,
    pub(super) needs: Needs,
}

impl Front {
    pub fn is_name(name: &str) -> bool {
        (1..=MAX_NAME_BYTES).contains(&name.len())
            && name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c))
    }

    /// Returns it with the instructions. The name of its folder or file stands in for a bad `name`.
    pub fn parse(text: &str, own_name: &str) -> Result<(Self, String)> {
        ensure!(!text.contains('\0'), "it is not saved as UTF-8");
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let (fields, body) = split(text.trim_start())?;
        ensure!(!body.trim().is_empty() || fields.contains_key("description"), "it is empty");
        let field = |name: &str| {
            fields.get(name).or(fields.get(&name.replace('-', "_"))).unwrap_or(&Value::Null)
        };
        let flag = |name| {
            field(name).as_bool().or_else(|| field(name).as_str()?.to_lowercase().parse().ok())
        };

        let name = field("name")
            .as_str()
            .filter(|name| Self::is_name(name))
            .map_or_else(|| own_name.replace(char::is_whitespace, "-"), str::to_owned);
        let opening =
            || body.lines().find(|line| !line.trim().is_empty() && !line.starts_with('#'));
        let description = field("description").as_str().or_else(opening).unwrap_or_default();
        let metadata =
            field("metadata").as_str().and_then(|text| serde_saphyr::from_str(text).ok());
        let front = Self {
            name,
            description: description.split_whitespace().collect::<Vec<_>>().join(" "),
            is_for_people: flag("user-invocable").unwrap_or(true),
            is_for_the_model: flag("disable-model-invocation") != Some(true),
            tool: field("command-tool")
                .as_str()
                .filter(|_| field("command-dispatch") == "tool")
                .map(str::to_owned),
            is_sealed: parlor_packs::is_sealed(body.trim()),
            forks: flag("fork-agent") == Some(true) || field("context") == "fork",
            model: field("model").as_str().map(str::to_owned),
            forbidden_tools: words(field("forbidden-tools")),
            needs: Needs::read(metadata.as_ref().unwrap_or(field("metadata"))),
        };
        Ok((front, body.trim().to_owned()))
    }
}

/// A list, or one text with commas or spaces.
pub(super) fn words(value: &Value) -> Vec<String> {
    let texts = value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
        .iter()
        .filter_map(Value::as_str);
    texts
        .flat_map(|text| text.split([',', ' ']))
        .filter(|word| !word.is_empty())
        .map(str::to_owned)
        .collect()
}

/// OpenClacky's flat form is YAML throughout.
fn is_flat(text: &str) -> bool {
    ["name:", "instructions:"].iter().all(|key| text.lines().any(|line| line.starts_with(key)))
}

/// Whether a loose Markdown file is meant as a skill, and is not a README.
pub(super) fn looks_like_a_skill(text: &str) -> bool {
    let text = text.trim_start_matches('\u{feff}').trim_start();
    text.starts_with("---") || is_flat(text)
}

fn split(text: &str) -> Result<(Map<String, Value>, String)> {
    let mut lines = text.split_inclusive('\n');
    if lines.next().is_some_and(|first| first.trim_end() == "---") {
        let yaml: String = lines.by_ref().take_while(|line| line.trim_end() != "---").collect();
        ensure!(
            text.lines().skip(1).any(|line| line.trim_end() == "---"),
            "its front matter has no closing `---`"
        );
        return Ok((read_fields(&yaml)?, lines.collect()));
    }
    if !is_flat(text) {
        return Ok((Map::new(), text.to_owned()));
    }
    let fields = read_fields(text)?;
    let body = fields
        .get("instructions")
        .and_then(Value::as_str)
        .context("its `instructions` are no text")?
        .to_owned();
    Ok((fields, body))
}

/// People write `description: Use when: asked`, which is no YAML. So where the whole fails, each
/// key is read alone, and a plain line counts as typed.
fn read_fields(yaml: &str) -> Result<Map<String, Value>> {
    if let Ok(fields) = serde_saphyr::from_str(yaml) {
        return Ok(fields);
    }
    let lines: Vec<_> = yaml.lines().filter(|line| !line.starts_with('#')).collect();
    let mut fields = Map::new();
    for entry in lines
        .chunk_by(|_, next| !next.starts_with(char::is_alphabetic))
        .map(|lines| lines.join("\n"))
    {
        let typed = entry.split_once(':').map(|(key, value)| (key.trim(), value.trim()));
        match (serde_saphyr::from_str::<Map<_, _>>(&entry), typed) {
            (Ok(field), _) => fields.extend(field),
            (_, Some((key, value)))
                if ["argument-hint", "description"].contains(&key)
                    || value.starts_with(|c: char| !"[{".contains(c)) && key != "metadata" =>
            {
                fields.insert(key.to_owned(), value.into());
            }
            _ if entry.trim().is_empty() => {}
            _ => bail!(
                "its front matter is not YAML, at `{:.40}`",
                entry.lines().next().unwrap_or_default()
            ),
        }
    }
    Ok(fields)
}
