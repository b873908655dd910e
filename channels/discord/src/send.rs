use std::{collections::BTreeSet, num::NonZeroU64, time::Duration};

use parlor_channel::{
    Button, ChatKind, Destination, Fault, File, Part, PreviewId, http, markdown, text::utf16_len,
};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use serenity::{
    builder::{
        CreateActionRow, CreateAllowedMentions, CreateButton, CreateInteractionResponseFollowup,
        CreateMessage,
    },
    model::{
        channel::{MessageFlags, MessageReference, Nonce},
        id::{ApplicationId, ChannelId, MessageId, UserId},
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

/// The first answer to a slash command.
const ORIGINAL: &str = "@original";

pub fn fits(source: &str) -> bool {
    utf16_len(&render(source).0) <= MAX_UTF16_UNITS
}

/// The content, and the only people whom it may notify.
fn render(source: &str) -> (String, CreateAllowedMentions) {
    let mut people = BTreeSet::new();
    let content = markdown::replace_mentions(source, |id| {
        let id = id.parse::<NonZeroU64>().ok()?;
        people.insert(UserId::from(id));
        Some(format!("<@{id}>"))
    });
    (markdown::tables_as_code(&content).to_string(), CreateAllowedMentions::new().users(people))
}

fn rows(buttons: &[Button]) -> Vec<CreateActionRow> {
    let button = |Button { label, command }: &Button| CreateButton::new(command).label(label);
    Vec::from_iter(
        (!buttons.is_empty())
            .then(|| CreateActionRow::Buttons(buttons.iter().map(button).collect())),
    )
}

/// For an edit, or an answer to a slash command.
fn body_of(part: Part<'_>) -> CreateInteractionResponseFollowup {
    let (content, mentions) = render(part.markdown);
    CreateInteractionResponseFollowup::new()
        .content(content)
        .allowed_mentions(mentions)
        .components(rows(part.buttons))
        .flags(MessageFlags::SUPPRESS_EMBEDS)
}

pub async fn message(rest: &Rest, to: &Destination, part: Part<'_>) -> Result<PreviewId, Fault> {
    if let Some(webhook) = interaction_webhook(to) {
        match answer_interaction(rest, &webhook, part).await {
            Err(RestError {
                code: UNKNOWN_MESSAGE | UNKNOWN_WEBHOOK | INVALID_WEBHOOK_TOKEN,
                ..
            }) => {}
            outcome => return Ok(outcome.map(|()| PreviewId::new(ORIGINAL))?),
        }
    }
    let (channel, (content, mentions)) = (channel_of(rest, to).await?, render(part.markdown));
    let message = CreateMessage::new()
        .content(content)
        .allowed_mentions(mentions)
        .components(rows(part.buttons))
        // A preview makes Discord fetch any link that the model was talked into writing.
        .flags(MessageFlags::SUPPRESS_EMBEDS)
        .nonce(Nonce::String(part.idempotency_key.to_owned()))
        .enforce_nonce(true);
    let path = format!("/channels/{channel}/messages");
    let post = async |message: &CreateMessage| {
        let sent: Value = fetch(rest.request(Method::POST, &path).json(message)).await?;
        Ok::<_, RestError>(PreviewId::new(sent["id"].as_str().unwrap_or_default()))
    };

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

pub async fn file(rest: &Rest, to: &Destination, file: &File, nonce: &str) -> Result<(), Fault> {
    let payload = json!({
        "attachments": [{"id": 0, "filename": file.name}],
        "allowed_mentions": CreateAllowedMentions::new(),
        "nonce": nonce,
        "enforce_nonce": true,
    });
    let request =
        rest.request(Method::POST, &format!("/channels/{}/messages", channel_of(rest, to).await?));
    let form = file.form("files[0]").text("payload_json", payload.to_string());
    Ok(perform(request.multipart(form).timeout(http::FILE_TIMEOUT)).await?)
}

pub async fn edit(
    rest: &Rest,
    to: &Destination,
    shown: &PreviewId,
    part: Part<'_>,
) -> Result<(), Fault> {
    Ok(perform(rest.request(Method::PATCH, &path_of(to, shown)).json(&body_of(part))).await?)
}

pub async fn delete(rest: &Rest, to: &Destination, shown: &PreviewId) -> Result<(), Fault> {
    Ok(perform(rest.request(Method::DELETE, &path_of(to, shown))).await?)
}

fn path_of(to: &Destination, shown: &PreviewId) -> String {
    let webhook = interaction_webhook(to).filter(|_| shown.as_str() == ORIGINAL);
    format!("{}/messages/{shown}", webhook.unwrap_or_else(|| format!("/channels/{}", to.chat.id)))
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
async fn answer_interaction(rest: &Rest, webhook: &str, part: Part<'_>) -> Result<(), RestError> {
    let body = body_of(part);
    if part.index > 0 {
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
