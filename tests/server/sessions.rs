use parlor_testkit::{
    FakePlatform, eventually,
    model::{Block, Gate, Step},
    wecom::FakeWeComApp,
};
use serde_json::json;

use crate::world::*;

#[tokio::test]
async fn bindings_decide_who_shares_a_history() {
    // What the agent did for Alice in group 1 is known to: herself there, Bob there, herself in private.
    for (binding, expected) in [
        ("", [true, false, false]),
        ("binding = ':chat_user'", [true, false, false]),
        ("binding = 'chat'", [true, true, false]),
        ("binding = ':user'", [true, false, true]),
    ] {
        let world = World::with(Setup { channel: binding, ..USUAL }).await;
        // All in the group hear what is said there, but not what a tool printed.
        world.tool_in(ALICE, Some(1), "terminal", json!({"command": "echo PLUM-$((731))"})).await;
        let mut knows = Vec::new();
        for (user, group) in [(ALICE, Some(1)), (BOB, Some(1)), (ALICE, None)] {
            assert_eq!(world.ask_in(user, group, "recall").await, "re: recall");
            knows.push(world.model.last_request().mentions("PLUM-731") > 0);
        }
        assert_eq!(knows, expected, "{binding}");
    }
}

#[tokio::test]
async fn a_busy_session_queues_in_order_refuses_past_its_limit_and_holds_up_no_other() {
    let world = World::with(Setup { tables: "[limits]\nqueue = 2", ..USUAL }).await;
    world
        .tell(
            ALICE,
            &world.scripted([Step::run("echo > started; until [ -e go ]; do sleep 0.02; done")]),
        )
        .await;
    world.written("started").await;
    world.tell(ALICE, "second").await;
    world.tell(ALICE, "third").await;
    assert_has(&world.ask(ALICE, "fourth").await, "did not take this message");
    assert_eq!(world.ask(BOB, "meanwhile").await, "re: meanwhile");

    world.parlor.write("workspace/go", "");
    assert_eq!(world.answers(ALICE, 3).await[1..], ["re: second", "re: third"]);
    let last = world.model.last_request();
    assert_eq!(["] second", "] third", "fourth"].map(|words| last.mentions(words)), [1, 1, 0]);
}

#[tokio::test]
async fn turns_beyond_the_global_limit_wait_for_a_slot() {
    let (world, gate) =
        (World::with(Setup { tables: "[limits]\nturns = 2", ..USUAL }).await, Gate::default());
    for user in [OWNER, ALICE, BOB] {
        world.tell(user, &world.scripted([Step::say("served").behind(&gate)])).await;
    }
    let typing_everywhere = || {
        ["1", "2", "3"].iter().all(|chat| {
            json!(world.journal().calls("sendchataction"))
                .to_string()
                .contains(&format!("\"chat_id\":{chat}"))
        })
    };
    eventually("all three to be waiting", || {
        (typing_everywhere() && world.model.requests().len() >= 2).then_some(())
    })
    .await;
    assert_eq!(world.model.requests().len(), 2);
    gate.open();
    assert_eq!(world.answers(BOB, 1).await, ["served"]);
}

#[tokio::test]
async fn status_and_stop_pass_the_queue_and_stop_ends_everything() {
    let mut world = World::usual().await;
    let command = "setsid sleep 600 & echo $! > child; echo $$ > shell; sleep 600";
    world
        .tell(
            ALICE,
            &world.scripted([Step::run("echo first").and_run(command).and_run("touch third")]),
        )
        .await;
    let processes = [world.written("shell").await, world.written("child").await];
    world.tell(ALICE, "queued").await;

    assert_has(&world.ask(ALICE, "/status").await, "Working, with 1 waiting");
    assert_has(&world.ask(ALICE, "/stop").await, "Stopped, and dropped 1");
    for process in processes {
        await_exit(&process).await;
    }
    assert_has(&world.ask(ALICE, "/status").await, "Idle");

    world.restart().await;
    assert_eq!(world.ask(ALICE, "next").await, "re: next");
    let request = world.model.last_request();
    let results = request
        .blocks
        .iter()
        .filter_map(|block| if let Block::Result(text) = block { Some(&text[..5]) } else { None });
    assert_eq!(Vec::from_iter(results), ["first", "Inter", "Not r"]);
    assert_eq!((request.mentions("queued"), request.mentions("was stopped")), (0, 1));
    assert!(!world.parlor.path("workspace/third").exists());
}

