//! Letting people and groups in. None of it costs a model call.

use anyhow::Result;
use jiff::Timestamp;
use parlor_channel::{Destination, UserId, constant_time_eq, markdown::code};

use super::{
    Attached, ChannelManager, Incoming,
    people::{People, Standing},
    place::{self, ChatSettings},
};
use crate::{
    ids,
    language::{Language, say},
    level::Level,
    store::Route,
};

fn wrong_code(language: Language) -> String {
    say!(language, "That code is wrong, or has expired.", "配对码有误或已过期。")
}

pub fn group_offer(language: Language) -> String {
    say!(
        language,
        "Only owners and people who are paired can use me here. To let in the whole group, send \
        `/allow none` (chat only), `/allow read` (also read the workspace) or `/allow all` (also write and run commands).",
        "目前只有所有者和已配对的人能在这里使用我。如要对全群开放，请发送 \
        `/allow none`（仅聊天）、`/allow read`（还可读取工作区）或 `/allow all`（还可写入和运行命令）。"
    )
}

impl ChannelManager {
    /// What a stranger is told: in a group nothing, and in private how to get in.
    pub(super) async fn turn_away(&self, incoming: &Incoming) -> Result<Option<String>> {
        let Incoming { channel, message, .. } = incoming;
        if !incoming.is_direct() {
            return Ok(None);
        }
        if !self.store.get::<People>(&channel.name).await?.has_owner(&channel.policy) {
            return Ok(Some(say!(
                channel.language,
                "I have no owner yet. If you run me, send `/pair CODE` with the code that I printed at start-up.",
                "我还没有所有者。如果我是你部署的，请发送 `/pair 配对码`，配对码见启动信息。"
            )));
        }
        let (person, fresh) = (message.sender.clone(), ids::random_code(8)?);
        let request = move |people: &mut People| people.request(person, fresh, Timestamp::now());
        let id = code(message.sender.id.as_str());
        Ok(Some(match self.store.update(&channel.name, request).await? {
            Some(pairing) => say!(
                channel.language,
                "I don't know you yet (your id is {id}). Ask an owner to send me `/pair {pairing}` within the hour, then write again.",
                "我还不认识你（你的 ID 是 {id}）。请让所有者在一小时内向我发送 `/pair {pairing}`，然后再来找我。"
            ),
            None => say!(
                channel.language,
                "I don't know you yet (your id is {id}), and too many people are waiting. Try again in an hour.",
                "我还不认识你（你的 ID 是 {id}），而且等待配对的人太多了。请一小时后再试。"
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
            .map(|how_to_get_in| format!("{} {how_to_get_in}", wrong_code(incoming.language()))))
    }

    pub(super) async fn pair(&self, incoming: &Incoming, offered: &str) -> Result<String> {
        if let Some(welcome) = self.claim_ownership(incoming, offered).await? {
            return Ok(welcome);
        }
        let language = incoming.language();
        if incoming.standing != Standing::Owner {
            return Ok(say!(
                language,
                "{} Only an owner can let someone in.",
                "{}只有所有者可以批准他人。",
                wrong_code(language)
            ));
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
                    say!(
                        language,
                        "Paired {name}with id {}. They can now use all tools.",
                        "已配对 {name}（ID {}），现在可以使用全部工具。",
                        code(person.id.as_str())
                    )
                }
                None => say!(
                    language,
                    "{} A person gets one by writing to me in private.",
                    "{}私聊我即可获得配对码。",
                    wrong_code(language)
                ),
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
        Ok(Some(say!(
            channel.language,
            "You are now my owner. Ask me anything, or see /help.",
            "你现在是我的所有者。可以直接提问，或查看 /help。"
        )))
    }

    /// Each owner's id, with the way to their direct chat. Some platforms do not let the bot speak first.
    pub(super) async fn owners_of(&self, channel: &Attached) -> Result<Vec<(String, Route)>> {
        let People { owners: paired, .. } = self.store.get(&channel.name).await?;
        let reach = |owner: &str| {
            let chat = channel.adapter.address(&format!("user:{owner}")).ok()?;
            Some((
                owner.to_owned(),
                Route {
                    channel: channel.name.clone(),
                    destination: Destination { chat, reply: None },
                },
            ))
        };
        Ok(channel
            .policy
            .owners
            .iter()
            .chain(paired.iter().map(|owner| owner.as_str()))
            .filter_map(reach)
            .collect())
    }

    /// Sets one person's level, or lists people. For owners.
    pub(super) async fn set_level(&self, incoming: &Incoming, argument: &str) -> Result<String> {
        let (channel, language) = (&incoming.channel, incoming.language());
        let people: People = self.store.get(&channel.name).await?;
        let usage = say!(
            language,
            "Send `/level ID none`, or `read`, `all` or `off`.",
            "请发送 `/level ID none`，或 `read`、`all`、`off`。"
        );
        if argument.is_empty() {
            let set = people.levels.iter().map(|(id, level)| {
                format!(
                    "\n- {}: {}",
                    code(id),
                    level.map_or("off".into(), |level| level.to_string())
                )
            });
            let waiting = people.waiting(Timestamp::now()).map(|(person, pairing)| {
                format!("\n- {}: `/pair {pairing}`", code(person.id.as_str()))
            });
            return Ok(format!("{usage}\n{}", set.chain(waiting).collect::<String>()));
        }
        let [id, wanted] = argument.split_whitespace().collect::<Vec<_>>()[..] else {
            return Ok(usage);
        };
        let level = Level::named(wanted);
        if level.is_none() && !wanted.eq_ignore_ascii_case("off") {
            return Ok(usage);
        }
        if channel.policy.owners.contains(id)
            || people.owners.iter().any(|owner| owner.as_str().eq_ignore_ascii_case(id))
        {
            return Ok(say!(language, "An owner has every right.", "所有者拥有全部权限。"));
        }
        if level == Some(Level::All) {
            self.engine.rules.guard(self.projects.values()).await?;
        }
        let key = id.to_lowercase();
        self.store
            .update(&channel.name, move |people: &mut People| people.levels.insert(key, level))
            .await?;
        if level != Some(Level::All) {
            let person = place::key(&channel.name, id);
            self.engine
                .tools
                .jobs
                .end(|caller| caller.account.person.eq_ignore_ascii_case(&person));
        }
        if level.is_none() {
            let key = id.to_owned();
            let is_theirs = move |sender: &UserId| sender.as_str().eq_ignore_ascii_case(&key);
            self.cancel(&self.lanes.in_any_lane(|job| {
                job.is_on(&channel.name) && job.sender.as_ref().is_some_and(&is_theirs)
            }))
            .await?;
            self.withdraw_decisions(&channel.name, move |request| is_theirs(&request.sender.id))
                .await?;
        }
        Ok(match level {
            Some(level) => say!(
                language,
                "{} now has tool level `{level}`.",
                "{} 的工具级别现在是 `{level}`。",
                code(id)
            ),
            None => say!(language, "{} is now shut out.", "{} 已被禁用。", code(id)),
        })
    }

    /// Sets the level at which a whole group is let in. For owners.
    pub(super) async fn allow_group(&self, incoming: &Incoming, wanted: &str) -> Result<String> {
        let admitted = Level::named(wanted);
        if incoming.is_direct() || (admitted.is_none() && !wanted.eq_ignore_ascii_case("off")) {
            return Ok(say!(
                incoming.language(),
                "In a group, send `/allow none`, `/allow read`, `/allow all` or `/allow off`.",
                "请在群里发送 `/allow none`、`/allow read`、`/allow all` 或 `/allow off`。"
            ));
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
                say!(
                    incoming.language(),
                    "Everyone in this group can now use me, at tool level `{level}`.",
                    "本群所有人现在都可以使用我，工具级别为 `{level}`。"
                )
            }
            None => {
                say!(
                    incoming.language(),
                    "I have withdrawn this group's admission. The config's `allow` list still applies.",
                    "已取消本群的准入。配置中的 `allow` 列表仍然有效。"
                )
            }
        })
    }
}
