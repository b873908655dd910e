use parlor_channel::{Button, Chat, ChatKind, Destination, Fault, Part, PreviewId};
use serde::{Deserialize, de::IgnoredAny};
use teloxide_core::{
    payloads::{DeleteMessage, EditMessageText, SendChatAction, SendMessage},
    types::{
        ChatAction, ChatId, InlineKeyboardButton, InlineKeyboardMarkup, LinkPreviewOptions,
        MessageId, ParseMode, ReplyParameters, ThreadId,
    },
};

use crate::{
    api::{Api, ApiError},
    html,
};

/// A preview makes Telegram fetch any link that the model was talked into writing.
const NO_PREVIEW: LinkPreviewOptions = LinkPreviewOptions {
    is_disabled: true,
    url: None,
    prefer_small_media: false,
    prefer_large_media: false,
    show_above_text: false,
};

pub async fn message(api: &Api, to: &Destination, part: Part<'_>) -> Result<PreviewId, Fault> {
    #[derive(Deserialize)]
    struct Sent {
        #[serde(default)]
        message_id: i32,
    }

    let (chat_id, message_thread_id) = ids(&to.chat)?;
    let html::Rendered { html, plain } = html::render(part.markdown);
    // In a group, the first part shows whom it answers.
    let reply_to = to.handle().filter(|_| part.index == 0 && to.chat.kind == ChatKind::Group);
    let mut request = SendMessage {
        message_thread_id,
        parse_mode: Some(ParseMode::Html),
        link_preview_options: Some(NO_PREVIEW),
        reply_parameters: reply_to
            .map(|id| ReplyParameters::new(MessageId(id)).allow_sending_without_reply()),
        reply_markup: keyboard(part.buttons).map(Into::into),
        ..SendMessage::new(chat_id, html)
    };
    loop {
        let refused = match api.call(&request).await {
            Ok(Sent { message_id }) => return Ok(PreviewId::new(message_id)),
            Err(ApiError::Refused(refused)) if refused.error_code == 400 => refused,
            Err(error) => return Err(error.into()),
        };
        match refused.parameters.migrate_to_chat_id.map(ChatId) {
            Some(moved_to) if request.chat_id == chat_id.into() && moved_to != chat_id => {
                request.chat_id = moved_to.into();
                request.reply_parameters = None;
            }
            // Telegram has no codes to tell markup that it dislikes from other bad requests.
            _ if request.parse_mode.take().is_some() => request.text.clone_from(&plain),
            _ => return Err(ApiError::Refused(refused).into()),
        }
    }
}

pub async fn edit(api: &Api, chat: &Chat, shown: &PreviewId, part: Part<'_>) -> Result<(), Fault> {
    let request = EditMessageText {
        parse_mode: Some(ParseMode::Html),
        link_preview_options: Some(NO_PREVIEW),
        reply_markup: keyboard(part.buttons),
        ..EditMessageText::new(ids(chat)?.0, message_id(shown), html::render(part.markdown).html)
    };
    match api.call(&request).await {
        Err(ApiError::Refused(refused)) if refused.description.contains("not modified") => Ok(()),
        outcome => Ok(outcome.map(|IgnoredAny| ())?),
    }
}

pub async fn delete(api: &Api, chat: &Chat, shown: &PreviewId) -> Result<(), Fault> {
    Ok(api.call(&DeleteMessage::new(ids(chat)?.0, message_id(shown))).await.map(|IgnoredAny| ())?)
}

pub async fn typing(api: &Api, chat: &Chat) -> Result<(), Fault> {
    let (chat_id, message_thread_id) = ids(chat)?;
    let request =
        SendChatAction { message_thread_id, ..SendChatAction::new(chat_id, ChatAction::Typing) };
    Ok(api.call(&request).await.map(|IgnoredAny| ())?)
}

fn keyboard(buttons: &[Button]) -> Option<InlineKeyboardMarkup> {
    let row = |button: &Button| [InlineKeyboardButton::callback(&button.label, &button.command)];
    (!buttons.is_empty()).then(|| InlineKeyboardMarkup::new(buttons.iter().map(row)))
}

fn message_id(shown: &PreviewId) -> MessageId {
    MessageId(shown.as_str().parse().unwrap_or_default())
}

fn ids(chat: &Chat) -> Result<(ChatId, Option<ThreadId>), Fault> {
    let foreign = |_| Fault::Rejected(format!("{} is not a Telegram chat", chat.id));
    let thread = chat.thread.as_ref().map(|thread| thread.as_str().parse()).transpose();
    Ok((
        ChatId(chat.id.as_str().parse().map_err(foreign)?),
        thread.map_err(foreign)?.map(|id| ThreadId(MessageId(id))),
    ))
}
