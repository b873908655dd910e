//! The contract between Parlor and a chat platform, and what the adapters share.
//!
//! An adapter translates. It knows no model, session or store: it hands [`Event`]s to its
//! [`Host`], and sends the [`Part`]s that it is given.

mod backoff;
mod contract;
mod fault;
mod file;
mod health;
pub mod http;
pub mod markdown;
mod message;
mod secret;
mod setup;
pub mod socket;
mod supervisor;
pub mod text;
mod token;

pub use backoff::Backoff;
pub use contract::{Ack, Callback, Capabilities, Channel, Host, Inbox, Live, Page, Part, Refusal};
pub use fault::Fault;
pub use file::{File, MAX_FILE_BYTES};
pub use health::{Health, Link};
pub use message::{
    Attachment, AttachmentKind, Button, Chat, ChatId, ChatKind, Destination, Event, Inbound,
    MessageId, PreviewId, Quote, ReplyHandle, Sender, ThreadId, UserId,
};
pub use secret::{Secret, constant_time_eq, redact};
pub use setup::{BadConfig, BaseUrl, ChannelConfig, CommandInfo, Id, Setup};
pub use supervisor::supervise;
pub use token::TokenCache;
