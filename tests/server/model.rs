//! The engine's dealings with a model, over every API.

use parlor_testkit::model::{Api, Block, Ending, Gate, KEY, Step};
use serde_json::json;

use crate::world::*;

async fn on_every_api(setup: Setup<'_>, check: impl AsyncFn(World)) {
    for api in Api::ALL {
        check(World::with(Setup { api, ..setup }).await).await;
    }
}

#[tokio::test]
async fn a_stream_of_single_bytes_breaks_no_character() {
    on_every_api(USUAL, async |world| {
        let arguments = json!({"path": "你好.txt", "content": "你好🦀"});
        let steps = [Step::call("write", arguments.clone()), Step::say("写好了🦀")];
        let marker = world.scripted(steps.map(|step| Step { bytewise: true, ..step }));
        assert_eq!(world.ask(ALICE, &marker).await, "写好了🦀");
        assert_eq!(world.parlor.read("workspace/你好.txt"), "你好🦀");
        assert!(
            world
                .model
                .last_request()
                .blocks
                .contains(&Block::Call { name: "write".into(), arguments })
        );
        assert_has(&world.stored_history(), "写好了🦀");
    })
    .await;
}

#[tokio::test]
async fn a_passing_failure_repeats_only_that_model_call() {
    on_every_api(Setup { model: "attempts = 6\nidle_seconds = 2", ..USUAL }, async |world| {
        let fragment = |ending| Step::say("a fragm").ending(ending);
        let marker = world.scripted([
            Step::run("echo once >> tally"),
            Step::status(529, "Overloaded"),
            Step::status(429, "slow down"),
            fragment(Ending::Overloaded),
            fragment(Ending::Dropped),
            fragment(Ending::Silence),
            Step::say("whole"),
        ]);
        assert_eq!(world.ask(ALICE, &marker).await, "whole");
        assert_eq!(world.parlor.read("workspace/tally"), "once\n");
        assert_eq!(world.model.last_request().mentions(&marker), 1);
        assert_lacks(&world.stored_history(), "fragm");
    })
    .await;
}

#[tokio::test]
async fn a_failed_turn_ends_in_one_short_notice_and_the_next_one_works() {
    on_every_api(Setup { model: "attempts = 3", ..USUAL }, async |world| {
        let echoing_the_key = format!("Incorrect API key: {KEY}");
        // The step, how often it is tried, what people are told, and whether the turn is kept.
        for (step, attempts, notice, kept) in [
            (Step::status(500, "oops"), 3, "not answering (HTTP 500)", true),
            (Step::say(""), 3, "its reply was empty", true),
            (Step::say("<think>hm</think>"), 3, "its reply was empty", true),
            (Step::say(" \n"), 3, "its reply was empty", true),
            (Step::say("").ending(Ending::OutputLimit), 1, "used up its output limit", true),
            (Step::status(401, &echoing_the_key), 1, "refused access (HTTP 401)", true),
            (Step::status(429, "insufficient_quota"), 1, "balance", true),
            (Step::status(400, "content filtered"), 1, "rejected this request", false),
            (Step::say("I can").ending(Ending::Declined), 1, "declined", false),
        ] {
            let (marker, before) = (world.scripted(vec![step; 10]), world.model.requests().len());
            let answer = world.ask(ALICE, &marker).await;
            assert_has(&answer, notice);
            assert!(answer.len() < 160, "{answer}");
            assert_eq!(world.model.requests().len() - before, attempts, "{notice}");

            assert_eq!(world.ask(ALICE, "next").await, "re: next");
            let request = world.model.last_request();
            assert_eq!(
                (request.mentions(&marker) == 1, request.mentions(notice)),
                (kept, 0),
                "{notice}"
            );
        }
        assert_lacks(&world.parlor.log(), KEY);
    })
    .await;
}

#[tokio::test]
async fn a_truncated_call_never_runs() {
    on_every_api(USUAL, async |world| {
        world.parlor.write("workspace/keep.txt", "precious");
        let whole = r#"{"path":"keep.txt","content":"half"}"#;
        let step = |arguments: &str, ending| Step {
            calls: vec![("write".into(), arguments.into())],
            ending,
            ..Step::default()
        };
        for cut in [
            step(&whole[..30], Ending::OutputLimit),
            step(&whole[..30], Ending::Complete),
            step(whole, Ending::OutputLimit),
        ] {
            assert_eq!(world.ask(ALICE, &world.scripted([cut])).await, "done");
            assert_has(world.model.last_request().results()[0], "truncated");
        }
        assert_has(
            &world.ask(ALICE, &world.scripted(vec![step(whole, Ending::OutputLimit); 50])).await,
            "I stopped",
        );
        assert_eq!(world.parlor.read("workspace/keep.txt"), "precious");

        let answer = world
            .ask(ALICE, &world.scripted([Step::say("It begins").ending(Ending::OutputLimit)]))
            .await;
        assert_has(&answer, "It begins\n\nThe answer reached the model's output limit");
    })
    .await;
}

