//! What people can tell the server itself. All but `/new` and `/compact` are answered at once.

use std::sync::Arc;

use anyhow::Result;
use parlor_channel::{
    CommandInfo,
    markdown::{code, code_block},
};

use super::{
    ChannelManager, Incoming,
    job::{Action, Job},
    people::Standing,
};

const fn info(
    name: &'static str,
    argument: Option<&'static str>,
    description: &'static str,
) -> CommandInfo {
    CommandInfo { name, argument, description }
}

pub const COMMANDS: &[CommandInfo] = &[
    info("ask", Some("prompt"), "Ask something, where a mention would not reach me"),
    info("new", None, "Start a fresh conversation"),
    info("stop", None, "Stop your running and waiting requests"),
    info("status", None, "Show what I am doing"),
    info("whoami", None, "Show your id and your rights"),
    info("usage", None, "Show today's spending and cache hits"),
    info("model", Some("name"), "Show this conversation's model, or change it"),
    info("compact", None, "Shorten this conversation to a summary"),
    info("more", None, "Fetch what could not be delivered here"),
    info("project", Some("name"), "Show this chat's project, or (owners) change it"),
    info("pair", Some("code"), "Become the first owner, or (owners) let someone in"),
    info("allow", Some("level"), "Let this group in: none, read, all or off (owners)"),
    info("rules", Some("code"), "Review and accept changes to the project's rules (owners)"),
    info("help", None, "List the commands"),
];

