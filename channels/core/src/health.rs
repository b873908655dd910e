use std::fmt;

use serde::Serialize;
use tokio::sync::watch;

/// The state of a channel's intake. Successful sends do not improve it.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(tag = "state", content = "cause", rename_all = "snake_case")]
pub enum Link {
    #[default]
    Connecting,
    Up,
    /// Expected to pass by itself.
    Down(String),
    /// Waits for an operator.
    Misconfigured(String),
}

impl fmt::Display for Link {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Connecting => formatter.write_str("connecting"),
            Self::Up => formatter.write_str("up"),
            Self::Down(cause) => write!(formatter, "down: {cause}"),
            Self::Misconfigured(cause) => write!(formatter, "misconfigured: {cause}"),
        }
    }
}

#[derive(Debug, Default)]
pub struct Health(watch::Sender<Link>);

impl Health {
    pub fn link(&self) -> Link {
        self.0.borrow().clone()
    }

    /// Called by an adapter when the platform has shown that messages can come in.
    pub fn up(&self) {
        self.set(Link::Up);
    }

    /// Logs changes only, so that a long outage is one line.
    pub(crate) fn set(&self, link: Link) {
        if self.0.send_replace(link.clone()) == link {
            return;
        }
        match link {
            Link::Connecting | Link::Up => tracing::info!("{link}"),
            Link::Down(_) => tracing::warn!("{link}"),
            Link::Misconfigured(_) => tracing::error!("{link}"),
        }
    }
}
