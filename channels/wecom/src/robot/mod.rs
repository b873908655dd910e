//! The intelligent robot. Its messages are the same by webhook and by long connection.

mod message;
mod socket;
mod streams;
mod webhook;

use std::time::Duration;

use parlor_channel::{Fault, File, Live, http};

pub use self::{socket::SocketRobot, webhook::WebhookRobot};
use crate::crypto::Key;

/// Of 20,480, leaving room for [`Part::if_cut_short`](parlor_channel::Part::if_cut_short).
const MAX_BYTES: usize = 20_200;
/// A stream ends by itself after six minutes.
const LIVE: Live = Live {
    every: Duration::from_secs(1),
    lifetime: Duration::from_secs(300),
    is_placeholder: true,
};

fn fits(markdown: &str) -> bool {
    crate::render::disarm_mentions(markdown).len() <= MAX_BYTES
}

async fn download(client: &reqwest::Client, url: &str, key: Option<Key>) -> Result<File, Fault> {
    let file = File::download(client.get(url).timeout(http::FILE_TIMEOUT).send().await?).await?;
    let bytes = key.and_then(|key| key.decrypt(&file.bytes));
    Ok(File {
        bytes: bytes.ok_or(Fault::Rejected("it could not be decrypted".into()))?.into(),
        ..file
    })
}
