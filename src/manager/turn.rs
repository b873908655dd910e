//! Takes a job through the engine to the outbox.

use std::{panic::AssertUnwindSafe, sync::Arc};

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use jiff::Timestamp;

use super::{
    ChannelManager,
    conversations::Switch,
    enclosures,
    job::{Action, Job, Sequel, Turn},
    outbox::{Reply, Ticket},
    pairing,
    place::ChatSettings,
    posts,
    progress::Progress,
    queueing::Watch,
    silence,
};
use crate::{
    agent::{Answer, Milestone},
    language::say,
    store::Purpose,
};

impl ChannelManager {
    /// Whatever happens, the task ends: in a reply, a notice, or silence.
    pub(super) async fn work(self: Arc<Self>, job: Arc<Job>) {
        let progress = Progress::default();
        let perform = async {
            let outcome = tokio::select! {
                biased;
                () = job.stop.cancelled() => Ok(Reply::default()),
                outcome = AssertUnwindSafe(self.perform(&job, &progress)).catch_unwind() => {
                    outcome.unwrap_or_else(|_| Err(anyhow!("it panicked")))
                }
            };
            // It is past stopping now, and no longer counts as running.
            job.stop.cancel();
            outcome.inspect_err(|error| {
                tracing::error!(session = job.session, "a turn failed: {error:#}")
            })
        };
        let show = async { self.show_progress(&job, job.turn()?, &progress).await };
        let (outcome, _) = tokio::join!(perform, show);

        let Some(ticket) = &job.ticket else { return self.idle.tidy(&job.session) };
        let reply = outcome.unwrap_or_else(|_| {
            Reply::from(say!(
                self.outbox.language_of(ticket),
                "Something went wrong on my side, and the server's log has the cause. Please try again.",
                "我这边出错了，原因见服务器日志。请重试。"
            ))
        });
        if let Err(error) = self.outbox.reply(ticket, reply).await {
            tracing::error!(
                session = job.session,
                "a task stays in the inbox until the next start: {error:#}"
            );
        }
    }

    async fn perform(self: &Arc<Self>, job: &Job, progress: &Progress) -> Result<Reply> {
        let (turn, answer) = match &job.action {
            Action::Switch(turn, switch) => {
                if *switch == Switch::New {
                    self.look_back(job, turn, Milestone::EndOfConversation).await?;
                }
                let (task, language) = (turn.assignment.caller.task, turn.assignment.language);
                return Ok(self.switch(&job.session, *switch, task, language).await?.into());
            }
            Action::Revise(turn, revision, number) => {
                return self.revise(job.ticket.as_ref(), turn, *revision, *number).await;
            }
            Action::Compact(turn) => {
                let purpose = if job.ticket.is_some() {
                    Purpose::Compaction
                } else {
                    Purpose::IdleCompaction
                };
                let _slot = self.turn_slots.acquire().await?;
                (
                    turn,
                    self.engine
                        .compact(
                            &self.current_transcript(&job.session).await?,
                            &turn.assignment,
                            purpose,
                        )
                        .await?,
                )
            }
            Action::Answer(turn, reading) => {
                job.started_at.get_or_init(Timestamp::now);
                let watch = Watch { manager: self, job, turn, progress };
                let (reading, ()) = tokio::join!(reading.clone(), watch.await_rest_of_album());
                let _webhook_slot = match turn.webhook_token {
                    Some(_) => Some(self.webhook_slots.acquire().await?),
                    None => None,
                };
                let (_slot, assignment) = (self.turn_slots.acquire().await?, &turn.assignment);
                if self.is_reset_due(&job.session, turn.resets, assignment.at).await? {
                    self.look_back(job, turn, Milestone::EndOfConversation).await?;
                    self.start_afresh(&job.session, assignment.caller.task).await?;
                }
                let transcript = self.current_transcript(&job.session).await?;
                let mut answer =
                    self.engine.run(&transcript, assignment, &reading.utterance, &watch).await?;
                if answer.was_hard {
                    self.look_back(job, turn, Milestone::HardTask).await?;
                }
                answer.notices.extend_from_slice(&reading.notices);
                (turn, answer)
            }
        };
        // Nobody comes back to a webhook task's session.
        if let Some(delay) = answer.compact_in.filter(|_| job.sender.is_some()) {
            self.compact_when_idle(
                Job::unasked(job.session.clone(), Action::Compact(turn.clone())),
                delay,
            );
        }
        match &job.ticket {
            Some(ticket) => self.compose(job, ticket, turn, answer).await,
            None => Ok(Reply::default()),
        }
    }

    async fn compose(
        &self,
        job: &Job,
        ticket: &Ticket,
        turn: &Arc<Turn>,
        answer: Answer,
    ) -> Result<Reply> {
        let Answer { said, notices, overrun, cut_short, pause, .. } = answer;
        let (mut reply, failures) = match (silence::filter(&said), &ticket.route) {
            (Some(said), Some(route)) => {
                let (reply, failures) = enclosures::enclose(turn, &said).await?;
                let chatter = &self.channels.named(&route.channel)?.chatter;
                if job.sender.is_some() {
                    chatter.note(
                        Timestamp::now(),
                        &route.destination.chat,
                        None,
                        &reply.text,
                        &job.session,
                    );
                }
                posts::add_at(&self.store, route, ticket.task, &failures).await?;
                (reply, failures)
            }
            _ => Default::default(),
        };
        // In an outage, every line of a group would otherwise be answered with an error.
        let is_wanted = !turn.is_overheard || cut_short;
        reply.extend(failures.into_iter().chain(notices).filter(|_| is_wanted));
        if let Some(overrun) = overrun {
            reply.extend(self.report_overrun(&overrun, &turn.assignment, cut_short).await?);
        }
        if let Some(pause) = pause {
            let Reply { text, buttons, .. } = self.put_question(ticket, turn, pause).await?;
            reply.extend([text]);
            reply.buttons = buttons;
        }
        if !reply.text.is_empty() {
            let postscript = self.follow_up(turn, &reply.text).await?;
            reply.extend(postscript);
        }
        Ok(reply)
    }

    async fn follow_up(
        &self,
        Turn { assignment, sequel, .. }: &Turn,
        text: &str,
    ) -> Result<Option<String>> {
        Ok(match sequel {
            Sequel::Post(key) => posts::add(&self.store, key, assignment.caller.task, text).await.and(Ok(None))?,
            Sequel::OfferGroup(key) => {
                let offer =
                    |settings: &mut ChatSettings| !std::mem::replace(&mut settings.offered, true);
                self.store.update(key, offer).await?.then(|| pairing::group_offer(assignment.language))
            }
            Sequel::CheckRules => self.engine.rules.has_news(&assignment.caller.project).await?.then(|| {
                say!(
                    assignment.language,
                    "The project's rule files have changed. They apply once you review them with /rules.",
                    "项目的规则文件有改动，用 /rules 审阅后才会生效。"
                )
            }),
            Sequel::Nothing => None,
        })
    }
}
