//! Fakes of the chat platforms and model APIs, and a harness that runs the real server against
//! them over loopback.
//!
//! The fakes are strict: they refuse what the real services refuse, and note it as a violation.
//! They share no protocol code with the adapters, so that one mistake cannot be in both.

mod body;
pub mod discord;
pub mod feishu;
mod journal;
mod loopback;
pub mod model;
mod parlor;
mod platform;
mod proxy;
mod site;
pub mod telegram;
mod tls;
pub mod wecom;

pub use body::Upload;
pub use journal::{Journal, Shown};
pub use loopback::{Shared, client, eventually};
pub use parlor::Parlor;
pub use platform::{FakePlatform, SocketLink, Webhook};
pub use proxy::FakeProxy;
pub use site::{FakeSite, Visit};
pub use tls::TlsFront;
