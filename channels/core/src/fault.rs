use std::time::Duration;

/// Why a call to a platform failed, sorted by what to do about it. Operators read the text.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    /// The network or the platform is unwell: back off and try again.
    #[error("{0}")]
    Passing(String),
    /// Try again after this long.
    #[error("rate limited for {0:.1?}")]
    Throttled(Duration),
    /// An operator must act, and the text says how: try again rarely.
    #[error("{0}")]
    Misconfigured(String),
    /// Another client has taken our place, and would be thrown out in turn: stay away for long.
    #[error("{0}")]
    Displaced(String),
    /// Repeating it would be useless or harmful.
    #[error("{0}")]
    Rejected(String),
}

impl Fault {
    /// For a refusal that an operator can end on the platform's side, with no restart here.
    pub fn worth_retrying(self) -> Self {
        match self {
            Self::Rejected(reason) => Self::Misconfigured(reason),
            other => other,
        }
    }

    /// A rate limit whose length comes from the platform, and so may be any number.
    pub fn throttled(seconds: f64) -> Self {
        Self::Throttled(
            Duration::try_from_secs_f64(seconds.clamp(0.05, 86_400.0)).unwrap_or_default(),
        )
    }
}

impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Self {
        Self::Passing(crate::http::describe(error))
    }
}
