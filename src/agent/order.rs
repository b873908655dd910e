//! A call that a person has ordered, with which a turn starts in place of the model's first reply.

use parlor_channel::redact;
use serde_json::json;

use crate::{model::ToolCall, skills::Shelf, tools::Caller};

pub enum Order {
    /// Nobody need be asked about it again.
    Approved(ToolCall),
    /// A skill's own tool, whose output is the answer.
    Dispatched(ToolCall),
}

impl Order {
    /// For `/name arguments`, and `/skill name arguments`.
    pub fn of_command(shelf: &Shelf, text: &str, caller: &Caller) -> Option<Self> {
        let command = text.strip_prefix(['/', '／'])?;
        let command = command.strip_prefix("skill ").unwrap_or(command).trim_start();
        let (name, rest) = command.split_once(char::is_whitespace).unwrap_or((command, ""));
        let skill = shelf.find(name).filter(|skill| skill.front.is_for_people)?;
        let tool = skill.front.tool.as_ref().filter(|_| skill.is_open_to(caller.level));
        let call = |tool: &str, arguments: serde_json::Value| ToolCall {
            id: format!("command_{}", caller.task.0),
            name: tool.to_owned(),
            arguments: redact(arguments.to_string()),
            flaw: None,
        };
        let (skill, rest) = (&skill.front.name, rest.trim());
        Some(match tool {
            Some(tool) => Self::Dispatched(call(tool, json!({"command": rest}))),
            None => {
                Self::Approved(call("invoke_skill", json!({"skill_name": skill, "task": rest})))
            }
        })
    }

    pub fn call(&self) -> &ToolCall {
        let (Self::Approved(call) | Self::Dispatched(call)) = self;
        call
    }
}
