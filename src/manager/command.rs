//! What people can tell the server itself.

use parlor_channel::CommandInfo;

use super::{conversations::Switch, decisions::Verdict};
use crate::{changes::Direction, language::Language, store::TaskId, tools::Revision};

macro_rules! menus {
    ($($name:literal, $argument:expr, $english:literal, $chinese:literal;)+) => {
        pub fn menu(language: Language) -> &'static [CommandInfo] {
            match language {
                Language::English => &[$(CommandInfo { name: $name, argument: $argument, description: $english }),+],
                Language::Chinese => &[$(CommandInfo { name: $name, argument: $argument, description: $chinese }),+],
            }
        }
    };
}

menus! {
    "ask", Some("prompt"), "Ask something, where a mention would not reach me", "在 @ 不到我的地方提问";
    "new", None, "Start a fresh conversation", "开始新对话";
    "stop", None, "Stop your running and waiting requests", "停止你正在进行和排队的请求";
    "status", None, "Show what I am doing", "查看我在做什么";
    "whoami", None, "Show your id and your rights", "查看你的 ID 和权限";
    "usage", None, "Show today's spending and cache hits", "查看今天的用量和缓存命中率";
    "model", Some("name"), "Show this conversation's model, or change it", "查看或切换本对话的模型";
    "compact", None, "Shorten this conversation to a summary", "把本对话压缩成摘要";
    "skills", Some("word"), "List the skills; start one with /NAME", "列出技能；用 /名称 启动";
    "learn", Some("code"), "Save a skill that I proposed", "保存我建议的技能";
    "memory", Some("topic"), "Show what I remember here", "查看我在这里记住的内容";
    "forget", Some("words"), "Remove a topic, lines with these words, or all", "删除一个主题、含这些文字的记录，或 all（全部）";
    "undo", Some("task"), "Take back your last task's changes to the workspace", "撤销你上一个任务对工作区的改动";
    "redo", Some("task"), "Apply them again", "重做已撤销的改动";
    "diff", Some("task"), "Show your last task's changes", "查看你上一个任务的改动";
    "queue", Some("mode"), "Choose what a message does while I work", "设置我工作时如何处理新消息";
    "list", None, "List your earlier conversations here", "列出你在这里更早的对话";
    "bind", Some("number"), "Go on with an earlier conversation", "继续一个更早的对话";
    "unbind", None, "Return to the latest conversation", "回到最新的对话";
    "more", None, "Fetch what could not be delivered here", "获取未能送达的内容";
    "project", Some("name"), "Show this chat's project, or (owners) change it", "查看本聊天的项目（所有者可切换）";
    "pair", Some("code"), "Become the first owner, or (owners) let someone in", "成为首位所有者，或（所有者）批准他人";
    "level", Some("person"), "List people, or set one's level: none, read, all or off (owners)", "列出成员，或设置某人的级别（所有者）";
    "allow", Some("level"), "Let this group in: none, read, all or off (owners)", "设置本群的级别（所有者）";
    "activation", Some("mode"), "Read mentions only, or always: mention or always (owners)", "只读 @ 消息，或读全部消息（所有者）";
    "approve", Some("code"), "Approve a command (owners)", "批准一条命令（所有者）";
    "deny", Some("code"), "Deny a command (owners)", "拒绝一条命令（所有者）";
    "rules", Some("code"), "Review and accept changes to the project's rules (owners)", "审阅并接受项目规则的改动（所有者）";
    "versions", Some("skill"), "List a skill's versions, or restore one (owners)", "列出或恢复技能的历史版本（所有者）";
    "help", None, "List the commands", "列出所有命令";
}

#[derive(Debug, PartialEq)]
pub enum Command<'a> {
    /// Anything meant for the model, such as `/etc/hosts is wrong`.
    Ask(&'a str),
    Switch(Switch),
    /// A button names its task.
    Stop(Option<TaskId>),
    Status,
    WhoAmI,
    Usage,
    Memory(&'a str),
    Forget(&'a str),
    Skills(&'a str),
    Learn(&'a str),
    Versions(&'a str),
    Model(&'a str),
    Compact,
    /// With a task's number, if one is given.
    Revise(Revision, Option<u64>),
    Queue(&'a str),
    List,
    More,
    Project(&'a str),
    Pair(&'a str),
    Level(&'a str),
    Allow(&'a str),
    Activation(&'a str),
    Decide(Verdict, &'a str),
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
            ("new" | "clear" | "reset", "") => Self::Switch(Switch::New),
            ("bind", number) => Self::Switch(Switch::Bind(number.parse().unwrap_or(0))),
            ("unbind", "") => Self::Switch(Switch::Unbind),
            ("stop", argument) => Self::Stop(
                argument.strip_prefix('#').and_then(|task| task.parse().ok()).map(TaskId),
            ),
            ("status", _) => Self::Status,
            ("whoami" | "id", "") => Self::WhoAmI,
            ("skills", word) => Self::Skills(word),
            ("learn", code) if !code.contains(char::is_whitespace) => Self::Learn(code),
            ("versions", argument) => Self::Versions(argument),
            ("memory", topic) => Self::Memory(topic),
            ("forget", words) => Self::Forget(words),
            ("usage", _) => Self::Usage,
            ("model" | "models", argument) => Self::Model(argument),
            ("compact", "") => Self::Compact,
            (name @ ("undo" | "redo" | "diff"), number)
                if number.is_empty() || number.parse::<u64>().is_ok() =>
            {
                let revision = match name {
                    "undo" => Revision::Reverse(Direction::Undo),
                    "redo" => Revision::Reverse(Direction::Redo),
                    _ => Revision::Diff,
                };
                Self::Revise(revision, number.parse().ok())
            }
            ("queue", argument) => Self::Queue(argument),
            ("list", "") => Self::List,
            ("more", "") => Self::More,
            ("project", argument) => Self::Project(argument),
            ("pair", argument) => Self::Pair(argument),
            ("level", argument) => Self::Level(argument),
            ("allow", argument) => Self::Allow(argument),
            ("activation", argument) => Self::Activation(argument),
            ("approve", argument) => Self::Decide(Verdict::Approve, argument),
            ("deny", argument) => Self::Decide(Verdict::Deny, argument),
            ("choose", argument) => Self::Decide(Verdict::Choose, argument),
            ("rules", argument) => Self::Rules(argument),
            ("help" | "h" | "?" | "？", "") | ("start", _) => Self::Help,
            _ => Self::Ask(text),
        }
    }

    pub fn is_for_owners(&self) -> bool {
        matches!(self, Self::Allow(_) | Self::Rules(_) | Self::Level(_) | Self::Activation(_))
            || matches!(self, Self::Versions(_))
            || matches!(self, Self::Project(name) if !name.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_are_read_as_people_type_them() {
        for (text, command) in [
            ("/NEW", Command::Switch(Switch::New)),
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
        for CommandInfo { name, .. } in menu(Language::English) {
            let text = format!("/{name}");
            assert_ne!(Command::parse(&text), Command::Ask(&text));
        }
    }
}
