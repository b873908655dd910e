use std::fmt;

use serde::{Deserialize, Serialize};

/// What someone may make the tools do. Each level includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    /// Their audience's own files, and nothing of the workspace.
    #[default]
    None,
    /// Reading and searching the workspace.
    Read,
    /// Writing to it, and running commands.
    All,
}

impl Level {
    pub fn named(name: &str) -> Option<Self> {
        let levels = [Self::None, Self::Read, Self::All];
        levels.into_iter().find(|level| level.to_string().eq_ignore_ascii_case(name))
    }
}

impl fmt::Display for Level {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::None => "none",
            Self::Read => "read",
            Self::All => "all",
        })
    }
}
