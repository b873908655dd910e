use parlor_testkit::{
    FakePlatform, eventually,
    model::{Api, Block, Gate, Request, Step},
    telegram::FakeTelegram,
};
use serde_json::json;

use crate::world::*;

/// Turns, tools, reasoning, failures, stops, queued messages, steering, crashes and restarts at random,
/// from two people in a shared group and in private.
#[tokio::test]
async fn each_request_extends_the_one_before_except_after_a_compaction_or_a_pruning() {
    for seed in 0..6 {
        eprintln!("With seed {seed}:");
        let (mut random, api) = (fastrand::Rng::with_seed(seed), Api::ALL[seed as usize % 3]);
        let setup = Setup {
            api,
            channel: "binding = 'chat'",
            model: "attempts = 1\ncompact_tokens = 6000",
            ..USUAL
        };
        let mut world = World::on(FakeTelegram::by_webhook().await, setup).await;
        for _ in 0..50 {
            act_at_random(&mut world, &mut random).await;
        }

        let was_steered = |request: &Request| request.mentions("while you were working") > 0;
        assert!(world.model.requests().iter().any(was_steered));

        let (mut extended, mut rewritten) = (0, 0);
        for setting in ["group chat", "private chat"] {
            let mut requests = world.model.requests();
            requests.retain(|request| request.mentions(setting) > 0);
            for [before, after] in requests.array_windows() {
                assert_eq!(
                    (&before.system, &before.body["tools"]),
                    (&after.system, &after.body["tools"])
                );
                let pointers = |request: &Request| request.mentions("Now only in");
                if after.asks_for_summary() {
                    assert!(
                        after.usage.read > 0
                            && after.usage.written <= after.usage.prompt() - after.usage.read
                    );
                } else if before.asks_for_summary() || pointers(after) > pointers(before) {
                    rewritten += 1;
                } else {
                    assert!(
                        after.blocks.starts_with(&before.blocks),
                        "{:#?}\n{:#?}",
                        before.blocks,
                        after.blocks
                    );
                    assert!(after.usage.read >= before.usage.prompt() || after.usage.prompt() == 0);
                    extended += 1;
                }
            }
        }
        assert!(rewritten > 0 && extended > 4 * rewritten, "{extended} and {rewritten}");
    }
}

async fn act_at_random(world: &mut World, random: &mut fastrand::Rng) {
    let (user, group) = [(ALICE, Some(1)), (BOB, Some(1)), (ALICE, None)][random.usize(..3)];
    let chat = world.chat(user, group);
    let shown = world.journal().texts(&chat).len();
    let mut step = |step: Step| Step { thinking: random.bool().then(|| "hm".into()), ..step };
    let (printing, answer) =
        (step(Step::run("seq 500").and_run("echo $$")), step(Step::say(&"word ".repeat(300))));
    let held = Gate::default();
    let interruption = random.u8(..10);
    let marker = world.scripted(match interruption {
        0..3 => vec![printing, answer.behind(&held)],
        3 => vec![printing, Step::status(500, "oops")],
        4..7 => vec![printing, answer],
        7 => vec![printing, Step::run("true").behind(&held)],
        _ => vec![answer],
    });
    world.platform.say(user, group, &marker).await;

    if interruption < 3 || interruption == 7 {
        let is_held = |request: &Request| {
            request.words() == marker && request.results().len() == 2 && !request.asks_for_summary()
        };
        eventually("the held step", || world.model.requests().iter().any(is_held).then_some(()))
            .await;
        match interruption {
            0 => world.platform.say(user, group, "/stop").await,
            1 => world.platform.say(user, group, "and another thing").await,
            7 => {
                world.platform.say(user, group, "not that").await;
                // Once this is answered, the follow-up is in the lane.
                world.ask_in(user, group, "/status").await;
            }
            _ => {
                world.kill();
                world.start().await;
            }
        }
    }
    let is_followed_up = matches!(interruption, 1 | 7);
    if is_followed_up {
        held.open();
    }
    world.journal().await_texts(&chat, shown + 1 + usize::from(is_followed_up)).await;
    if interruption == 9 {
        world.restart().await;
    }
}

#[tokio::test]
async fn a_new_chat_starts_warm_and_a_step_that_is_taken_back_still_hits() {
    for api in Api::ALL {
        let world = World::with(Setup { api, ..USUAL }).await;
        world.ask(ALICE, "first").await;
        let first = world.model.last_request().usage.prompt();
        world.ask_in(BOB, Some(1), "elsewhere").await;
        assert!(world.model.last_request().usage.read >= 1024, "{api:?}");

        world.ask(ALICE, &world.scripted([Step::status(400, "filtered")])).await;
        world.ask(ALICE, "instead").await;
        assert_eq!(world.model.last_request().usage.read, first, "{api:?}");
    }
}

#[tokio::test]
async fn more_blocks_than_the_provider_looks_back_over_still_hit() {
    let world = World::usual().await;
    let many =
        (0..15).fold(Step::default(), |step, _| step.and_call("glob", json!({"pattern": "*"})));
    world.ask(ALICE, &world.scripted([many])).await;
    let requests = world.model.requests();
    assert_eq!(requests[1].usage.read, requests[0].usage.prompt());
}

#[tokio::test]
async fn old_output_gives_way_to_a_pointer_when_that_pays() {
    let world = World::usual().await;
    let task = async |number: u32| {
        let steps =
            (0..5).map(|step| Step::run(&format!("seq {number}{step}000 {number}{step}600")));
        let marker = world.scripted(steps.chain([Step::say(&format!("Answer {number}."))]));
        world.ask(ALICE, &marker).await;
        marker
    };
    let mut markers = Vec::new();
    while world.model.requests().last().is_none_or(|request| request.mentions("Now only in") == 0) {
        assert!(markers.len() < 6, "nothing was pruned");
        markers.push(task(markers.len() as u32 + 1).await);
    }
    let request = world.model.last_request();
    let results: Vec<_> = request
        .blocks
        .iter()
        .filter_map(|block| if let Block::Result(text) = block { Some(text) } else { None })
        .collect();
    let (old, recent) = results.split_at(results.len() - 10);
    assert!(old.len() >= 10, "one turn's output is not worth writing the rest again");
    assert!(old.iter().all(|text| text.len() < 40) && recent.iter().all(|text| text.len() > 3000));
    assert!(
        markers.iter().all(|marker| request.mentions(marker) == 1)
            && request.mentions("Answer 1.") == 1
    );
    assert_eq!(world.model.requests().len(), 6 * markers.len(), "it takes no model call");
    assert_has(&world.ask(ALICE, "/usage").await, "old tool output was pruned");

    let path = old[0].trim_start_matches("[Now only in ").trim_end_matches(']');
    assert_eq!(world.shell(ALICE, &format!("wc -l < {path}")).await, "601");
    assert!(
        world.tool(ALICE, "file_reader", json!({"path": path})).await.starts_with("10000\n10001\n")
    );
}

#[tokio::test]
async fn a_guest_cannot_read_what_a_colleagues_command_printed() {
    let world = World::with(Setup { access: "owners = [1]\nallow = [-1001]", ..USUAL }).await;
    let printed = world
        .tool_in(OWNER, Some(1), "terminal", json!({"command": "yes PLUM | head -2000"}))
        .await;
    assert_has(&printed, "all is in ~/.outputs/");
    assert_eq!(
        world.tool_in(STRANGER, Some(1), "grep", json!({"pattern": "PLUM", "path": "~"})).await,
        "No match."
    );
}