#[derive(Debug, PartialEq)]
pub enum Command<'a> {
    /// Anything meant for the model, such as `/etc/hosts is wrong`.
    Ask(&'a str),
    New,
    Stop,
    Status,
    WhoAmI,
    Usage,
    Model(&'a str),
    Compact,
    More,
    Project(&'a str),
    Pair(&'a str),
    Allow(&'a str),
    Rules(&'a str),
    Help,
}

impl<'a> Command<'a> {
    pub fn parse(text: &'a str) -> Self {
        // Chinese keyboards type the full-width forms.
        let Some(rest) = text.strip_prefix(['/', '／']) else { return Self::Ask(text) };
        let (name, argument) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
        match (name.to_lowercase().as_str(), argument.trim()) {
            ("ask", argument) => Self::Ask(argument),
            ("new" | "clear" | "reset", "") => Self::New,
            ("stop", _) => Self::Stop,
            ("status", _) => Self::Status,
            ("whoami" | "id", "") => Self::WhoAmI,
            ("usage", _) => Self::Usage,
            ("model" | "models", argument) => Self::Model(argument),
            ("compact", "") => Self::Compact,
            ("more", "") => Self::More,
            ("project", argument) => Self::Project(argument),
            ("pair", argument) => Self::Pair(argument),
            ("allow", argument) => Self::Allow(argument),
            ("rules", argument) => Self::Rules(argument),
            ("help" | "h" | "?" | "？", "") | ("start", _) => Self::Help,
            _ => Self::Ask(text),
        }
    }

    fn is_for_owners(&self) -> bool {
        matches!(self, Self::Allow(_) | Self::Rules(_))
            || matches!(self, Self::Project(name) if !name.is_empty())
    }
}

impl ChannelManager {
    pub(super) async fn obey(
        self: &Arc<Self>,
        incoming: &Incoming,
        command: Command<'_>,
    ) -> Result<()> {
        let enqueue = |action| self.enqueue(Job::asked(incoming, action));
        let reply = match command {
            _ if command.is_for_owners() && incoming.standing != Standing::Owner => {
                "Only an owner can do that.".into()
            }
            Command::Ask(text) => {
                return enqueue(Action::Answer(self.chat_turn(incoming, text).await?)).await;
            }
            Command::Compact => {
                return enqueue(Action::Compact(self.chat_turn(incoming, "").await?)).await;
            }
            Command::New => return enqueue(Action::Reset).await,
            Command::Usage => self.usage(incoming).await?,
            Command::Model(name) => self.choose_model(incoming, name).await?,
            Command::More => {
                return self
                    .outbox
                    .resend_undelivered(&incoming.ticket, &incoming.chat_names())
                    .await;
            }
            Command::Stop => self.stop(incoming).await?,
            Command::Status => self.status(incoming).await?,
            Command::WhoAmI => who_am_i(incoming),
            Command::Project(name) => self.choose_project(incoming, name).await?,
            Command::Pair(offered) => self.pair(incoming, offered).await?,
            Command::Allow(level) => self.allow_group(incoming, level).await?,
            Command::Rules(offered) => self.review_rules(incoming, offered).await?,
            Command::Help => help(),
        };
        self.outbox.reply_at_once(&incoming.ticket, reply).await
    }

    /// In a shared session, people stop only their own requests. An owner stops everyone's.
    async fn stop(&self, incoming: &Incoming) -> Result<String> {
        let mut jobs = self.lanes.items(&incoming.session());
        jobs.retain(|job| {
            let may_stop = incoming.standing == Standing::Owner
                || job.sender.as_ref() == Some(&incoming.message.sender.id);
            may_stop && !job.stop.is_cancelled()
        });
        jobs.iter().for_each(|job| job.stop.cancel());
        for ticket in jobs.iter().filter_map(|job| job.ticket.as_ref()) {
            // Before we say "stopped", so that no restart can bring the job back.
            self.store.finish(ticket.task, None).await?;
        }
        Ok(match jobs.len() {
            0 => "You have nothing running.".into(),
            1 => "Stopped.".into(),
            count => format!("Stopped, and dropped {} more that had not begun.", count - 1),
        })
    }

    async fn status(&self, incoming: &Incoming) -> Result<String> {
        let running = self
            .lanes
            .items(&incoming.session())
            .iter()
            .filter(|job| !job.stop.is_cancelled())
            .count();
        let mut lines = vec![
            running
                .checked_sub(1)
                .map_or("Idle.".into(), |waiting| format!("Working, with {waiting} waiting.")),
            format!(
                "Model: {}",
                self.model_of(incoming)
                    .await?
                    .map_or("none".into(), |endpoint| code(&endpoint.model.config.name))
            ),
            format!(
                "Project: {}",
                code(&self.project(Some((&incoming.channel, &incoming.place)))?.name)
            ),
        ];
        if incoming.standing == Standing::Owner {
            for channel in self.channels.iter() {
                let sending = channel.send_fault().map(|fault| format!("; sending fails: {fault}"));
                let state =
                    format!("{}{}", channel.host.health.link(), sending.unwrap_or_default());
                lines.push(format!("Channel {}: {}", code(&channel.name), code(&state)));
            }
        }
        Ok(lines.join("\n"))
    }

    async fn review_rules(&self, incoming: &Incoming, offered: &str) -> Result<String> {
        if !incoming.is_direct() {
            return Ok("Send that in private, since the files may be private too.".into());
        }
        let mut diffs = Vec::new();
        for project in self.projects.values() {
            let Some(proposal) = self.engine.rules.pending(project).await? else { continue };
            let name = code(&project.name);
            if proposal.code().eq_ignore_ascii_case(offered) {
                self.engine.rules.accept(project, proposal).await?;
                return Ok(format!(
                    "Accepted for {name}. A conversation gets the new rules with /new, or after a pause."
                ));
            }
            let (diff, accept) = (code_block("diff", &proposal.diff()), proposal.code());
            diffs.push(format!(
                "The rules of {name} have changed:\n{diff}\nTo accept this, send `/rules {accept}`."
            ));
        }
        Ok(if diffs.is_empty() {
            "No change to the rules is waiting.".into()
        } else {
            diffs.join("\n\n")
        })
    }
}

fn help() -> String {
    let line = |command: &CommandInfo| {
        let argument = command.argument.map(|word| format!(" {}", word.to_uppercase()));
        format!("\n- /{}{}: {}", command.name, argument.unwrap_or_default(), command.description)
    };
    format!(
        "Write to me in private, or mention me in a group.\n{}",
        COMMANDS.iter().map(line).collect::<String>()
    )
}

fn who_am_i(incoming: &Incoming) -> String {
    let rights = match incoming.standing {
        Standing::Owner => "owner".to_owned(),
        other => format!("tool level `{}`", other.level()),
    };
    let (id, chat) = (code(incoming.message.sender.id.as_str()), code(&incoming.place.name()));
    format!("You: {id} on {}\nThis chat: {chat}\nRights: {rights}", code(&incoming.channel.name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_are_read_as_people_type_them() {
        for (text, command) in [
            ("/NEW", Command::New),
            ("／？", Command::Help),
            ("/pair\u{3000} abc ", Command::Pair("abc")),
            ("/ask /new", Command::Ask("/new")),
            ("/etc/hosts is wrong", Command::Ask("/etc/hosts is wrong")),
            ("/reset the database", Command::Ask("/reset the database")),
            ("/newer", Command::Ask("/newer")),
        ] {
            assert_eq!(Command::parse(text), command);
        }
    }

    #[test]
    fn every_listed_command_is_understood() {
        for CommandInfo { name, .. } in COMMANDS {
            let text = format!("/{name}");
            assert_ne!(Command::parse(&text), Command::Ask(&text));
        }
    }
}
