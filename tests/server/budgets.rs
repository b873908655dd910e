//! The ledger, `/usage` and the budgets. A first call is about 1,100 tokens.

use parlor_testkit::{
    eventually,
    model::{Api, Ending, Gate, Step},
};
use serde_json::json;

use crate::world::*;

#[tokio::test]
async fn every_call_is_in_the_ledger_as_the_provider_counted_it() {
    for api in Api::ALL {
        let model = "price = { input = 1000, output = 2000, cache_read = 10 }";
        let world = World::with(Setup { api, model, ..USUAL }).await;
        let steps = [Step::status(503, "busy"), Step::run("true"), Step::say(&"four".repeat(50))];
        world.ask_in(ALICE, Some(1), &world.scripted(steps)).await;
        let run_id = world
            .hook(json!({"message": "report", "channel": "telegram", "to": 3}))
            .await
            .1["runId"]
            .clone();
        world.answers(BOB, 1).await;

        let (ledger, requests) = (world.ledger(), world.model.requests());
        assert_eq!(
            json!(ledger.iter().map(|row| &row["ok"]).collect::<Vec<_>>()),
            json!([false, true, true, true])
        );
        assert_eq!(ledger[0]["dollars"], 0.0);
        let who = |row: usize| {
            json!(["person", "chat", "project", "job", "purpose"].map(|key| &ledger[row][key]))
        };
        assert_eq!(who(2), json!(["telegram:2", "telegram:-1001", "default", null, "turn"]));
        assert_eq!(who(3), json!(["webhook", "telegram:3", "default", run_id, "turn"]));

        let (used, tokens) = (requests[2].usage, &ledger[2]["tokens"]);
        assert_eq!(
            json!(["input", "cache_read", "cache_write", "output"].map(|kind| &tokens[kind])),
            json!([used.uncached, used.read, used.written, 50])
        );
        let dollars =
            (used.written as f64 * 1250.0 + used.read as f64 * 10.0 + 50.0 * 2000.0) / 1e6;
        assert!((ledger[2]["dollars"].as_f64().unwrap() - dollars).abs() < 1e-9);
    }
}

#[tokio::test]
async fn a_call_that_is_stopped_or_breaks_off_is_billed_too() {
    let world = World::with(Setup { api: Api::Chat, ..USUAL }).await;
    let marker = world.scripted([
        Step::say("cut").ending(Ending::Dropped),
        Step::say("late").behind(&Gate::default()),
    ]);
    world.tell(ALICE, &marker).await;
    eventually("the second try", || (world.model.requests().len() == 2).then_some(())).await;
    world.ask(ALICE, "/stop").await;
    for row in
        eventually("both rows", || Some(world.ledger()).filter(|ledger| ledger.len() == 2)).await
    {
        assert!(
            row["ok"] == false
                && row["tokens"]["estimated"] == true
                && row["tokens"]["input"].as_u64() > Some(1000),
            "{row}"
        );
    }
}

#[tokio::test]
async fn usage_shows_spending_and_hits_and_only_owners_see_the_whole() {
    let world = World::usual().await;
    assert_has(
        &world.ask(ALICE, "/usage").await,
        "You: 0 calls, 0 of 20000000 tokens, $0.0000 of $100. Cache hits: unknown.",
    );
    for _ in 0..3 {
        world.ask_in(ALICE, Some(1), "hello").await;
    }
    let usage = world.ask_in(BOB, Some(1), "/usage").await;
    assert_has(&usage, "You: 0 calls");
    assert_has(&usage, "This chat: 3 calls");
    assert_has(&usage, "Cache hits: 66%");
    assert_lacks(&usage, "server");
    assert_lacks(&world.ask(ALICE, "/usage").await, "miss");
    assert_has(&world.ask(OWNER, "/usage").await, "The server: 3 calls");
}

#[tokio::test]
async fn each_daily_budget_stops_calls_for_those_it_covers_and_tells_each_once() {
    // Alice spends in a group. Then: may Bob still speak there, and in private, in another project?
    for (key, whose, in_group, elsewhere) in [
        ("user_daily_tokens = 2000", "Your", true, true),
        ("user_daily_dollars = 0.004", "Your", true, true),
        ("chat_daily_tokens = 2000", "This chat's", false, true),
        ("chat_daily_dollars = 0.004", "This chat's", false, true),
        ("project_daily_tokens = 2000", "This project's", false, true),
        ("project_daily_dollars = 0.004", "This project's", false, true),
        ("server_daily_tokens = 2000", "The server's", false, false),
        ("server_daily_dollars = 0.004", "The server's", false, false),
    ] {
        let tables = format!("[projects.other]\n[budget]\n{key}");
        let mut world = World::with(Setup {
            channel: "chat_projects = { 3 = 'other' }",
            tables: &tables,
            ..USUAL
        })
        .await;
        assert_eq!(world.ask_in(ALICE, Some(1), "one").await, "re: one");
        world.restart().await;
        let notice = world.ask_in(ALICE, Some(1), "two").await;
        assert!(notice.starts_with(whose) && notice.contains(key), "{notice}");
        assert_has(&world.answers(OWNER, 1).await[0], key);

        world.restart().await;
        parlor_testkit::FakePlatform::say(&world.platform, ALICE, Some(1), "three").await;
        assert_has(&world.ask_in(ALICE, Some(1), "/new").await, "Started");
        assert_eq!(world.model.requests().len(), 1);
        assert_eq!(world.ask_in(BOB, Some(1), "four").await == "re: four", in_group, "{key}");
        if elsewhere {
            assert_eq!(world.ask(BOB, "five").await, "re: five", "{key}");
        }
        assert_has(&world.ask(OWNER, "/whoami").await, "owner");
        assert_eq!(world.journal().texts("1").len(), 2, "{key}");
    }
}

