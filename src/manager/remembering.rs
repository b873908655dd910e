//! `/memory` and `/forget`, and the notes that are taken unasked.

use std::sync::Arc;

use anyhow::Result;
use futures_util::TryFutureExt;
use parlor_channel::{
    markdown::{code, code_block},
    text::shorten,
};
use tokio::task::spawn_blocking;

use super::{
    ChannelManager, Incoming,
    job::{Job, Turn},
};
use crate::{agent::Milestone, language::say, level::Level, memory::Topic};

impl ChannelManager {
    pub(super) async fn show_memory(&self, incoming: &Incoming, name: &str) -> Result<String> {
        let (turn, language, name) =
            (self.chat_turn(incoming).await?, incoming.language(), name.to_owned());
        let show = move || {
            let (caller, memory) = (&turn.assignment.caller, turn.assignment.caller.memory());
            if let Some(topic) = caller.topic(&name) {
                return code_block("", &topic.text);
            }
            let line = |topic: &Topic| {
                format!("\n- {}: {}", code(&topic.name), code(&shorten(topic.text.trim(), 150)))
            };
            let mut text = match memory.topics().iter().map(line).collect::<String>() {
                list if list.is_empty() => say!(
                    language,
                    "I have no notes here, only a log of what was asked and answered.",
                    "这里没有笔记，只有问答记录。"
                ),
                list => say!(
                    language,
                    "Besides a log of what was asked and answered, I keep these notes here. `/memory TOPIC` shows one.\n{list}",
                    "除了问答记录，我在这里还有这些笔记。`/memory 主题` 可查看全文。\n{list}"
                ),
            };
            if caller.owners_own {
                let [own, shared] = [memory, caller.project_memory()]
                    .map(|memory| code(&memory.0.to_string_lossy()));
                text += &say!(
                    language,
                    "\n\nThey are in {own}, and the project's in {shared}.",
                    "\n\n文件位于 {own}，项目的笔记位于 {shared}。"
                );
            }
            text
        };
        Ok(spawn_blocking(show).await?)
    }

    pub(super) async fn forget(&self, incoming: &Incoming, words: &str) -> Result<String> {
        let (turn, language) = (self.chat_turn(incoming).await?, incoming.language());
        if !incoming.is_direct() && incoming.standing.level() < Level::All {
            return Ok(say!(
                language,
                "In a group, that takes tool level `all`.",
                "在群里这样做需要工具级别 `all`。"
            ));
        }
        let Some((memory, words)) = turn.assignment.caller.memory_to_change(words) else {
            return Ok(say!(
                language,
                "Only an owner can change the project's notes, in private.",
                "只有所有者能在私聊中修改项目的笔记。"
            ));
        };
        if words.trim().is_empty() {
            return Ok(say!(
                language,
                "Send `/forget` with a topic, with the words to remove, or with `all`.",
                "请发送 `/forget` 加上主题、要删除的文字，或 `all`。"
            ));
        }
        let words = if words.eq_ignore_ascii_case("all") { "" } else { words }.to_owned();
        let forget = move || anyhow::Ok((memory.topic(&words).is_some(), memory.forget(&words)?));
        let (was_topic, count) = spawn_blocking(forget).await??;
        let mut text = say!(
            language,
            "Lines removed: {count}. The daily log may still have it in other words. This conversation has it until /new, so I take no notes unasked till then.",
            "已删除 {count} 行。问答记录里可能还有别的说法。当前对话在 /new 之前仍含有它，所以在此之前我不会自动记笔记。"
        );
        text.extend(was_topic.then(|| {
            say!(
                language,
                "\nThat was a topic. Send it again to also remove other topics' lines that mention it.",
                "\n删除的是一个主题。再发送一次，可删除其他主题里提到它的行。"
            )
        }));
        Ok(text)
    }

    /// Call from the session's running job. The model's call then runs beside its later ones.
    pub(super) async fn look_back(
        self: &Arc<Self>,
        job: &Job,
        turn: &Arc<Turn>,
        milestone: Milestone,
    ) -> Result<()> {
        let transcript = self.current_transcript(&job.session).await?;
        // A transcript that cannot be opened must not keep `/new` from working.
        let Ok(Some(recollection)) =
            self.engine.recollect(&transcript, &turn.assignment, milestone).await
        else {
            return Ok(());
        };
        let (manager, turn) = (self.clone(), turn.clone());
        let route = job.ticket.as_ref().and_then(|ticket| ticket.route.clone());
        let look_back = async move {
            match manager.engine.look_back(recollection, &turn.assignment).await?.zip(route) {
                Some((lesson, route)) => manager.offer(&turn, route, lesson).await,
                None => Ok(()),
            }
        };
        tokio::spawn(
            look_back.inspect_err(|error| tracing::warn!("could not take notes: {error:#}")),
        );
        Ok(())
    }
}
