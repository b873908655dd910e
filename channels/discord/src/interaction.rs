//! Slash commands and button presses, which look the same by webhook and by Gateway.

use std::time::Duration;

use parlor_channel::{
    BadConfig, Callback, Chat, ChatId, ChatKind, Destination, Event, Inbound, MessageId, Refusal,
    ReplyHandle,
};
use ring::signature::{ED25519, UnparsedPublicKey};
use serde::Deserialize;
use serde_json::{Value, json};
use serenity::model::id::{ApplicationId, ChannelId, GuildId, InteractionId};

use crate::{directory::Place, message::User, send::Handle};

/// Of fifteen minutes. After it, the answer is posted to the channel.
const TOKEN_LIFETIME: Duration = Duration::from_secs(14 * 60);

const PING: u8 = 1;
const COMMAND: u8 = 2;
const COMPONENT: u8 = 3;

const PONG: u8 = 1;
const THINKING: u8 = 5;
const SILENT_ACK: u8 = 6;

/// A conversation between other people, in which someone uses the app.
const CONTEXT_PRIVATE_CHANNEL: u8 = 2;

pub struct PublicKey(UnparsedPublicKey<[u8; 32]>);

impl PublicKey {
    pub fn from_hex(digits: &str) -> Result<Self, BadConfig> {
        let bytes = hex::FromHex::from_hex(digits.trim())
            .map_err(|_| BadConfig::new("public_key", "must be 64 hexadecimal digits"))?;
        Ok(Self(UnparsedPublicKey::new(&ED25519, bytes)))
    }

    /// Discord probes with bad signatures, and removes a URL that accepts one.
    pub fn verify(&self, callback: &Callback) -> Result<(), Refusal> {
        let check = || {
            let signature = hex::decode(callback.header("x-signature-ed25519")?).ok()?;
            let timestamp = callback.header("x-signature-timestamp")?;
            self.0.verify(&[timestamp.as_bytes(), &callback.body].concat(), &signature).ok()
        };
        check().ok_or(Refusal::Unauthentic)
    }
}

pub struct Reading {
    pub event: Option<Event>,
    /// Due within three seconds.
    pub response: Value,
    /// Where the response goes when the interaction came by Gateway.
    pub callback_path: String,
}

/// What the interaction means to us, if anything.
pub fn read(json: &[u8]) -> Option<Reading> {
    let interaction: Interaction = serde_json::from_slice(json)
        .inspect_err(|error| tracing::warn!(%error, "skipped an unreadable interaction"))
        .ok()?;
    let (event, response) = match interaction.kind {
        PING => (None, PONG),
        COMMAND => (Some(interaction.command()?.into()), THINKING),
        COMPONENT => (interaction.press(), SILENT_ACK),
        kind => {
            tracing::info!(kind, "skipped an interaction of a kind that is not handled");
            return None;
        }
    };
    let callback_path = format!("/interactions/{}/{}/callback", interaction.id, interaction.token);
    Some(Reading { event, response: json!({"type": response}), callback_path })
}

#[derive(Deserialize)]
struct Interaction {
    id: InteractionId,
    application_id: ApplicationId,
    token: String,
    #[serde(rename = "type")]
    kind: u8,
    context: Option<u8>,
    guild_id: Option<GuildId>,
    channel_id: Option<ChannelId>,
    channel: Option<Place>,
    member: Option<Member>,
    user: Option<User>,
    #[serde(default)]
    data: Value,
    #[serde(default)]
    message: Value,
}

#[derive(Deserialize)]
struct Member {
    user: User,
}

impl Interaction {
    fn user(&self) -> Option<&User> {
        self.member.as_ref().map(|member| &member.user).or(self.user.as_ref())
    }

    /// The interaction's own token would change the message that holds the button.
    fn press(&self) -> Option<Event> {
        let handle =
            ReplyHandle::new(Handle::Message(Deserialize::deserialize(&self.message["id"]).ok()?));
        Some(Event::Press(
            self.inbound(self.data["custom_id"].as_str()?.to_owned(), handle)?.into(),
        ))
    }

    fn command(&self) -> Option<Inbound> {
        let options = self.data["options"].as_array().into_iter().flatten();
        let arguments = options.filter_map(|option| option["value"].as_str());
        let words: Vec<_> = [self.data["name"].as_str()?].into_iter().chain(arguments).collect();
        let handle =
            Handle::Interaction { application_id: self.application_id, token: self.token.clone() };
        self.inbound(
            format!("/{}", words.join(" ")),
            ReplyHandle::new(handle).expiring(TOKEN_LIFETIME),
        )
    }

    fn inbound(&self, text: String, handle: ReplyHandle) -> Option<Inbound> {
        let shared = self.guild_id.is_some() || self.context == Some(CONTEXT_PRIVATE_CHANNEL);
        let kind = if shared { ChatKind::Group } else { ChatKind::Direct };
        let origin = Destination { chat: Chat::new(kind, self.channel_id?), reply: Some(handle) };
        let parent = self.channel.as_ref().and_then(Place::thread_parent).map(ChatId::new);
        let within = parent.into_iter().chain(self.guild_id.map(ChatId::new)).collect();
        Some(Inbound {
            within,
            ..Inbound::new(MessageId::new(self.id), origin, self.user()?.sender(), text)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The signatures are checked through the real server by its tests.
    #[test]
    fn every_authentic_vector_has_its_expected_reading() {
        let vectors = crate::vectors();
        for case in
            vectors["interactions"].as_array().unwrap().iter().filter(|c| c["valid"] == true)
        {
            let expect = &case["expect"];
            let reading = read(case["body"].as_str().unwrap().as_bytes()).unwrap();
            match reading.event {
                Some(Event::Message(message)) => {
                    let word = |key: &str| expect[key].as_str().unwrap();
                    assert_eq!(message.text, format!("/{} {}", word("command"), word("text")));
                    assert_eq!(message.sender.id.as_str(), word("user_id"));
                }
                Some(Event::Press(press)) => {
                    assert_eq!(
                        json!([press.sender.id, press.text]),
                        json!([expect["user_id"], expect["custom_id"]])
                    );
                }
                _ => {
                    assert!(expect["user_id"].is_null(), "{}", case["name"]);
                    assert_eq!(reading.response, json!({"type": 1}));
                }
            }
        }
    }
}
