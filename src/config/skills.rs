//! Where skills come from, beside each project's own.

use std::path::PathBuf;

use parlor_channel::Secret;
use parlor_packs::Key;
use serde::Deserialize;
use url::Url;

#[derive(Clone, Default)]
pub struct SkillsConfig {
    /// What `parlor skills install` fills.
    pub installed_dir: PathBuf,
    /// For all projects. A later one overrides an earlier.
    pub dirs: Vec<PathBuf>,
    pub index: Option<Url>,
    pub licences: Vec<Key>,
}

#[derive(Deserialize)]
#[serde(try_from = "Secret")]
pub(super) struct Licence(pub Key);

impl TryFrom<Secret> for Licence {
    type Error = anyhow::Error;

    fn try_from(digits: Secret) -> anyhow::Result<Self> {
        digits.expose().parse().map(Self)
    }
}

/// What becomes of a skill that the agent proposes.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Learning {
    Off,
    #[default]
    Propose,
    /// After an owner's own task, it is saved at once.
    Auto,
}
