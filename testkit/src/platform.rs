use std::time::Instant;

use async_trait::async_trait;
use reqwest::{RequestBuilder, Response};

use crate::{
    Journal,
    loopback::{PATIENCE, Shared, TICK, client},
};

/// People's side of a chat platform. They and their groups are known by small numbers.
#[async_trait]
pub trait FakePlatform: Send + Sync {
    /// The channel's name.
    fn name(&self) -> &'static str;

    /// The keys that connect a channel to this fake.
    fn keys(&self) -> String;

    fn journal(&self) -> &Journal;

    fn webhook(&self) -> &Webhook;

    fn user_id(&self, user: u32) -> String;

    /// As [`Shown::chat`](crate::Shown::chat) has it.
    fn direct_chat(&self, user: u32) -> String {
        self.user_id(user)
    }

    /// `None` where the bot cannot be in groups.
    fn group_chat(&self, group: u32) -> Option<String>;

    /// Writes to the bot in private, or mentions it in a group. Over a webhook, this returns once
    /// the message is acknowledged.
    async fn say(&self, user: u32, group: Option<u32>, text: &str);

    /// Speaks in a group, and not to the bot. Returns whether the platform passes that on.
    async fn chat(&self, _user: u32, _group: u32, _text: &str) -> bool {
        false
    }

    /// Sends the bot a file in private.
    async fn send_file(&self, user: u32, name: &str, bytes: &[u8]);

    /// Presses a button with this command. Where there are no buttons, people type it.
    async fn press(&self, user: u32, group: Option<u32>, command: &str) {
        self.say(user, group, command).await;
    }
}

/// Where the server is listening, while it is.
#[derive(Clone, Default)]
pub struct Webhook(Shared<Option<String>>);

impl Webhook {
    pub fn point_at(&self, url: Option<String>) {
        *self.0.lock() = url;
    }

    pub(crate) fn is_up(&self) -> bool {
        self.0.lock().is_some()
    }

    /// Posts until the server acknowledges, as platforms do.
    pub async fn deliver(
        &self,
        query: &str,
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Response {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let url = self.0.lock().clone();
            if let Some(url) = url
                && let Ok(response) = fill(client().post(format!("{url}?{query}"))).send().await
            {
                assert!(
                    !response.status().is_client_error(),
                    "an authentic event got {}",
                    response.status()
                );
                if response.status().is_success() {
                    return response;
                }
            }
            assert!(Instant::now() < deadline, "an event was never acknowledged");
            tokio::time::sleep(TICK * 4).await;
        }
    }
}

/// A platform's long connections, and the ways in which a test can disturb them.
#[derive(Default)]
pub struct SocketLink {
    pub connections: usize,
    /// They stay open, and send nothing.
    pub deaf: bool,
    /// One of them is dropped.
    pub drop_now: bool,
}
