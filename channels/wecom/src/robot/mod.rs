//! The intelligent robot. Its messages are the same by webhook and by long connection.

mod message;
mod socket;
mod streams;
mod webhook;

pub use self::{socket::SocketRobot, webhook::WebhookRobot};

/// Of 20,480, leaving room for [`Part::if_cut_short`](parlor_channel::Part::if_cut_short).
const MAX_BYTES: usize = 20_200;

fn fits(markdown: &str) -> bool {
    crate::disarm_mentions(markdown).len() <= MAX_BYTES
}
