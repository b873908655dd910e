//! What a message does to the request before it.

use parlor_testkit::{FakePlatform, model::Step};

use crate::world::*;

/// Alice's task is in its first command, with a second to come, when these are said.
async fn while_working(mode: &str, said: &[(u32, &str)]) -> World {
    let world = World::with(Setup { channel: "binding = 'chat'", ..USUAL }).await;
    assert_has(&world.ask_in(ALICE, Some(1), &format!("/queue {mode}")).await, "is now");
    world.model.script("DELETE", [Step::run("touch third")]);
    let step = Step::run("echo > begun; until [ -e go ]; do sleep 0.02; done; echo FIRST")
        .and_run("touch second");
    world.platform.say(ALICE, Some(1), &format!("TASK {}", world.scripted([step]))).await;
    world.written("begun").await;
    for (user, words) in said {
        world.platform.say(*user, Some(1), words).await;
    }
    world.ask(OWNER, "/whoami").await;
    world.parlor.write("workspace/go", "");
    world
}

async fn answers(world: &World, count: usize) -> Vec<String> {
    world.journal().await_texts("-1001", count + 1).await.split_off(1)
}

#[tokio::test]
async fn a_follow_up_steers_after_the_running_tool() {
    let world = while_working("RESET", &[(ALICE, "not that")]).await;
    assert_eq!(answers(&world, 1).await, ["re: not that"]);
    let [_, steered] = &world.model.requests()[..] else { panic!("not two calls") };
    assert_eq!(["\"FIRST\"", "Not run"].map(|result| steered.mentions(result)), [1, 1]);
    assert_eq!(["TASK", "while you were working"].map(|text| steered.mentions(text)), [1, 1]);
    assert!(!world.parlor.path("workspace/second").exists());
}

#[tokio::test]
async fn someone_elses_message_never_steers_or_interrupts() {
    for mode in ["steer", "interrupt", "collect"] {
        let world = while_working(mode, &[(BOB, "not that")]).await;
        assert_eq!(answers(&world, 2).await, ["done", "re: not that"]);
        assert!(world.parlor.path("workspace/second").exists());
    }
}

#[tokio::test]
async fn the_other_modes_wait_collect_or_interrupt() {
    let said = [(ALICE, "ONE"), (ALICE, "TWO")];
    assert_eq!(
        answers(&while_working("followup", &said).await, 3).await,
        ["done", "re: ONE", "re: TWO"]
    );

    let world = while_working("collect", &said).await;
    assert_eq!(answers(&world, 2).await, ["done", "re: TWO"]);
    assert_eq!((world.model.requests().len(), world.model.last_request().mentions("ONE")), (3, 1));

    let world = while_working("interrupt", &said[..1]).await;
    assert_eq!(answers(&world, 1).await, ["re: ONE"]);
    assert_eq!(world.model.last_request().mentions("Interrupted"), 1);
}

#[tokio::test]
async fn a_second_follow_up_steers_too() {
    let world = while_working("steer", &[(ALICE, "DELETE"), (ALICE, "TWO")]).await;
    world.model.request_for("TWO").await;
    assert!(!world.parlor.path("workspace/third").exists());
}
