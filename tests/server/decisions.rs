//! Approvals and questions. The conformance suite presses their buttons on each platform.

use parlor_testkit::{eventually, model::Step};
use serde_json::json;

use crate::world::*;

pub const GUARDED: Setup<'static> = Setup { project: "approve = ['echo published']", ..USUAL };

fn command_in<'a>(question: &'a str, name: &str) -> &'a str {
    let start = question.find(name).unwrap();
    &question[start..start + name.len() + 9]
}

#[tokio::test]
async fn git_push_waits_for_an_owner_by_default_and_so_do_the_calls_after_it() {
    let world = World::usual().await;
    let step = Step::run("git -C . push").and_run("touch after");
    let question = world.ask(ALICE, &world.scripted([step])).await;
    assert_has(&question, "git -C . push");
    assert_has(&world.answers(OWNER, 1).await[0], command_in(&question, "/approve"));

    assert_eq!(world.ask(OWNER, command_in(&question, "/deny")).await, "Denied.");
    assert_has(&world.answers(ALICE, 2).await[1], "denied");
    assert_has(&world.ask(OWNER, command_in(&question, "/approve")).await, "answered already");
    assert!(!world.parlor.path("workspace/after").exists());
}

#[tokio::test]
async fn an_approval_covers_one_run_and_no_more_rights_than_the_sender_has_by_then() {
    let world = World::with(GUARDED).await;
    let publish = || Step::run("echo published >> tally");
    let question = world.ask(ALICE, &world.scripted([publish()])).await;
    world.answers(OWNER, 1).await;
    world.model.script("approved the command", [publish()]);
    world.tell(OWNER, command_in(&question, "/approve")).await;
    let again = world.answers(ALICE, 2).await.remove(1);
    world.answers(OWNER, 3).await;

    world.ask(OWNER, "/level 2 read").await;
    world.tell(OWNER, command_in(&again, "/approve")).await;
    world.answers(ALICE, 3).await;
    assert_eq!(world.model.last_request().mentions("Not allowed"), 1);
    assert_eq!(world.parlor.read("workspace/tally"), "published\n");
}

#[tokio::test]
async fn with_no_landlock_each_command_needs_approval() {
    let world = World::with(Setup { top: "landlock_level = 0", ..USUAL }).await;
    let question = world.ask(OWNER, &world.scripted([Step::run("echo yes > ran")])).await;
    assert!(question.contains("No sandbox") && !world.parlor.path("workspace/ran").exists());
    world.tell(OWNER, command_in(&question, "/approve")).await;
    assert_eq!(world.written("ran").await, "yes");
}

#[tokio::test]
async fn a_webhook_task_can_ask_for_nothing() {
    let world = World::with(Setup { top: "hooks.tools = 'all'", ..GUARDED }).await;
    let step =
        Step::run("echo published").and_call("request_user_feedback", json!({"question": "?"}));
    world.hook(json!({"message": world.scripted([step])})).await;
    let results = eventually("the results", || {
        world.model.requests().get(1).map(|request| request.results().concat())
    })
    .await;
    assert!(results.contains("cannot ask") && results.contains("Nobody is here"), "{results}");
}

#[tokio::test]
async fn a_question_is_for_its_asker_and_can_be_answered_in_words() {
    use parlor_testkit::FakePlatform;

    let world = World::usual().await;
    let ask = || {
        Step::call(
            "request_user_feedback",
            json!({"question": "Which?", "options": ["tea", "/new"]}),
        )
    };
    assert_has(&world.ask_in(ALICE, Some(1), &world.scripted([ask()])).await, "2. /new");
    let buttons = world.journal().shown().remove(0).buttons;
    for (user, command, count, expected) in [
        (OWNER, &*buttons[0], 2, "someone else"),
        (ALICE, "old:1", 3, "expired"),
        (ALICE, &buttons[1], 5, "re: /new"),
    ] {
        world.platform.press(user, Some(1), command).await;
        assert_has(&world.journal().await_texts("-1001", count).await.concat(), expected);
    }
    world.ask(BOB, &world.scripted([ask()])).await;
    assert_eq!(world.ask(BOB, "coffee").await, "re: coffee");
    assert_eq!(world.model.last_request().mentions("stopped"), 0);
}

#[tokio::test]
async fn stop_new_and_being_shut_out_withdraw_an_approval_and_other_peoples_questions_do_not() {
    let world = World::with(GUARDED).await;
    let request = async || {
        let earlier = world.journal().texts("1").len();
        let question = world.ask(ALICE, &world.scripted([Step::run("echo published")])).await;
        world.answers(OWNER, earlier + 1).await;
        command_in(&question, "/approve").to_owned()
    };
    let approve = request().await;
    for _ in 0..12 {
        let ask = Step::call("request_user_feedback", json!({"question": "?"}));
        world.ask(BOB, &world.scripted([ask])).await;
    }
    assert_eq!(world.ask(OWNER, &approve).await, "Approved.");
    world.answers(ALICE, 2).await;

    for (user, command) in [(ALICE, "/stop"), (ALICE, "/new"), (OWNER, "/level 2 off")] {
        let approve = request().await;
        world.ask(user, command).await;
        assert_has(&world.ask(OWNER, &approve).await, "expired");
    }
}
