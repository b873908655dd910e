//! `/project` and `/model`.

use anyhow::Result;
use parlor_channel::markdown::code;
use serde::{Deserialize, Serialize};

use super::{ChannelManager, Incoming, people::Standing, place::ChatSettings};
use crate::{gate::Endpoint, level::Level, store::Record};

/// Outlasts `/new`.
#[derive(Default, Serialize, Deserialize)]
pub struct SessionSettings {
    pub model: Option<String>,
}

impl Record for SessionSettings {
    const KIND: &str = "session";
}

impl ChannelManager {
    pub(super) async fn model_of(&self, incoming: &Incoming) -> Result<Option<&Endpoint>> {
        let SessionSettings { model } = self.store.get(&incoming.session()).await?;
        Ok(self.engine.gate.endpoint(model.as_deref()))
    }

    pub(super) async fn choose_model(&self, incoming: &Incoming, wanted: &str) -> Result<String> {
        let describe = |endpoint: &Endpoint| {
            format!("{} ({})", code(&endpoint.name), code(&endpoint.model.config.name))
        };
        let gate = &self.engine.gate;
        let by_table = gate.endpoints().find(|endpoint| endpoint.name.eq_ignore_ascii_case(wanted));
        let by_model = gate
            .endpoints()
            .find(|endpoint| endpoint.model.config.name.eq_ignore_ascii_case(wanted));
        let default = gate.endpoint(None).filter(|_| wanted.eq_ignore_ascii_case("off"));
        if let Some(endpoint) = by_table.or(by_model).or(default) {
            if incoming.standing.level() < Level::All {
                return Ok("Changing the model takes tool level `all`.".into());
            }
            let name = endpoint.name.clone();
            self.store
                .update(&incoming.session(), |settings: &mut SessionSettings| {
                    settings.model = Some(name)
                })
                .await?;
            return Ok(format!("This conversation now uses {}.", describe(endpoint)));
        }
        let Some(current) = self.model_of(incoming).await? else {
            return Ok("No model is configured.".into());
        };
        let all: Vec<_> = gate.endpoints().map(describe).collect();
        Ok(format!(
            "This conversation uses {}. Change it with `/model NAME`, to one of: {}.",
            describe(current),
            all.join(", ")
        ))
    }

    pub(super) async fn choose_project(&self, incoming: &Incoming, wanted: &str) -> Result<String> {
        if let Some(name) =
            self.projects.keys().find(|name| name.eq_ignore_ascii_case(wanted)).cloned()
        {
            let reply = format!("This chat now works in {}.", code(&name));
            self.store
                .update(&incoming.place.key(), |settings: &mut ChatSettings| {
                    settings.project = Some(name)
                })
                .await?;
            return Ok(reply);
        }
        let current = self.project(Some((&incoming.channel, &incoming.place)))?;
        let mut reply = format!("This chat works in {}.", code(&current.name));
        if incoming.standing == Standing::Owner {
            let names: Vec<_> = self.projects.keys().map(|name| code(name)).collect();
            reply += &format!(" Change it with `/project NAME`, to one of: {}.", names.join(", "));
        }
        Ok(reply)
    }
}
