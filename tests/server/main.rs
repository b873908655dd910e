//! Drives the real server over loopback, against the fakes in `testkit`.
//!
//! Users 1, 2 and 3 are an owner and two members, unless a test says otherwise. To show that
//! something did not happen, a test waits for the answer to a later message.

#![expect(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod access;
mod browser;
mod budgets;
mod cache;
mod compaction;
mod conformance;
mod decisions;
mod discord;
mod dispatch;
mod documents;
mod durability;
mod feishu;
mod file_tools;
mod files;
mod groups;
mod hooks;
mod images;
mod jobs;
mod learning;
mod lifecycle;
mod live;
mod mcp;
mod memory;
mod model;
mod packs;
mod prompt;
mod providers;
mod queue;
mod sandbox;
mod sessions;
mod skills;
mod sockets;
mod startup;
mod telegram;
mod terminal;
mod undo;
mod web;
mod wecom;
mod world;
