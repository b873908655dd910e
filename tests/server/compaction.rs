use std::time::Duration;

use parlor_testkit::{
    eventually,
    model::{Api, Block, Ending, Gate, Request, Step},
};

use crate::world::*;

/// Each turn adds about a thousand tokens.
async fn chat(world: &World, turns: std::ops::Range<usize>) {
    for turn in turns {
        let marker = world.scripted([Step::say(&format!("Answer{turn}. {}", "word ".repeat(400)))]);
        world.ask(ALICE, &format!("Question{turn}. {marker} {}", "word ".repeat(400))).await;
    }
}

fn summaries(world: &World) -> Vec<Request> {
    world.model.requests().into_iter().filter(Request::asks_for_summary).collect()
}

/// Without the tools and the system prompt.
fn history_tokens(request: &Request) -> usize {
    format!("{:?}", request.blocks).len() / 4
}

#[tokio::test]
async fn compacting_fifty_thousand_tokens_reads_them_from_the_cache_and_rewrites_nothing() {
    for api in Api::ALL {
        let mut world = World::with(Setup { api, ..USUAL }).await;
        assert_has(&world.ask(ALICE, "/compact").await, "short already");
        chat(&world, 0..50).await;
        let (last_turn, stored) = (world.model.last_request(), world.stored_history());
        world.model.whenever(Request::asks_for_summary, Step::say(&"long-winded ".repeat(5000)));
        assert_has(&world.ask(ALICE, "/compact").await, "Compacted");

        let summary = world.model.last_request();
        assert!(
            summary.blocks.starts_with(&last_turn.blocks)
                && summary.body["model"] == last_turn.body["model"]
        );
        let usage = summary.usage;
        println!("{api:?}: {usage:?}");
        assert!(usage.read >= 50_000 && usage.prompt() - usage.read <= 500);

        world.restart().await;
        world.ask(ALICE, "next").await;
        let next = world.model.last_request();
        assert!(history_tokens(&next) < 10_000);
        assert_eq!(
            ["Question49.", "Answer49.", "Answer46.", "Question40.", "OS: linux"]
                .map(|text| next.mentions(text)),
            [1, 1, 1, 0, 1]
        );
        assert!(next.mentions("long-winded") > 1000);
        assert!(world.stored_history().starts_with(&stored));
        assert_has(&world.ask(ALICE, "/usage").await, "the conversation was compacted");
    }
}

#[tokio::test]
async fn a_task_that_outgrows_the_limit_keeps_its_instruction_and_its_last_result() {
    for api in Api::ALL {
        let world = World::with(Setup { api, model: "compact_tokens = 12000", ..USUAL }).await;
        chat(&world, 0..3).await;
        let thinking = |step| Step { thinking: Some("hm".into()), ..step };
        let steps = (10..40).map(|step| {
            thinking(Step::run(&format!("echo {step} >> tally; seq {step}000 {step}500")))
        });
        let said_early = Step::say("Found it early.").and_run("true");
        let marker =
            world.scripted([said_early].into_iter().chain(steps).chain([Step::say("Finished.")]));
        let instruction = format!("{marker} and do not delete anything");
        assert_eq!(world.ask(ALICE, &instruction).await, "Found it early.\n\nFinished.");
        assert_eq!(world.parlor.read("workspace/tally").lines().count(), 30);

        let requests = world.model.requests();
        assert!(
            summaries(&world).len() >= 2
                && requests.iter().all(|request| request.usage.prompt() < 12_200)
        );
        for [_, after] in requests.array_windows().filter(|[before, _]| before.asks_for_summary()) {
            assert_eq!((after.words(), &after.system), (instruction.as_str(), &requests[0].system));
            assert!(
                matches!(after.blocks.last(), Some(Block::Result(text)) if text.lines().count() == 501)
            );
            assert_eq!(after.mentions("a summary"), 1);
        }
    }
}

