//! `parlor skills`. It reads the files as they are, and needs no running server.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Subcommand;

use crate::{
    config::{Config, DEFAULT_PROJECT},
    skills::{Digests, Library, Origin, Shelf},
};

#[derive(Subcommand)]
pub enum Action {
    /// Show a project's skills, and those that are off or broken
    List {
        #[arg(long, default_value = DEFAULT_PROJECT)]
        project: String,
    },
    /// Check a skill's folder, or a folder of skills
    Validate { folder: PathBuf },
}

pub fn run(config: Config, action: Action) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let project = |name: &str| {
        config.projects.get(name).with_context(|| format!("no project is named {name}"))
    };
    match action {
        Action::List { project: name } => {
            let (library, project) =
                (Library::new(config.skills_dirs.clone(), scratch.path().into()), project(&name)?);
            print(&library.shelf(project, &library.found_in(project)), |_| true);
        }
        Action::Validate { folder } => {
            let folder = folder
                .canonicalize()
                .with_context(|| format!("cannot open {}", folder.display()))?;
            let shelf = Library::new(vec![folder], scratch.path().into())
                .shelf(project(DEFAULT_PROJECT)?, &Digests::new());
            ensure!(print(&shelf, |origin| origin == Origin::Global) > 0, "it holds no skill");
            ensure!(shelf.broken.is_empty(), "{} cannot be read", shelf.broken.len());
        }
    }
    Ok(())
}

/// Returns how many lines that took.
fn print(shelf: &Shelf, is_wanted: impl Fn(Origin) -> bool) -> usize {
    let ready = shelf.skills().filter(|skill| is_wanted(skill.origin)).map(|skill| {
        format!("ready\t{}\t{}\t{}", skill.front.name, skill.origin, skill.front.description)
    });
    let gated = shelf
        .gated
        .iter()
        .filter(|(skill, _)| is_wanted(skill.origin))
        .map(|(skill, lack)| format!("off\t{}\t{}\t{lack}", skill.front.name, skill.origin));
    let broken =
        shelf.broken.iter().map(|(file, why)| format!("broken\t{}\t{why}", file.display()));
    let lines: Vec<_> = ready.chain(gated).chain(broken).collect();
    lines.iter().for_each(|line| println!("{line}"));
    lines.len()
}
