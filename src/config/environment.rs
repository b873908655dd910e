//! Running with no config file: variables become a document, which is then read like any other.

use std::{
    env,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
};

use anyhow::{Context, Result};

use super::{
    Platform,
    provider::{PROVIDERS, Provider},
};

/// Each is filled by a variable such as `TELEGRAM_OWNERS`.
const SHARED_CHANNEL_KEYS: [&str; 5] = ["owners", "allow", "tools", "binding", "proxy"];

pub fn document(platforms: &[Platform]) -> String {
    let mut text = format!("[server]\n{}", assign("PARLOR_PUBLIC_URL", "public_url"));
    text += &format!("[hooks]\n{}", assign("PARLOR_HOOKS_TOKEN", "token"));

    let variable = |provider: &Provider, suffix: &str| {
        format!("{}_{suffix}", provider.name.replace('-', "_")).to_uppercase()
    };
    let is_chosen = |provider: &&Provider| {
        ["API_KEY", "BASE_URL"].iter().any(|suffix| is_set(&variable(provider, suffix)))
    };
    if let Some(provider) = PROVIDERS.iter().find(is_chosen) {
        let base_url = variable(provider, "BASE_URL");
        // This variable has come to mean any server that speaks Chat Completions.
        let key =
            if base_url == "OPENAI_BASE_URL" && is_set(&base_url) { "api" } else { "provider" };
        text += &format!("[models.main]\n{key} = \"{}\"\n", provider.name);
        text.extend([
            assign(&variable(provider, "API_KEY"), "api_key"),
            assign(&base_url, "base_url"),
            assign("PARLOR_MODEL", "model"),
        ]);
    }
    for platform in platforms
        .iter()
        .filter(|platform| platform.environment.iter().any(|(variable, _)| is_set(variable)))
    {
        let name = platform.kinds[0];
        text += &format!("[channels.{name}]\n");
        text.extend(platform.environment.iter().map(|(variable, key)| assign(variable, key)));
        text.extend(
            SHARED_CHANNEL_KEYS.map(|key| assign(&format!("{name}_{key}").to_uppercase(), key)),
        );
    }
    text
}

/// The default for `data_dir`. It applies with a config file too, so that an image can set it.
pub fn data_dir() -> PathBuf {
    value("PARLOR_DATA_DIR").unwrap_or("data".into()).into()
}

/// The default for `server.listen`, likewise.
pub fn listen() -> Result<SocketAddr> {
    let Some(address) = value("PARLOR_LISTEN") else {
        return Ok((Ipv4Addr::LOCALHOST, 7070).into());
    };
    address.parse().context("PARLOR_LISTEN must be an address such as 127.0.0.1:7070")
}

/// What must be added before the bot can answer anyone.
pub fn missing(
    has_file: bool,
    has_model: bool,
    has_channel: bool,
    platforms: &[Platform],
) -> Vec<String> {
    let variables: Vec<_> = platforms.iter().map(Platform::main_variable).collect();
    let (model, channel) = if has_file {
        ("add [models.main]".to_owned(), "add a [channels.<name>] table".to_owned())
    } else {
        (
            "set ANTHROPIC_API_KEY or OPENAI_API_KEY".to_owned(),
            format!("set one of {}", variables.join(", ")),
        )
    };
    let model = (!has_model).then(|| format!("No model is configured: {model}."));
    let channel = (!has_channel).then(|| format!("No chat platform is configured: {channel}."));
    model.into_iter().chain(channel).collect()
}

/// A blank line of an `.env` file counts as unset.
fn value(variable: &str) -> Option<String> {
    env::var(variable).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn is_set(variable: &str) -> bool {
    value(variable).is_some()
}

fn assign(variable: &str, key: &str) -> String {
    if is_set(variable) { format!("{key} = \"${{{variable}}}\"\n") } else { String::new() }
}
