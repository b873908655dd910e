use std::fs;

use parlor_testkit::{eventually, model::Step};
use serde_json::json;

use crate::world::*;

#[tokio::test]
async fn ordinary_shell_just_runs() {
    let world = World::usual().await;
    for (command, expected) in [
        ("echo https://example.com/a?b=../c 2>/dev/null", "https://example.com/a?b=../c"),
        ("echo \"it's\" '$HOME' $(echo 你好 | tr -d ' ')", "it's $HOME 你好"),
        ("cat <<'END'\n  a \\ b\nEND", "  a \\ b"),
        ("echo out; echo err > /dev/stderr; exit 3", "out\nerr\n[exit code 3]"),
        ("true # comment", "[exit code 0]"),
        ("kill -9 $$", "[exit code 137]"),
        ("read -r line || cat; echo no input", "no input"),
        ("yes | head -1", "y"),
    ] {
        assert_eq!(world.shell(ALICE, command).await, expected);
    }
    assert_has(&world.shell(ALICE, "echo 'unclosed").await, "[exit code 2]");
    world.parlor.write("workspace/sub/file", "");
    assert_eq!(world.tool(ALICE, "terminal", json!({"command": "ls", "cwd": "sub"})).await, "file");
}

#[tokio::test]
async fn a_command_returns_with_its_shell_and_leaves_nothing_behind() {
    let world = World::usual().await;
    let result = world
        .shell(
            ALICE,
            "sleep 600 & echo $! > plain; (setsid sleep 600 & echo $! > detached); echo begun",
        )
        .await;
    assert_eq!(result, "begun\n[Processes that the command left running were ended.]");
    for name in ["plain", "detached"] {
        await_exit(&world.written(name).await).await;
    }

    let pipeline = json!({"command": "echo so far; sh -c 'echo $$ > inner; exec sleep 600' | cat", "timeout": 2});
    assert_eq!(
        world.tool(ALICE, "terminal", pipeline).await,
        "so far\n[timed out after 2 s, and was ended]"
    );
    await_exit(&world.written("inner").await).await;

    world.shell(ALICE, "for job in $(seq 100); do (true &); done").await;
    let server = format!(" {} ", world.parlor.id());
    let is_child = |stat: String| {
        stat.rsplit_once(") ").is_some_and(|(_, fields)| fields[1..].starts_with(&server))
    };
    let has_children = || {
        fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .flat_map(|entry| fs::read_to_string(entry.path().join("stat")))
            .any(is_child)
    };
    eventually("every child to be reaped", || (!has_children()).then_some(())).await;
}

#[tokio::test]
async fn long_output_is_shown_as_its_start_and_end_and_kept_in_a_file() {
    let world = World::usual().await;
    let result = world.shell(ALICE, "seq 100000").await;
    assert!(result.starts_with("1\n2\n") && result.ends_with("\n100000") && result.len() < 4200);
    let path = result.split_once("all is in ").unwrap().1.split(' ').next().unwrap();
    assert_eq!(world.shell(ALICE, &format!("seq 100000 | cmp - {path}")).await, "[exit code 0]");
    assert_has(
        &world.tool(ALICE, "grep", json!({"pattern": "^54321$", "path": path})).await,
        ":54321:54321",
    );
}

#[tokio::test]
async fn a_gigabyte_of_output_takes_no_memory() {
    let world = World::usual().await;
    let arguments =
        json!({"command": "echo start; yes | head -c 1000000000; echo end", "timeout": 600});
    let result = world.tool(ALICE, "terminal", arguments).await;
    assert!(result.starts_with("start\n") && result.ends_with("y\nend"));
    assert_has(&result, "[… 999995914 bytes left out; the first 64 MiB are in ~/.outputs/");
    assert!(world.memory_kilobytes("VmHWM") < 100_000);
}

#[tokio::test]
async fn commands_beyond_their_limit_take_turns() {
    let world = World::with(Setup { tables: "[limits]\ncommands = 1", ..USUAL }).await;
    for user in [ALICE, BOB] {
        world
            .tell(
                user,
                &world.scripted([Step::run("echo in >> order; sleep 0.3; echo out >> order")]),
            )
            .await;
    }
    tokio::join!(world.answers(ALICE, 1), world.answers(BOB, 1));
    assert_eq!(world.parlor.read("workspace/order"), "in\nout\nin\nout\n");
}