#[tokio::test]
async fn a_failed_compaction_leaves_the_history_whole() {
    let mut world = World::with(Setup { model: "attempts = 2\nidle_seconds = 2", ..USUAL }).await;
    chat(&world, 0..10).await;
    let hanging = Step::say("late").behind(&Gate::default());
    for step in [
        Step::say(""),
        Step::run("true"),
        Step::say("half").ending(Ending::Dropped),
        hanging.clone(),
    ] {
        world.model.whenever(Request::asks_for_summary, step);
        assert_has(&world.ask(ALICE, "/compact").await, "as it was");
    }

    world.edit_config("idle_seconds = 2", "");
    world.restart().await;
    let asked = summaries(&world).len();
    world.tell(ALICE, "/compact").await;
    eventually("the compaction", || (summaries(&world).len() > asked).then_some(())).await;
    world.kill();
    world.start().await;
    eventually("it to resume", || (summaries(&world).len() > asked + 1).then_some(())).await;
    assert_has(&world.ask(ALICE, "/status").await, "Working");
    assert_eq!(world.ask(ALICE, "/stop").await, "Stopped.");

    assert_eq!(world.ask(ALICE, "next").await, "re: next");
    assert_eq!(world.model.last_request().mentions("Question0."), 1);
}

#[tokio::test]
async fn a_turn_goes_on_when_its_compaction_fails_and_shrinks_with_no_model_when_it_must() {
    let world = World::with(Setup { model: "attempts = 1\ncontext_tokens = 16000", ..USUAL }).await;
    world.model.whenever(Request::asks_for_summary, Step::say(""));
    chat(&world, 0..14).await;
    assert!(world.journal().shown().iter().all(|shown| shown.text.starts_with("Answer")));
    assert!(
        world.model.requests().iter().all(|request| request.usage.prompt() <= 12_000),
        "size is checked before each call"
    );
    assert!(world.model.last_request().mentions("Done, with the answer: Answer") > 0);
}

#[tokio::test]
async fn on_overflow_the_last_message_is_set_aside_then_half_then_the_model() {
    for api in Api::ALL {
        // The provider's limit in bytes, and how many requests for a summary that takes.
        for (limit, attempts, has_summary) in
            [(42_000, 1, true), (30_000, 3, true), (12_000, 3, false)]
        {
            let world = World::with(Setup { api, ..USUAL }).await;
            chat(&world, 0..10).await;
            world.model.limit_context(limit);
            let open_task = format!("open task {}", "x".repeat(2000));
            assert_eq!(world.ask(ALICE, &open_task).await, format!("re: {open_task}"));

            let (asked, last) = (summaries(&world), world.model.last_request());
            assert_eq!(
                (asked.len(), last.mentions("a summary") == 1),
                (attempts, has_summary),
                "{limit}"
            );
            assert!(asked.iter().all(|request| request.mentions("open task") == 0));
            assert_eq!(last.mentions("Done, with the answer") > 0, attempts > 1);
            assert_has(&world.stored_history(), "Question0.");
        }
    }
}

#[tokio::test]
async fn one_long_turn_of_tools_goes_on_though_no_summary_fits() {
    let world = World::usual().await;
    world.model.limit_context(20_000);
    world.model.whenever(Request::asks_for_summary, Step::status(400, "prompt is too long"));
    let steps = (10..30).map(|step| Step::run(&format!("seq {step}000 {step}500")));
    assert_eq!(
        world.ask(ALICE, &world.scripted(steps.chain([Step::say("Finished.")]))).await,
        "Finished."
    );
    assert_eq!(world.ask(ALICE, "next").await, "re: next");
}

#[tokio::test]
async fn a_message_that_could_never_fit_costs_no_history() {
    let world = World::with(Setup { model: "context_tokens = 16000", ..USUAL }).await;
    chat(&world, 0..2).await;
    assert_has(&world.ask(ALICE, &"too much ".repeat(8000)).await, "too long for the model");
    assert_eq!(world.ask(ALICE, "next").await, "re: next");
    assert_eq!(
        (world.model.requests().len(), world.model.last_request().mentions("Question0.")),
        (3, 1)
    );
}

