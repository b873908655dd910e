//! Times the tools through a chat, against the release binary: `cargo bench --bench tools`.
//! It needs `rg` to compare with. Each figure is a median, and includes the two model calls of a turn.

#![expect(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

#[path = "../tests/server/world.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod world;

use std::{
    process::Command,
    time::{Duration, Instant},
};

use parlor_testkit::FakeSite;
use serde_json::{Value, json};
use world::*;

const RUNS: usize = 15;
const FILES: usize = 20_000;

fn median(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1000.0
}

async fn time(world: &World, label: &str, tool: &str, arguments: impl Fn(usize) -> Value) -> f64 {
    let mut times = Vec::new();
    for run in 0..RUNS {
        world.ask(ALICE, "/new").await;
        let marker = world.scripted([parlor_testkit::model::Step::call(tool, arguments(run))]);
        let (earlier, start) = (world.journal().texts("2").len(), Instant::now());
        world.tell(ALICE, &marker).await;
        while world.journal().texts("2").len() == earlier {
            tokio::time::sleep(Duration::from_micros(100)).await;
        }
        times.push(start.elapsed());
        assert_eq!(world.audit().last().unwrap()["outcome"], "done", "{label}");
    }
    let milliseconds = median(times);
    println!("{label:<52}{milliseconds:8.1} ms");
    milliseconds
}

/// Source-like files of about 8 KB, a tenth of them ignored.
fn plant_tree(world: &World) {
    let mut random = fastrand::Rng::with_seed(1);
    world.parlor.write("workspace/.gitignore", "*.log\ntarget/\n");
    for number in 0..FILES {
        let line = |_| {
            format!("    let value_{} = compute({}, &options);\n", random.u16(..), random.u32(..))
        };
        let extension = if number % 10 == 0 { "log" } else { "rs" };
        world.parlor.write(
            &format!("workspace/{}/{}/{number}.{extension}", number / 500, number / 10),
            String::from_iter((0..160).map(line)),
        );
    }
}

fn time_ripgrep(world: &World, arguments: &[&str]) -> f64 {
    let run = |_| {
        let start = Instant::now();
        Command::new("rg")
            .args(["--no-require-git", "--hidden"])
            .args(arguments)
            .arg(world.parlor.path("workspace"))
            .output()
            .unwrap();
        start.elapsed()
    };
    median((0..RUNS).map(run).collect())
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let site = FakeSite::start().await;
    let world =
        World::with(Setup { top: &format!("web.allow = ['{}']", site.host()), ..USUAL }).await;
    let turn = time(
        &world,
        "A turn with a tool that does nothing",
        "todo_manager",
        |_| json!({"action": "list"}),
    )
    .await;
    let change = |run| json!({"command": format!("echo {run} >> notes")});
    time(&world, "A command that changes nothing", "terminal", |_| json!({"command": "echo"}))
        .await;
    time(&world, "One that changes a file", "terminal", change).await;
    plant_tree(&world);
    time(&world, "The same, among 20,000 files", "terminal", change).await;
    time(
        &world,
        "One that rewrites 450 of them",
        "terminal",
        |run| json!({"command": format!("sed -i 1d {run}/*/*.rs")}),
    )
    .await;
    time(&world, "Undoing that", "undo_task", |_| json!({})).await;
    time(&world, "One that prints 10 MB", "terminal", |_| json!({"command": "seq 1400000"})).await;

    for (tool, pattern, flags) in [
        ("grep", "value_12345 ", &["-n"][..]),
        ("grep", r"\w+_777\d = compute\(1\d+7,", &["-n"]),
        ("grep", "(?i)VALUE_4242 ", &["-n"]),
        ("glob", "*777.rs", &["--files", "--glob"]),
    ] {
        let ours =
            time(&world, &format!("{tool} {pattern}"), tool, |_| json!({"pattern": pattern})).await;
        let theirs = time_ripgrep(&world, &[flags, &[pattern]].concat());
        println!(
            "    ripgrep takes {theirs:.1} ms: a ratio of {:.2} without the turn",
            (ours - turn) / theirs
        );
    }

    for name in ["invoice.pdf", "report.docx", "sales.xlsx", "talk.pptx"] {
        world.parlor.write(
            &format!("workspace/{name}"),
            std::fs::read(format!("tests/documents/{name}")).unwrap(),
        );
        time(&world, &format!("file_reader {name}"), "file_reader", |_| json!({"path": name}))
            .await;
    }
    for kilobytes in [10, 1000] {
        let url = site.html(
            "/",
            "<div><p>Some words, and <a href=/more>a link</a>.</div>".repeat(kilobytes * 18),
        );
        time(&world, &format!("web_fetch of {kilobytes} KB"), "web_fetch", |_| json!({"url": url}))
            .await;
    }
    time_skills(&world).await;
}

async fn time_skills(world: &World) {
    let invoke = |name| move |_| json!({"skill_name": name, "task": "deploy window 数据库"});
    time(world, "invoke_skill", "invoke_skill", invoke("review")).await;
    let is_alices = |folder: &std::path::PathBuf| folder.join("memory/daily").exists();
    let folders = std::fs::read_dir(world.parlor.path("data/files")).unwrap();
    let logs =
        folders.map(|entry| entry.unwrap().path()).find(is_alices).unwrap().join("memory/daily");
    for day in 1..=28 {
        let line = |_| {
            format!("- When is deploy {}? → 数据库 {}\n", fastrand::u32(..), "so on ".repeat(40))
        };
        std::fs::write(
            logs.join(format!("2026-01-{day:02}.md")),
            String::from_iter((0..1000).map(line)),
        )
        .unwrap();
    }
    time(world, "recall in 8 MB of logs", "invoke_skill", invoke("recall")).await;
    for number in 0..500 {
        let text = format!("---\ndescription: Does job {number}\n---\n{}", "A step. ".repeat(500));
        world.parlor.write(&format!("data/skills/job-{number}/SKILL.md"), text);
    }
    time(world, "invoke_skill, among 500 skills", "invoke_skill", invoke("job-7")).await;
}