#[tokio::test]
async fn new_starts_afresh_after_the_running_turn_and_keeps_the_old_transcript() {
    let (world, gate) = (World::usual().await, Gate::default());
    world.tell(ALICE, &world.scripted([Step::say("PLUM").behind(&gate)])).await;
    world.tell(ALICE, "/new").await;
    world.tell(ALICE, "fresh").await;
    assert_has(&world.ask(ALICE, "/help").await, "/whoami");
    gate.open();
    assert_eq!(
        world.answers(ALICE, 4).await[1..],
        ["PLUM", "Started a new conversation.", "re: fresh"]
    );
    assert_eq!(world.model.last_request().mentions("PLUM"), 0);
    assert_has(&world.stored_history(), "PLUM");
}

#[tokio::test]
async fn equal_ids_on_two_platforms_share_nothing() {
    let wecom = FakeWeComApp::start().await;
    let tables = format!("[channels.wecom]\n{}allow = [2]", wecom.keys());
    let world = World::with(Setup { tables: &tables, ..USUAL }).await;
    wecom.webhook().point_at(Some(world.parlor.url("/channels/wecom")));

    // Each command waits for the other, so that they surely overlap.
    let command = |own, other| {
        format!(
            "echo {own} > ~/note; touch {own}; until [ -e {other} ]; do sleep 0.02; done; cat ~/note"
        )
    };
    let on_telegram = world.scripted([Step::run(&command("a", "b")), Step::say("for Telegram")]);
    let on_wecom = world.scripted([Step::run(&command("b", "a")), Step::say("for WeCom")]);
    tokio::join!(world.tell(ALICE, &on_telegram), wecom.say(ALICE, None, &on_wecom));

    assert_eq!(world.answers(ALICE, 1).await, ["for Telegram"]);
    assert_eq!(wecom.journal().await_texts("2", 1).await, ["for WeCom"]);
    for (own, other, note) in [(&on_telegram, &on_wecom, "a"), (&on_wecom, &on_telegram, "b")] {
        let request = world.model.request_for(own).await;
        assert_eq!((request.results(), request.mentions(other)), (vec![note], 0));
    }
}

#[tokio::test]
async fn a_project_is_chosen_by_channel_by_config_or_by_an_owner() {
    let channel = "project = 'site'\nchat_projects = { '3' = 'default' }";
    let mut world =
        World::with(Setup { channel, tables: "[projects.site]\n[projects.app]", ..USUAL }).await;
    assert!(world.shell(ALICE, "pwd").await.ends_with("data/workspaces/site"));
    assert!(world.shell(BOB, "pwd").await.ends_with("/workspace"));
    assert_has(&world.shell(BOB, "ls ../data/workspaces/site").await, "Permission denied");

    assert_eq!(world.ask(ALICE, "/project").await, "This chat works in site.");
    assert_has(
        &world.ask_in(OWNER, Some(1), "/project nonesuch").await,
        "one of: app, default, site",
    );
    assert_has(&world.ask_in(OWNER, Some(1), "/project App").await, "now works in app");
    world.restart().await;
    assert!(
        world
            .tool_in(ALICE, Some(1), "terminal", json!({"command": "pwd"}))
            .await
            .ends_with("/app")
    );
}

#[tokio::test]
async fn a_commands_reply_passes_an_answer_that_is_stuck() {
    let world = World::usual().await;
    world.journal().hang("sendmessage", 1);
    world.tell(ALICE, "stuck").await;
    world.journal().await_calls("sendmessage", 1).await;
    assert_has(&world.ask(ALICE, "/status").await, "Idle");
}

#[tokio::test]
async fn bind_reaches_only_ones_own_earlier_conversations_in_this_chat() {
    let mut world = World::usual().await;
    for words in ["PLUM", "/new", "PEAR"] {
        world.ask(ALICE, words).await;
    }
    assert_has(&world.ask(ALICE, "/list").await, "PLUM");
    for (user, group) in [(BOB, None), (ALICE, Some(1))] {
        assert_has(&world.ask_in(user, group, "/list").await, "no earlier");
        assert_has(&world.ask_in(user, group, "/bind 1").await, "a number from");
    }
    for (command, remembered) in [("/bind 1", [2, 0]), ("/unbind", [0, 2])] {
        world.ask(ALICE, command).await;
        world.restart().await;
        world.ask(ALICE, "which?").await;
        assert_eq!(
            ["PLUM", "PEAR"].map(|word| world.model.last_request().mentions(word)),
            remembered
        );
    }
}

#[tokio::test]
async fn an_idle_reset_starts_afresh_and_keeps_the_old_conversation() {
    let world = World::with(Setup { channel: "reset_idle_seconds = 0.001", ..USUAL }).await;
    world.ask(ALICE, "PLUM").await;
    world.ask(ALICE, "later").await;
    assert_eq!(world.model.last_request().mentions("PLUM"), 0);
    assert_has(&world.ask(ALICE, "/list").await, "PLUM");
}
