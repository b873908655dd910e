//! Signs of work: a reaction on the request, and a streaming card.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;
use parlor_channel::{Destination, Fault, Part, PreviewId};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::{
    api::Api,
    event::Handle,
    render::{self, TEXT_ELEMENT},
    send,
};

pub struct Card<'a> {
    id: &'a str,
    message_id: &'a str,
    /// In milliseconds. Calls are numbered by the time since, so that a restart needs no counter.
    opened_at: i64,
}

impl<'a> Card<'a> {
    pub async fn open(api: &Api, to: &Destination, part: Part<'_>) -> Result<PreviewId, Fault> {
        let mut card = render::card(part.markdown, part.buttons, &to.chat);
        card["config"] = json!({"streaming_mode": true});
        let created = json!({"type": "card_json", "data": card.to_string()});
        let created = api.data(Method::POST, "/cardkit/v1/cards", Some(&created)).await?;
        let id = created["card_id"].as_str().unwrap_or_default();
        let content = json!({"type": "card", "data": {"card_id": id}});
        let sent = send::post(api, to, 0, id, "interactive", &content).await?.into_body()?;
        let message_id = sent["data"]["message_id"].as_str().unwrap_or_default();
        Ok(PreviewId::new(format!("{id} {message_id} {}", Timestamp::now().as_millisecond())))
    }

    pub fn of(shown: &'a PreviewId) -> Self {
        let mut fields = shown.as_str().split(' ');
        let [id, message_id, opened_at] =
            std::array::from_fn(|_| fields.next().unwrap_or_default());
        Self { id, message_id, opened_at: opened_at.parse().unwrap_or_default() }
    }

    pub async fn write(&self, api: &Api, markdown: &str) -> Result<(), Fault> {
        let body = json!({"content": render::card_text(markdown)});
        self.change(api, Method::PUT, &format!("elements/{TEXT_ELEMENT}/content"), body).await
    }

    /// Until then, the chat list says "generating".
    pub async fn finish(&self, api: &Api) -> Result<(), Fault> {
        let settings = json!({"config": {"streaming_mode": false}}).to_string();
        self.change(api, Method::PATCH, "settings", json!({"settings": settings})).await?;
        let _ = self.change(api, Method::DELETE, "elements/button0", json!({})).await;
        Ok(())
    }

    pub async fn recall(&self, api: &Api) -> Result<(), Fault> {
        api.data(Method::DELETE, &format!("/im/v1/messages/{}", self.message_id), None)
            .await
            .map(drop)
    }

    async fn change(
        &self,
        api: &Api,
        method: Method,
        what: &str,
        mut body: Value,
    ) -> Result<(), Fault> {
        // No two calls may share a number.
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        body["sequence"] = json!(Timestamp::now().as_millisecond() - self.opened_at);
        api.data(method, &format!("/cardkit/v1/cards/{}/{what}", self.id), Some(&body))
            .await
            .map(drop)
    }
}

/// For each message that is being worked on, the id of our reaction, if Feishu took it.
#[derive(Default)]
pub struct Reactions(Mutex<HashMap<String, Arc<OnceCell<Option<String>>>>>);

impl Reactions {
    pub async fn add(&self, api: &Api, to: &Destination) -> Option<()> {
        let Handle { message_id, .. } = to.handle()?;
        let path = format!("/im/v1/messages/{message_id}/reactions");
        let react = || async {
            let body = json!({"reaction_type": {"emoji_type": "Typing"}});
            api.data(Method::POST, &path, Some(&body)).await.ok()?["reaction_id"]
                .as_str()
                .map(str::to_owned)
        };
        let reaction = self.0.lock().entry(message_id).or_default().clone();
        reaction.get_or_init(react).await.as_ref().map(drop)
    }

    /// Waits for a reaction that is on its way.
    pub async fn remove(&self, api: &Api, to: &Destination) -> Option<()> {
        let Handle { message_id, .. } = to.handle()?;
        let reaction = self.0.lock().remove(&message_id)?;
        let id = reaction.get_or_init(|| async { None }).await.as_ref()?;
        api.data(Method::DELETE, &format!("/im/v1/messages/{message_id}/reactions/{id}"), None)
            .await
            .ok()
            .map(drop)
    }
}