#[tokio::test]
async fn a_turns_budget_holds_across_a_crash_and_the_next_turn_has_its_own() {
    for key in ["turn_tokens = 6500", "turn_dollars = 0.015"] {
        let mut world = World::with(Setup { tables: &format!("[budget]\n{key}"), ..USUAL }).await;
        let printing = |step| Step::run(&format!("seq {step}000 {step}400"));
        let pause = Step::run("echo > paused; sleep 600");
        world
            .tell(
                ALICE,
                &world
                    .scripted((10..12).map(printing).chain([pause]).chain((12..40).map(printing))),
            )
            .await;
        world.written("paused").await;
        world.kill();
        world.start().await;

        assert_has(&world.answers(ALICE, 1).await[0], "this task has used up its budget");
        assert!(world.model.requests().len() <= 4, "{key}");
        assert_has(&world.answers(OWNER, 1).await[0], "a task of telegram:2");
        assert_eq!(world.ask(ALICE, "next").await, "re: next");
    }
}

#[tokio::test]
async fn calls_under_way_count_so_a_crowd_cannot_overrun_a_budget() {
    let setup =
        Setup { access: "allow = ['*']", tables: "[budget]\nserver_daily_tokens = 9000", ..USUAL };
    let (world, gate) = (World::with(setup).await, Gate::default());
    world.model.whenever(|_| true, Step::say("served").behind(&gate));
    for user in 100..130 {
        world.tell(user, "hello").await;
    }
    eventually("the others to be refused", || (world.journal().shown().len() == 25).then_some(()))
        .await;
    gate.open();
    eventually("the answers", || (world.journal().shown().len() == 30).then_some(())).await;
    assert_eq!(world.model.requests().len(), 5);
}

#[tokio::test]
async fn retries_summaries_and_webhook_tasks_meet_the_budget_too() {
    let world = World::with(Setup {
        model: "attempts = 50",
        tables: "[budget]\nserver_daily_tokens = 55000",
        ..USUAL
    })
    .await;
    for _ in 0..8 {
        world.ask(ALICE, &world.scripted([Step::say(&"word ".repeat(800))])).await;
    }
    world.model.whenever(|_| true, Step::say(&"word ".repeat(4000)).ending(Ending::Dropped));
    world.tell(BOB, &"word ".repeat(30_000)).await;
    assert_has(&world.answers(BOB, 1).await[0], "budget");

    let endless = "word ".repeat(24_000);
    world.hook(json!({"message": endless, "channel": "telegram", "to": -1001})).await;
    assert_has(&world.journal().await_texts("-1001", 1).await[0], "budget");
    let calls = world.model.requests().len();
    assert_eq!(calls, 9, "the task's first try is admitted, and no retry");
    assert_has(&world.ask(ALICE, "/compact").await, "budget");
    assert_eq!(world.model.requests().len(), calls);
}

#[tokio::test]
async fn a_message_too_large_for_what_is_left_does_not_block_smaller_ones() {
    let world = World::with(Setup { tables: "[budget]\nuser_daily_tokens = 9000", ..USUAL }).await;
    assert_has(&world.ask(ALICE, &"word ".repeat(8000)).await, "too little left");
    assert_eq!(world.ask(ALICE, "hi").await, "re: hi");

    let printing = |step| Step::run(&format!("seq {step}000 {step}600"));
    assert_has(&world.ask(ALICE, &world.scripted((10..40).map(printing))).await, "too little left");
}

#[tokio::test]
async fn output_that_was_streamed_before_a_break_is_billed() {
    for api in Api::ALL {
        let world = World::with(Setup { api, model: "attempts = 1", ..USUAL }).await;
        let broken = Step::say(&"word ".repeat(4000)).ending(Ending::Dropped);
        world.ask(ALICE, &world.scripted([broken])).await;
        let tokens = &world.ledger()[0]["tokens"];
        assert!(
            tokens["estimated"] == true && tokens["output"].as_u64() >= Some(5000),
            "{api:?} {tokens}"
        );
    }
}
