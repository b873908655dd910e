//! The skills that a project has.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use super::{Front, rendering::supporting_files};
use crate::level::Level;

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Bundled,
    Installed,
    Global,
    Project,
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Bundled => "bundled",
            Self::Installed => "installed",
            Self::Global => "global",
            Self::Project => "project",
        })
    }
}

#[derive(Clone)]
pub struct Skill {
    pub front: Front,
    pub origin: Origin,
    /// The folder that the tools may read, and the skill's file in it.
    pub place: Option<(PathBuf, PathBuf)>,
    pub(super) stored: Stored,
}

impl Skill {
    pub fn is_open_to(&self, level: Level) -> bool {
        self.origin != Origin::Project || level >= Level::Read
    }

    /// Whether a file in the workspace could take its place. It blocks.
    pub fn can_be_revised(&self) -> bool {
        !self.front.is_sealed
            && match self.origin {
                Origin::Bundled => false,
                Origin::Installed | Origin::Global => supporting_files(self).is_empty(),
                Origin::Project => true,
            }
    }
}

#[derive(Clone)]
pub(super) enum Stored {
    Embedded(&'static str),
    Archived(String),
}

#[derive(Default)]
pub struct Shelf {
    /// By [`key`].
    pub(super) skills: BTreeMap<String, Skill>,
    /// Each with what it lacks.
    pub gated: Vec<(Skill, String)>,
    /// Files, each with what is wrong with it.
    pub broken: Vec<(PathBuf, String)>,
}

/// So that `/code_review` finds `code-review`.
pub(super) fn key(name: &str) -> String {
    name.to_lowercase().replace('_', "-")
}

impl Shelf {
    pub fn find(&self, name: &str) -> Option<&Skill> {
        self.skills.get(&key(name))
    }

    pub fn skills(&self) -> impl Iterator<Item = &Skill> {
        self.skills.values()
    }

    pub fn why_not(&self, name: &str) -> Option<&str> {
        self.gated
            .iter()
            .find(|(skill, _)| key(&skill.front.name) == key(name))
            .map(|(_, lack)| lack.as_str())
    }

    pub(super) fn add(&mut self, skill: Skill, lack: Option<String>) {
        match lack {
            Some(lack) => self.gated.push((skill, lack)),
            None => drop(self.skills.insert(key(&skill.front.name), skill)),
        }
    }
}
