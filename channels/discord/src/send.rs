use std::time::Duration;

use parlor_channel::{ChatKind, Destination, Fault, Part, markdown, text::utf16_len};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serenity::{
    builder::{CreateAllowedMentions, CreateInteractionResponseFollowup, CreateMessage},
    model::{
        channel::{MessageFlags, MessageReference, Nonce},
        id::{ApplicationId, ChannelId, MessageId},
    },
};

use crate::rest::{Rest, RestError, fetch, perform};

const MAX_UTF16_UNITS: usize = 2000;

const UNKNOWN_MESSAGE: u32 = 10008;
const UNKNOWN_WEBHOOK: u32 = 10015;
const INVALID_WEBHOOK_TOKEN: u32 = 50027;
const NO_HISTORY_PERMISSION: u32 = 160_002;

/// What is needed to answer a message or a slash command.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Handle {
    Message(MessageId),
    Interaction { application_id: ApplicationId, token: String },
}

pub fn fits(source: &str) -> bool {
    utf16_len(&markdown::tables_as_code(source)) <= MAX_UTF16_UNITS
}

pub async fn message(rest: &Rest, to: &Destination, part: Part<'_>) -> Result<(), Fault> {
    let content = markdown::tables_as_code(part.markdown);
    if let Some(webhook) = interaction_webhook(to) {
        match answer_interaction(rest, &webhook, &content, part.index).await {
            Err(RestError {
                code: UNKNOWN_MESSAGE | UNKNOWN_WEBHOOK | INVALID_WEBHOOK_TOKEN,
                ..
            }) => {}
            outcome => return Ok(outcome?),
        }
    }
    let channel = channel_of(rest, to).await?;
    let message = CreateMessage::new()
        .content(content)
        .allowed_mentions(CreateAllowedMentions::new())
        // A preview makes Discord fetch any link that the model was talked into writing.
        .flags(MessageFlags::SUPPRESS_EMBEDS)
        .nonce(Nonce::String(part.idempotency_key.to_owned()))
        .enforce_nonce(true);
    let path = format!("/channels/{channel}/messages");
    let post = |message: &CreateMessage| perform(rest.request(Method::POST, &path).json(message));

    // In a group, the first part shows whom it answers.
    if let Some(Handle::Message(id)) = to.handle()
        && part.index == 0
        && to.chat.kind == ChatKind::Group
    {
        let reference = MessageReference::from((channel, id)).fail_if_not_exists(false);
        match post(&message.clone().reference_message(reference)).await {
            Err(RestError { code: NO_HISTORY_PERMISSION, .. }) => {}
            outcome => return Ok(outcome?),
        }
    }
    Ok(post(&message).await?)
}

pub async fn typing(rest: &Rest, to: &Destination) -> Result<(), Fault> {
    // A slash command already shows "thinking".
    if let Some(Handle::Message(_)) = to.handle() {
        let path = format!("/channels/{}/typing", to.chat.id);
        perform(rest.request(Method::POST, &path).header("content-length", 0)).await?;
    }
    Ok(())
}

pub async fn withdraw_deferral(rest: &Rest, to: &Destination) -> Result<(), Fault> {
    if let Some(webhook) = interaction_webhook(to) {
        let path = format!("{webhook}/messages/@original");
        after_deferral(|| rest.request(Method::DELETE, &path)).await?;
    }
    Ok(())
}

fn interaction_webhook(to: &Destination) -> Option<String> {
    let Handle::Interaction { application_id, token } = to.handle()? else { return None };
    Some(format!("/webhooks/{application_id}/{token}"))
}

/// The first part replaces "thinking", and the others follow it.
async fn answer_interaction(
    rest: &Rest,
    webhook: &str,
    content: &str,
    index: usize,
) -> Result<(), RestError> {
    let body = CreateInteractionResponseFollowup::new()
        .content(content)
        .allowed_mentions(CreateAllowedMentions::new())
        .flags(MessageFlags::SUPPRESS_EMBEDS);
    if index > 0 {
        return perform(rest.request(Method::POST, webhook).json(&body)).await;
    }
    let path = format!("{webhook}/messages/@original");
    after_deferral(|| rest.request(Method::PATCH, &path).json(&body)).await
}

/// A quick answer can overtake our own deferral, and then finds no message yet.
async fn after_deferral(request: impl Fn() -> reqwest::RequestBuilder) -> Result<(), RestError> {
    for wait in [100, 400, 1500] {
        match perform(request()).await {
            Err(RestError { code: UNKNOWN_MESSAGE | UNKNOWN_WEBHOOK, .. }) => {}
            outcome => return outcome,
        }
        tokio::time::sleep(Duration::from_millis(wait)).await;
    }
    perform(request()).await
}

/// When the bot speaks first to a person, the destination holds their id and not a channel's.
async fn channel_of(rest: &Rest, to: &Destination) -> Result<ChannelId, Fault> {
    #[derive(Deserialize)]
    struct Opened {
        id: ChannelId,
    }

    if to.chat.kind == ChatKind::Direct && to.reply.is_none() {
        let open = rest.request(Method::POST, "/users/@me/channels");
        let Opened { id } = fetch(open.json(&json!({"recipient_id": to.chat.id}))).await?;
        return Ok(id);
    }
    let foreign = |_| Fault::Rejected(format!("{} is not a Discord channel", to.chat.id));
    to.chat.id.as_str().parse().map_err(foreign)
}
