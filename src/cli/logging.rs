use std::io::{self, Write};

use anyhow::{Context, Result};
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

/// Logs to standard error, as `PARLOR_LOG` says: a level, or a list such as `info,parlor=debug`.
pub fn start() -> Result<()> {
    let wanted = std::env::var("PARLOR_LOG").ok().filter(|wanted| !wanted.is_empty());
    let filter: Targets = wanted.as_deref().unwrap_or("info").parse().context("PARLOR_LOG")?;
    let lines = fmt::layer().with_target(false).with_writer(|| Redacting);
    tracing_subscriber::registry().with(lines).with(filter).try_init()?;
    // A panic's message may quote any text, so it must be masked too.
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    Ok(())
}

/// Each write is one whole line of the log.
struct Redacting;

impl Write for Redacting {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let masked = parlor_channel::redact(String::from_utf8_lossy(line).into_owned());
        io::stderr().write_all(masked.as_bytes()).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
