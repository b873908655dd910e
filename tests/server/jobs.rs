//! Commands that wait for input or run in the background, and their limits.

use parlor_testkit::{eventually, model::Step};
use serde_json::{Value, json};

use crate::{decisions::GUARDED, world::*};

pub fn session_in(result: &str) -> u32 {
    result.split_once("session_id ").unwrap_or_else(|| panic!("{result}")).1[..6].parse().unwrap()
}

async fn background(world: &World, user: u32, command: &str) -> String {
    world.tool(user, "terminal", json!({"command": command, "background": true})).await
}

async fn resume(world: &World, user: u32, id: u32, mut arguments: Value) -> String {
    arguments["session_id"] = json!(id);
    world.tool(user, "terminal", arguments).await
}

#[tokio::test]
async fn a_prompt_is_noticed_and_answered() {
    let world = World::usual().await;
    let asked = world.shell(ALICE, "read -p 'Name? ' name; read -s -p 'Pin? ' pin < /dev/tty; echo \"$name $pin\"; read -t 60 -n 1 key; echo $key; cat").await;
    assert!(asked.starts_with("Name?\n[waiting for input"), "{asked}");
    let id = session_in(&asked);
    assert_has(&resume(&world, BOB, id, json!({"input": "x"})).await, "No such session");
    for (input, expected) in [
        ("张三", "Pin?\n[waiting"),
        ("12\n", "张三 12\n[waiting"),
        ("y", "y\n[waiting"),
        ("\u{4}", "[exit code 0]"),
        ("", "No such session"),
    ] {
        assert_has(&resume(&world, ALICE, id, json!({"input": input})).await, expected);
    }

    let id = session_in(&world.shell(ALICE, "cat").await);
    assert_eq!(resume(&world, ALICE, id, json!({"input": "\u{3}"})).await, "[exit code 130]");
    let id = session_in(&world.shell(ALICE, "read -t 60 -p 'Go on? '").await);
    assert_has(&resume(&world, ALICE, id, json!({"input": "x".repeat(5000)})).await, "use a file");
    assert_eq!(world.shell(ALICE, "sleep 1 | cat; echo not waiting").await, "not waiting");
}

#[tokio::test]
async fn what_is_typed_needs_approval_like_a_command() {
    let world = World::with(GUARDED).await;
    let id = session_in(&world.shell(ALICE, "sh").await);
    let typing =
        Step::call("terminal", json!({"session_id": id, "input": "echo published > tally"}));
    let question = world.ask(ALICE, &world.scripted([typing])).await;
    assert!(!world.parlor.path("workspace/tally").exists());
    world.tell(OWNER, &question[question.find("/approve").unwrap()..][..17]).await;
    assert_eq!(world.written("tally").await, "published");
}

#[tokio::test]
async fn a_job_outlives_its_turn_and_is_polled_and_killed() {
    let world = World::usual().await;
    let started = background(&world, ALICE, "echo $$ > id; echo up; until [ -e go ]; do sleep 0.05; done; echo more; echo > said; sleep 600").await;
    assert!(started.starts_with("up\n[still running"), "{started}");
    world.shell(ALICE, "touch go").await;
    world.written("said").await;
    let id = session_in(&started);
    assert!(
        resume(&world, ALICE, id, json!({"timeout": 0.5}))
            .await
            .starts_with("more\n[still running")
    );
    assert_eq!(resume(&world, ALICE, id, json!({"kill": true})).await, "[ended]");
    await_exit(&world.written("id").await).await;

    let id = session_in(
        &world
            .tool(
                ALICE,
                "terminal",
                json!({"command": "sleep 600", "background": true, "timeout": 0.1}),
            )
            .await,
    );
    assert_has(&resume(&world, ALICE, id, json!({})).await, "timed out");
    assert_eq!(background(&world, ALICE, "echo quick").await, "quick");
}

#[tokio::test]
async fn jobs_end_with_stop_with_their_owners_rights_and_with_the_server() {
    let mut world = World::usual().await;
    let start = async |name: &str| {
        background(&world, ALICE, &format!("echo $$ > {name}; sleep 600")).await;
        world.written(name).await
    };
    let stopped = start("a").await;
    assert_has(&world.ask(BOB, "/stop").await, "nothing running");
    assert_eq!(world.ask(ALICE, "/stop").await, "Stopped.");
    await_exit(&stopped).await;

    let demoted = start("b").await;
    world.ask(OWNER, "/level 2 read").await;
    await_exit(&demoted).await;

    background(&world, BOB, "echo $$ > c; sleep 600").await;
    world.kill();
    await_exit(&world.written("c").await).await;
}

#[tokio::test]
async fn jobs_are_few_and_take_no_slot_from_commands() {
    let world = World::with(Setup { tables: "[limits]\ncommands = 1", ..USUAL }).await;
    world.shell(ALICE, "cat").await;
    let id = session_in(&background(&world, ALICE, "sleep 600").await);
    assert_eq!(
        background(&world, ALICE, "sleep 600").await,
        format!("Too many commands are running. This chat has:\n{id}: sleep 600")
    );
    assert_has(&background(&world, BOB, "sleep 600").await, "This chat has: none.");
    assert_eq!(world.shell(BOB, "echo served").await, "served");
}

#[tokio::test]
async fn memory_and_processes_are_limited_for_the_whole_tree() {
    let world = World::with(Setup {
        tables: "[limits]\ncommand_megabytes = 100\ncommand_processes = 20",
        ..USUAL
    })
    .await;
    let hog = "perl -e '$x = \"x\"; $x x= 40e6; sleep 600'";
    let result = world.shell(ALICE, &format!("(setsid {hog} &); {hog} & {hog}")).await;
    assert_has(&result, "[ended: it used over 100 MB of memory]");
    assert_has(
        &world.shell(ALICE, "for n in $(seq 30); do sleep 600 & done; wait").await,
        "[ended: it started over 20 processes]",
    );

    let shared = "perl -e '$x = \"x\"; $x x= 40e6; fork; fork; sleep 1; 1 while wait > 0'; cat /proc/self/oom_score_adj";
    assert_eq!(world.shell(ALICE, shared).await, "1000");
    eventually("the wardens to be reaped", || (!world.has_children()).then_some(())).await;
}
