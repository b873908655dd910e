//! The command line.

mod logging;
mod serve;
mod skills;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::{
    config::Config,
    manager::menu,
    platforms::PLATFORMS,
    sandbox::{Sandbox, warden},
};

#[derive(Parser)]
#[command(version, about)]
struct Arguments {
    /// [default: ./config.toml, or else environment variables]
    #[arg(long, short, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Run the server (the default)
    Serve,
    /// Check the config, and exit
    Check,
    /// List, check, install and pack skills
    #[command(subcommand)]
    Skills(skills::Action),
    #[command(name = warden::SUBCOMMAND, hide = true)]
    Warden,
    #[command(name = parlor_documents::SUBCOMMAND, hide = true)]
    Parse,
}

pub fn main() -> ExitCode {
    let Arguments { config, action } = Arguments::parse();
    let load = || Config::load(config.as_deref(), PLATFORMS, menu);
    let result = match action.unwrap_or(Action::Serve) {
        Action::Serve => load().and_then(serve::run),
        Action::Check => load().and_then(check),
        Action::Skills(action) => load().and_then(|config| skills::run(&config, action)),
        Action::Parse => return parlor_documents::main(),
        Action::Warden => return warden::main(),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", parlor_channel::redact(format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn check(config: Config) -> Result<()> {
    println!("The config is valid.");
    print_findings(&config, &sandbox(&config));
    Ok(())
}

fn sandbox(config: &Config) -> Sandbox {
    Sandbox::new(config.landlock_level, config.private_paths(), &config.limits)
}

fn print_findings(config: &Config, sandbox: &Sandbox) {
    println!("{}", sandbox.describe());
    for project in config.projects.values().filter(|project| !project.sandboxed) {
        println!(
            "The sandbox is off for the project `{}`: its commands can read this server's keys.",
            project.name
        );
    }
    config.remarks.iter().for_each(|remark| println!("{remark}"));
}
