//! What an event leaves out: people's names, and the messages that it quotes or forwards.

use std::collections::{HashMap, HashSet};

use parking_lot::Mutex;
use parlor_channel::{Fault, Inbound, Quote, UserId};
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    api::Api,
    content::{Content, Mention},
    event::Handle,
};

const MAX_REMEMBERED: usize = 2000;
const MAX_FORWARDED: usize = 100;

/// A refusal is remembered too, since calls are metered.
#[derive(Default)]
pub struct Names(Mutex<HashMap<String, Option<String>>>);

impl Names {
    pub async fn of(&self, api: &Api, open_id: &str) -> Option<String> {
        if let Some(known) = self.0.lock().get(open_id) {
            return known.clone();
        }
        let path = format!("/contact/v3/users/{open_id}?user_id_type=open_id");
        let name = match api.data(Method::GET, &path, None).await {
            Ok(data) => data["user"]["name"].as_str().map(str::to_owned),
            Err(Fault::Passing(_) | Fault::Throttled(_)) => return None,
            Err(fault) => {
                tracing::warn!(%fault, "could not look up a name");
                None
            }
        };
        let mut names = self.0.lock();
        if names.len() >= MAX_REMEMBERED {
            names.clear();
        }
        names.insert(open_id.to_owned(), name.clone());
        name
    }
}

/// Who has already been answered in which thread.
#[derive(Default)]
pub struct Threads(Mutex<HashSet<(String, UserId)>>);

impl Threads {
    /// A thread is about the message that opened it, so each person's first there quotes that.
    pub fn quote_opener(&self, message: &mut Inbound) -> Option<()> {
        message.origin.chat.thread.as_ref()?;
        let (root, mut seen) = (message.origin.handle::<Handle>()?.root_id?, self.0.lock());
        if seen.len() >= MAX_REMEMBERED {
            seen.clear();
        }
        seen.insert((root.clone(), message.sender.id.clone())).then(|| {
            message.quote.get_or_insert(Quote { id: Some(root), ..Quote::default() });
        })
    }
}

pub async fn fill_in_quote(api: &Api, names: &Names, message: &mut Inbound) -> Result<(), Fault> {
    let Some(Handle { message_id, is_bundle, .. }) = message.origin.handle() else { return Ok(()) };
    let quoted = message.quote.as_ref().and_then(|quote| quote.id.clone());
    let Some(id) = is_bundle.then_some(message_id).or(quoted) else { return Ok(()) };
    let path = format!("/im/v1/messages/{id}?card_msg_content_type=raw_card_content");
    let data = api.data(Method::GET, &path, None).await?;
    let items = data["items"].as_array().map_or(&[][..], Vec::as_slice);

    let mut lines = Vec::new();
    for item in items.iter().filter(|item| item["msg_type"] != "merge_forward").take(MAX_FORWARDED)
    {
        let author = match item["sender"]["id"].as_str().unwrap_or_default() {
            id if id.starts_with("ou_") => names.of(api, id).await.unwrap_or(id.to_owned()),
            _ => "a bot".to_owned(),
        };
        lines.push((author, read(item)));
    }
    message.quote = Some(match <[_; 1]>::try_from(lines) {
        Ok([(author, Content { text, attachments })]) => {
            message.attachments.extend(attachments);
            Quote { id: Some(id), author: Some(author), text: Some(text) }
        }
        // Feishu does not give out the files of a forwarded bundle.
        Err(lines) => {
            let lines: Vec<_> = lines
                .iter()
                .map(|(author, content)| format!("{author}: {}", content.text))
                .collect();
            Quote { id: Some(id), author: None, text: Some(lines.join("\n")) }
        }
    });
    Ok(())
}

fn read(item: &Value) -> Content {
    let string = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let mentions = Vec::<Mention>::deserialize(&item["mentions"]).unwrap_or_default();
    Content::read(&string(&item["msg_type"]), &string(&item["body"]["content"]), &mentions, None)
        .of_message(&string(&item["message_id"]))
}
