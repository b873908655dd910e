//! What a skill needs of the machine, as OpenClaw's `metadata` states it.

use std::env;

use serde_json::Value;

use super::format::words;
use crate::{config::Project, sandbox};

#[derive(Clone, Default)]
pub struct Needs {
    systems: Vec<String>,
    programs: Vec<String>,
    any_program: Vec<String>,
    variables: Vec<String>,
    settings: Vec<String>,
}

impl Needs {
    pub fn read(metadata: &Value) -> Self {
        let Some(block) =
            ["openclaw", "clawdbot", "nanobot"].iter().find_map(|key| metadata.get(key))
        else {
            return Self::default();
        };
        let required =
            |key| if block["always"] == true { Vec::new() } else { words(&block["requires"][key]) };
        Self {
            systems: words(&block["os"]),
            programs: required("bins"),
            any_program: required("anyBins"),
            variables: required("env"),
            settings: required("config"),
        }
    }

    /// What is missing, as this project's commands would find it.
    pub fn unmet(&self, project: &Project) -> Option<String> {
        let variable = |name: &str| {
            project.env.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
        };
        let path = variable("PATH").unwrap_or(sandbox::PATH);
        let is_installed =
            |program: &String| env::split_paths(path).any(|folder| folder.join(program).is_file());
        if !self.systems.is_empty() && !self.systems.iter().any(|system| system == env::consts::OS)
        {
            Some(format!("it is for {}", self.systems.join(" or ")))
        } else if let Some(program) = self.programs.iter().find(|program| !is_installed(program)) {
            Some(format!("it needs the program {program}"))
        } else if !self.any_program.is_empty() && !self.any_program.iter().any(is_installed) {
            Some(format!("it needs one of the programs {}", self.any_program.join(", ")))
        } else if let Some(name) = self.variables.iter().find(|name| variable(name).is_none()) {
            Some(format!("it needs {name} in the project's `env`"))
        } else {
            self.settings.first().map(|setting| format!("it needs OpenClaw's setting {setting}"))
        }
    }
}