#[tokio::test]
async fn going_in_circles_is_warned_then_stopped_but_progress_is_not() {
    let world = World::with(Setup { tables: "[limits]\nsteps = 12", ..USUAL }).await;
    let answer = world.ask(ALICE, &world.scripted(vec![Step::run("echo same"); 50])).await;
    assert_has(&answer, "kept repeating a terminal call");
    let warned: Vec<_> = world
        .model
        .last_request()
        .results()
        .iter()
        .map(|result| result.contains("keep repeating"))
        .collect();
    assert_eq!(warned, [false, false, true, true]);

    let alternating = [Step::run("echo a"), Step::run("echo b")].into_iter().cycle().take(50);
    assert_has(&world.ask(ALICE, &world.scripted(alternating)).await, "kept repeating");

    let answer = world
        .ask(ALICE, &world.scripted(vec![Step::run("echo >> polls; wc -l < polls"); 50]))
        .await;
    assert_has(&answer, "after 12 steps");
    assert_eq!(world.parlor.read("workspace/polls").len(), 12);
}

#[tokio::test]
async fn a_turn_that_outlasts_its_time_is_ended() {
    let mut world = World::with(Setup { tables: "[limits]\nturn_seconds = 2", ..USUAL }).await;
    let hung_command = Step::run("echo $$ > shell; sleep 600").and_run("echo never");
    for step in [hung_command, Step::say("late").behind(&Gate::default())] {
        assert_has(&world.ask(ALICE, &world.scripted([step])).await, "I stopped after 2s");
    }
    await_exit(&world.written("shell").await).await;
    world.edit_config("turn_seconds = 2", "");
    world.restart().await;
    assert_eq!(world.ask(ALICE, "next").await, "re: next");
}

#[tokio::test]
async fn an_answer_that_comes_with_a_call_arrives_exactly_once() {
    on_every_api(USUAL, async |world| {
        for (with_call, afterwards, expected) in [
            ("Paris.", "NO_REPLY", "Paris."),
            ("Paris.", "", "Paris."),
            ("Paris.", "Paris.", "Paris."),
            ("Paris.", "Saved", "Paris.\n\nSaved"),
            ("Let me look:", "Done.\nNO_REPLY", "Done."),
            ("", "Set the flag to NO_REPLY to mute it.", "Set the flag to NO_REPLY to mute it."),
        ] {
            let saving =
                Step::say(with_call).and_call("write", json!({"path": "~/note", "content": "x"}));
            assert_eq!(
                world.ask(ALICE, &world.scripted([saving, Step::say(afterwards)])).await,
                expected
            );
        }
        assert_eq!(world.journal().shown().len(), 6);
    })
    .await;
}

/// The fake refuses a signature that is changed, or that follows another prompt or history.
#[tokio::test]
async fn reasoning_goes_back_unchanged_and_only_to_the_model_that_wrote_it() {
    on_every_api(USUAL, async |mut world| {
        let thinking = |step| Step { thinking: Some("pondering".into()), ..step };
        assert_eq!(
            world
                .ask(ALICE, &world.scripted([Step::run("true"), Step::say("ok")].map(thinking)))
                .await,
            "ok"
        );
        world.restart().await;
        world.ask(ALICE, "again").await;
        assert_eq!(world.model.last_request().mentions("pondering"), 2);

        let stale = Step::status(400, "Invalid `signature` in `thinking` block");
        assert_eq!(
            world.ask(ALICE, &world.scripted([stale, thinking(Step::say("recovered"))])).await,
            "recovered"
        );
        assert_eq!(world.model.last_request().mentions("pondering"), 0);

        world.edit_config("[models.main]", "[models.main]\nmodel = 'another'");
        world.restart().await;
        world.ask(ALICE, "once more").await;
        let request = world.model.last_request();
        assert_eq!(
            ["pondering", "recovered", "Model: another"].map(|text| request.mentions(text)),
            [0, 1, 1]
        );
    })
    .await;
}

#[tokio::test]
async fn shortening_text_breaks_no_character() {
    let world = World::with(Setup { model: "attempts = 1", ..USUAL }).await;
    for shift in ["", "a", "ab", "abc"] {
        let long = format!("{shift}{}", "你的WiFi密码🦀".repeat(4000));
        let steps = [
            Step::call("write", json!({"path": "long.txt", "content": long}))
                .and_run("cat long.txt")
                .and_call("file_reader", json!({"path": "long.txt"}))
                .and_call("grep", json!({"pattern": "密码"}))
                .and_call("file_reader", json!({"path": long})),
            Step::status(500, &long),
        ];
        let mut message =
            world.platform.mention(ALICE, 1, &format!("{} {long}", world.scripted(steps)));
        message["from"]["first_name"] = json!(long);
        message["reply_to_message"] = world.platform.message(BOB, Some(1), &long);
        world.platform.send(message).await;
    }
    assert!(
        world
            .journal()
            .await_texts("-1001", 4)
            .await
            .iter()
            .all(|notice| notice.contains("not answering"))
    );
    assert_eq!(world.model.last_request().results().len(), 5);
    assert!(![world.stored_history(), world.parlor.log()].concat().contains('\u{fffd}'));
}
