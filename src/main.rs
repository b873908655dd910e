//! Parlor puts one AI agent into a team's chats. `docs/architecture.md` is the map.

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("Parlor's sandbox needs Linux on x86-64 or arm64. Elsewhere, use the Dockerfile.");

mod agent;
mod browser;
mod changes;
mod cli;
mod config;
mod disk;
mod documents;
mod gate;
mod hooks;
mod ids;
mod language;
mod level;
mod manager;
mod mcp;
mod memory;
mod model;
mod platforms;
mod pool;
mod rules;
mod sandbox;
mod server;
mod skills;
mod store;
mod tools;
mod web;

fn main() -> std::process::ExitCode {
    cli::main()
}