#[tokio::test]
async fn a_long_idle_session_is_compacted_once_and_a_short_one_never() {
    let world = World::with(Setup { model: "model = 'other'\ncache_seconds = 4", ..USUAL }).await;
    world.ask(BOB, "short").await;
    chat(&world, 0..27).await;
    let shown = world.journal().shown().len();
    let summary = eventually("the compaction", || summaries(&world).pop()).await;
    assert!(summary.usage.read > 25_000);

    tokio::time::sleep(Duration::from_secs(5)).await;
    assert_eq!((summaries(&world).len(), world.journal().shown().len()), (1, shown));
    assert_eq!(world.ledger().last().unwrap()["purpose"], "idle_compaction");
    world.ask(ALICE, "back").await;
    assert!(history_tokens(&world.model.last_request()) < 10_000);
}

#[tokio::test]
async fn a_message_does_not_wait_for_an_idle_compaction() {
    let world = World::with(Setup { model: "model = 'other'\ncache_seconds = 4", ..USUAL }).await;
    world.model.whenever(Request::asks_for_summary, Step::say("late").behind(&Gate::default()));
    chat(&world, 0..27).await;
    eventually("the compaction", || summaries(&world).pop()).await;
    assert_eq!(world.ask(ALICE, "back").await, "re: back");
    assert_eq!(world.model.last_request().mentions("Question0."), 1);
}

#[tokio::test]
async fn a_message_that_was_never_answered_is_shown_to_the_summariser() {
    for earlier_turns in [0, 3] {
        let world = World::with(Setup { model: "attempts = 1", ..USUAL }).await;
        chat(&world, 0..earlier_turns).await;
        let marker = world.scripted([Step::status(503, "busy")]);
        world.ask(ALICE, &format!("{marker} {} THE_END", "word ".repeat(8000))).await;
        assert_has(&world.ask(ALICE, "/compact").await, "Compacted");
        assert_eq!(summaries(&world)[0].mentions("THE_END"), 1);
    }
}

#[tokio::test]
async fn silence_is_no_summary_and_one_that_is_cut_off_gets_the_gist_added() {
    let world = World::usual().await;
    chat(&world, 0..10).await;
    world.model.whenever(Request::asks_for_summary, Step::say("NO_REPLY"));
    assert_has(&world.ask(ALICE, "/compact").await, "as it was");
    world.model.whenever(Request::asks_for_summary, Step::say("The").ending(Ending::OutputLimit));
    assert_has(&world.ask(ALICE, "/compact").await, "Compacted");
    world.ask(ALICE, "next").await;
    assert_eq!(world.model.last_request().mentions("Question0."), 1);
}

#[tokio::test]
async fn a_failing_compaction_is_not_paid_for_on_every_turn() {
    let world = World::with(Setup { model: "compact_tokens = 16000", ..USUAL }).await;
    world.model.whenever(Request::asks_for_summary, Step::run("true"));
    chat(&world, 0..18).await;
    assert_eq!(summaries(&world).len(), 1);
}

#[tokio::test]
async fn bulky_reasoning_gives_way_before_anything_that_was_said() {
    let world = World::with(Setup { model: "context_tokens = 32768", ..USUAL }).await;
    for turn in 0..12 {
        let step = Step { thinking: Some("hmm ".repeat(3000)), ..Step::say("yes") };
        world.ask(ALICE, &format!("Question{turn}. {}", world.scripted([step]))).await;
    }
    let last = world.model.last_request();
    assert!(summaries(&world).is_empty() && last.mentions("Question0.") == 1);
    assert!(last.usage.prompt() < 20_000, "{:?}", last.usage);
}

#[tokio::test]
async fn a_small_turn_budget_brings_the_compaction_forward() {
    let world = World::with(Setup { tables: "[budget]\nturn_tokens = 24000", ..USUAL }).await;
    chat(&world, 0..26).await;
    assert!(world.journal().shown().iter().all(|shown| shown.text.starts_with("Answer")));
}
