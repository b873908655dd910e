//! Makes a message ready for the model: with its quotation, its speaker's name and its files.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::future::{BoxFuture, Shared};
use parlor_channel::{
    Attachment, AttachmentKind, ChatKind, Fault, File, Inbound, Sender, markdown::code,
};
use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep, timeout_at},
};

use super::{Attached, ChannelManager, chatter::Line, enclosures, job::Turn, phrasing};
use crate::{agent::Utterance, gate::CallError, language::say, tools};

const MAX_FILES: usize = 10;
const FETCH_ATTEMPTS: u32 = 3;
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// For all of a message's look-ups together.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Reading {
    pub utterance: Utterance,
    /// What could not be read, for the sender.
    pub notices: Vec<String>,
}

/// It can be started before its turn comes.
pub type FutureReading = Shared<BoxFuture<'static, Arc<Reading>>>;

pub struct Reader {
    pub manager: Arc<ChannelManager>,
    pub channel: Arc<Attached>,
    pub turn: Arc<Turn>,
    pub reading: Reading,
}

impl Reader {
    pub async fn read(mut self, mut message: Inbound, chatter: Vec<Line>) -> Arc<Reading> {
        let (adapter, deadline) = (&self.channel.adapter, Instant::now() + LOOKUP_TIMEOUT);
        let pages = timeout_at(deadline, adapter.complete(&mut message)).await.unwrap_or_default();
        let named = async |Sender { id, name, .. }: &Sender| {
            let name = match name {
                Some(name) => Some(name.clone()),
                None => timeout_at(deadline, adapter.name_of(id)).await.unwrap_or_default(),
            };
            phrasing::speaker(id, name.as_deref())
        };
        if message.origin.chat.kind == ChatKind::Group {
            self.reading.utterance.speaker = Some(named(&message.sender).await);
        }
        for Line { at, speaker, text, .. } in &chatter {
            let speaker = match speaker {
                Some(speaker) => named(speaker).await,
                None => "You".to_owned(),
            };
            self.reading.utterance.chatter.push((*at, phrasing::chatter(&speaker, text)));
        }

        let mut notes: Vec<_> = pages.iter().map(phrasing::page).collect();
        for (position, attachment) in message.attachments.iter().enumerate().take(MAX_FILES) {
            notes.push(self.take(position, attachment).await.unwrap_or_else(|error| {
                let name = phrasing::label(attachment.name.as_deref().unwrap_or_default());
                let (file, error) = (
                    code(format!("{:?} {name}", attachment.kind).trim()),
                    enclosures::reason(self.channel.language, &error.to_string()),
                );
                self.tell(say!(
                    self.channel.language,
                    "I could not fetch {file}: {error}.",
                    "无法获取 {file}：{error}。"
                ));
                format!("[{file} was attached, and could not be fetched.]")
            }));
        }
        if message.attachments.len() > MAX_FILES {
            self.tell(say!(
                self.channel.language,
                "I took only the first {MAX_FILES} files.",
                "只接收了前 {MAX_FILES} 个文件。"
            ));
        }
        notes.extend(self.turn.is_overheard.then(|| phrasing::OVERHEARD.to_owned()));
        self.reading.utterance.text = phrasing::message(&message, notes);
        Arc::new(self.reading)
    }

    /// Returns the note that stands for it.
    async fn take(&mut self, position: usize, attachment: &Attachment) -> Result<String> {
        let (manager, language) = (self.manager.clone(), self.channel.language);
        let slot = manager.file_slots.acquire().await?;
        let (path, file) = self.obtain(position, attachment).await?;
        let bytes = file.bytes.clone();
        match spawn_blocking(move || tools::picture_in(&bytes)).await? {
            Some(Ok(image)) => self.reading.utterance.images.push(image),
            None if attachment.kind != AttachmentKind::Image => {}
            _ => self.tell(say!(language, "An image is damaged, too large or of an unknown format, so I could not look at it.", "有一张图片已损坏、过大或格式未知，我无法查看。")),
        }
        drop(slot);
        if attachment.kind == AttachmentKind::Audio
            && let Some(text) = self.listen(&file).await
        {
            return Ok(phrasing::voice(&path, &text));
        }
        Ok(format!("[Attached: {}]", path.display()))
    }

    async fn listen(&mut self, audio: &File) -> Option<String> {
        let (manager, language) = (&self.manager, self.channel.language);
        let notice = match &manager.transcriber {
            Some(transcriber) => match manager
                .engine
                .gate
                .transcribe(transcriber, audio, &self.turn.assignment.caller.account)
                .await
            {
                Ok(text) => return Some(text),
                // The turn will meet that budget too, and report it.
                Err(CallError::OverBudget(_)) => return None,
                Err(error) => {
                    tracing::warn!(?error, "could not transcribe");
                    say!(language, "I could not transcribe the audio.", "语音转写失败。")
                }
            },
            None => say!(
                language,
                "I cannot listen to audio until an owner configures `[transcription]`.",
                "所有者配置 `[transcription]` 之后，我才能听语音。"
            ),
        };
        self.tell(notice);
        None
    }

    async fn obtain(&self, position: usize, attachment: &Attachment) -> Result<(PathBuf, File)> {
        let folder = format!("{}-{}", self.turn.assignment.caller.task.0, position + 1);
        let (turn, kept_in) = (self.turn.clone(), folder.clone());
        if let Some(kept) = spawn_blocking(move || turn.assignment.caller.kept(&kept_in)).await? {
            return Ok(kept);
        }
        let mut failures = 0;
        let File { name, bytes } = loop {
            match self.channel.adapter.fetch(attachment).await {
                Err(fault @ (Fault::Passing(_) | Fault::Throttled(_)))
                    if failures + 1 < FETCH_ATTEMPTS =>
                {
                    sleep(
                        self.manager
                            .backoff
                            .after(&fault, failures)
                            .unwrap_or_default()
                            .min(LONGEST_WAIT),
                    )
                    .await;
                    failures += 1;
                }
                outcome => break outcome?,
            }
        };
        let (turn, file) =
            (self.turn.clone(), File { name: attachment.name.clone().unwrap_or(name), bytes });
        spawn_blocking(move || Ok((turn.assignment.caller.keep(&folder, &file)?, file))).await?
    }

    fn tell(&mut self, notice: String) {
        // Nobody asked for what was only overheard.
        if !self.turn.is_overheard && !self.reading.notices.contains(&notice) {
            self.reading.notices.push(notice);
        }
    }
}
