//! `/project`, `/model` and `/activation`.

use anyhow::Result;
use parlor_channel::markdown::code;
use serde::{Deserialize, Serialize};

use super::{ChannelManager, Incoming, people::Standing, place::ChatSettings, queueing::QueueMode};
use crate::{gate::Endpoint, language::say, level::Level, store::Record};

/// Outlasts `/new`.
#[derive(Default, Serialize, Deserialize)]
pub struct SessionSettings {
    pub model: Option<String>,
    pub queue_mode: QueueMode,
}

impl Record for SessionSettings {
    const KIND: &str = "session";
}

impl ChannelManager {
    pub(super) async fn model_of(&self, incoming: &Incoming) -> Result<Option<&Endpoint>> {
        let SessionSettings { model, .. } = self.store.get(&incoming.session()).await?;
        Ok(self.engine.gate.endpoint(model.as_deref()))
    }

    pub(super) async fn choose_model(&self, incoming: &Incoming, wanted: &str) -> Result<String> {
        let describe = |endpoint: &Endpoint| {
            format!("{} ({})", code(&endpoint.name), code(&endpoint.model.config.name))
        };
        let (gate, language) = (&self.engine.gate, incoming.language());
        let by_table = gate.endpoints().find(|endpoint| endpoint.name.eq_ignore_ascii_case(wanted));
        let by_model = gate
            .endpoints()
            .find(|endpoint| endpoint.model.config.name.eq_ignore_ascii_case(wanted));
        let default = gate.endpoint(None).filter(|_| wanted.eq_ignore_ascii_case("off"));
        if let Some(endpoint) = by_table.or(by_model).or(default) {
            if incoming.standing.level() < Level::All {
                return Ok(say!(
                    language,
                    "Changing the model takes tool level `all`.",
                    "切换模型需要工具级别 `all`。"
                ));
            }
            let name = endpoint.name.clone();
            self.store
                .update(&incoming.session(), |settings: &mut SessionSettings| {
                    settings.model = Some(name)
                })
                .await?;
            return Ok(say!(
                language,
                "This conversation now uses {}.",
                "本对话现在使用 {}。",
                describe(endpoint)
            ));
        }
        let Some(current) = self.model_of(incoming).await? else {
            return Ok(say!(language, "No model is configured.", "还没有配置模型。"));
        };
        let all: Vec<_> = gate.endpoints().map(describe).collect();
        Ok(say!(
            language,
            "This conversation uses {}. Change it with `/model NAME`, to one of: {}.",
            "本对话使用 {}。可用 `/model 名称` 切换到：{}。",
            describe(current),
            all.join(", ")
        ))
    }

    pub(super) async fn choose_activation(
        &self,
        incoming: &Incoming,
        wanted: &str,
    ) -> Result<String> {
        let (wanted, language) = (wanted.to_lowercase(), incoming.language());
        if incoming.is_direct() || !matches!(wanted.as_str(), "always" | "mention") {
            return Ok(say!(
                language,
                "In a group, send `/activation mention` or `/activation always`.",
                "请在群里发送 `/activation mention` 或 `/activation always`。"
            ));
        }
        let always = wanted == "always";
        let choose = move |settings: &mut ChatSettings| settings.hears_everything = Some(always);
        self.store.update(&incoming.place.key(), choose).await?;
        Ok(match always {
            true => say!(
                language,
                "I now read all that the platform passes on from here, and speak when I can help. Each message costs a model call.",
                "现在我会读平台转来的每条消息，能帮上忙时才发言。每条消息都会调用一次模型。"
            ),
            false => say!(
                language,
                "I now answer only when I am addressed.",
                "现在只有叫到我时我才回答。"
            ),
        })
    }

    pub(super) async fn choose_project(&self, incoming: &Incoming, wanted: &str) -> Result<String> {
        if let Some(name) =
            self.projects.keys().find(|name| name.eq_ignore_ascii_case(wanted)).cloned()
        {
            let reply = say!(
                incoming.language(),
                "This chat now works in {}.",
                "本聊天现在使用项目 {}。",
                code(&name)
            );
            self.store
                .update(&incoming.place.key(), |settings: &mut ChatSettings| {
                    settings.project = Some(name)
                })
                .await?;
            return Ok(reply);
        }
        let current = self.project(Some((&incoming.channel, &incoming.place)))?;
        let mut reply = say!(
            incoming.language(),
            "This chat works in {}.",
            "本聊天使用项目 {}。",
            code(&current.name)
        );
        if incoming.standing == Standing::Owner {
            let names: Vec<_> = self.projects.keys().map(|name| code(name)).collect();
            reply += &say!(
                incoming.language(),
                " Change it with `/project NAME`, to one of: {}.",
                "可用 `/project 名称` 切换到：{}。",
                names.join(", ")
            );
        }
        Ok(reply)
    }
}
