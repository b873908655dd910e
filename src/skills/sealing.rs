//! A sealed skill has its front matter in the clear, and ciphertext for instructions.

use anyhow::{Context, Result, ensure};
use parlor_packs::{Key, is_sealed};

use super::Front;

/// The whole file, sealed.
pub fn seal(text: &str, key: &Key) -> Result<String> {
    let text = text.replace("\r\n", "\n");
    let (_, instructions) = Front::parse(&text, "")?;
    ensure!(!is_sealed(&instructions), "it is sealed already");
    let front_matter = text
        .trim_end()
        .strip_suffix(&instructions)
        .filter(|start| start.lines().any(|line| line.starts_with("description:")))
        .context("to be sealed, it needs front matter with a `description`")?;
    Ok(format!("{}\n{}\n", front_matter.trim_end(), key.seal(&instructions)?))
}
