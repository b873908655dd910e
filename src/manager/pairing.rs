//! Letting people and groups in. None of it costs a model call.

use anyhow::Result;
use jiff::Timestamp;
use parlor_channel::{constant_time_eq, markdown::code};

use super::{
    ChannelManager, Incoming,
    people::{People, Standing},
    place::ChatSettings,
};
use crate::{ids, level::Level};

const WRONG_CODE: &str = "That code is wrong, or has expired.";

pub const GROUP_OFFER: &str = "Only owners and people who are paired can use me here. To let in the whole group, send \
    `/allow none` (chat only), `/allow read` (also read the workspace) or `/allow all` (also write and run commands).";

impl ChannelManager {
    /// What a stranger is told: in a group nothing, and in private how to get in.
    pub(super) async fn turn_away(&self, incoming: &Incoming) -> Result<Option<String>> {
        let Incoming { channel, message, .. } = incoming;
        if !incoming.is_direct() {
            return Ok(None);
        }
        if !self.store.get::<People>(&channel.name).await?.has_owner(&channel.policy) {
            return Ok(Some("I have no owner yet. If you run me, send `/pair CODE` with the code that I printed at start-up.".into()));
        }
        let (person, fresh) = (message.sender.clone(), ids::random_code(8)?);
        let request = move |people: &mut People| people.request(person, fresh, Timestamp::now());
        let id = code(message.sender.id.as_str());
        Ok(Some(match self.store.update(&channel.name, request).await? {
            Some(pairing) => format!(
                "I don't know you yet (your id is {id}). Ask an owner to send me `/pair {pairing}` within the hour, then write again."
            ),
            None => format!(
                "I don't know you yet (your id is {id}), and too many people are waiting. Try again in an hour."
            ),
        }))
    }

    pub(super) async fn pair_stranger(
        &self,
        incoming: &Incoming,
        offered: &str,
    ) -> Result<Option<String>> {
        if let Some(welcome) = self.claim_ownership(incoming, offered).await? {
            return Ok(Some(welcome));
        }
        Ok(self
            .turn_away(incoming)
            .await?
            .map(|how_to_get_in| format!("{WRONG_CODE} {how_to_get_in}")))
    }

    pub(super) async fn pair(&self, incoming: &Incoming, offered: &str) -> Result<String> {
        if let Some(welcome) = self.claim_ownership(incoming, offered).await? {
            return Ok(welcome);
        }
        if incoming.standing != Standing::Owner {
            return Ok(format!("{WRONG_CODE} Only an owner can let someone in."));
        }
        let (channel, offered, now) =
            (&incoming.channel.name, offered.to_uppercase(), Timestamp::now());
        if self.store.get::<People>(channel).await?.is_pending(&offered, now) {
            self.engine.rules.guard(self.projects.values()).await?;
        }
        Ok(
            match self
                .store
                .update(channel, move |people: &mut People| people.approve(&offered, now))
                .await?
            {
                Some(person) => {
                    let name =
                        person.name.map(|name| format!("{} ", code(&name))).unwrap_or_default();
                    format!(
                        "Paired {name}with id {}. They can now use all tools.",
                        code(person.id.as_str())
                    )
                }
                None => format!("{WRONG_CODE} A person gets one by writing to me in private."),
            },
        )
    }

    async fn claim_ownership(&self, incoming: &Incoming, offered: &str) -> Result<Option<String>> {
        let Incoming { channel, message, .. } = incoming;
        if message.sender.anonymous
            || !constant_time_eq(&channel.owner_code, &offered.to_uppercase())
            || self.store.get::<People>(&channel.name).await?.has_owner(&channel.policy)
        {
            return Ok(None);
        }
        let id = message.sender.id.clone();
        tracing::info!(channel = channel.name, %id, "the channel now has an owner");
        self.store.update(&channel.name, |people: &mut People| people.owners.push(id)).await?;
        Ok(Some("You are now my owner. Ask me anything, or see /help.".into()))
    }

    /// Sets the level at which a whole group is let in. For owners.
    pub(super) async fn allow_group(&self, incoming: &Incoming, wanted: &str) -> Result<String> {
        let admitted = Level::named(wanted);
        if incoming.is_direct() || (admitted.is_none() && !wanted.eq_ignore_ascii_case("off")) {
            return Ok(
                "In a group, send `/allow none`, `/allow read`, `/allow all` or `/allow off`."
                    .into(),
            );
        }
        if admitted == Some(Level::All) {
            self.engine.rules.guard(self.projects.values()).await?;
        }
        let admit = move |settings: &mut ChatSettings| {
            (settings.admitted, settings.offered) = (admitted, true)
        };
        self.store.update(&incoming.place.chat_key(), admit).await?;
        Ok(match admitted {
            Some(level) => {
                format!("Everyone in this group can now use me, at tool level `{level}`.")
            }
            None => {
                "I have withdrawn this group's admission. The config's `allow` list still applies."
                    .into()
            }
        })
    }
}
