use parlor_testkit::{
    FakePlatform,
    discord::{BOT_ROLE_ID, FakeDiscord, THREAD_ID},
    eventually,
    model::{Gate, Step},
};
use serde_json::{Value, json};

use crate::world::*;

async fn connected(setup: Setup<'_>) -> World<FakeDiscord> {
    let world = World::on(FakeDiscord::by_gateway().await, setup).await;
    world.channel_state("up").await;
    world
}

#[tokio::test]
async fn every_interaction_vector_has_its_expected_status() {
    let (vectors, discord) = (vectors("discord"), FakeDiscord::by_gateway().await);
    let channel = format!("public_key = {}", vectors["public_key_hex"]);
    let world = World::on(discord, Setup { channel: &channel, ..USUAL }).await;
    for case in vectors["interactions"].as_array().unwrap() {
        let (status, body) = replay(&world.channel_url(), case).await;
        assert_eq!(status, if case["valid"] == true { 200 } else { 401 }, "{}", case["name"]);
        if let Some(response) = case["expect"].get("response") {
            assert_eq!(body, response.to_string());
        }
    }
}

#[tokio::test]
async fn odd_dispatches_bots_and_our_own_echoes_are_skipped() {
    let world = connected(Setup { access: "allow = ['*']", ..USUAL }).await;
    let discord = &world.platform;
    let mut from_a_bot = discord.message(ALICE, None, "loop");
    from_a_bot["author"]["bot"] = json!(true);
    world.ask(ALICE, "before").await;
    discord.dispatch("FUTURE_EVENT", json!({"x": 1})).await;
    discord.dispatch("MESSAGE_CREATE", json!({"id": true})).await;
    discord.dispatch("MESSAGE_CREATE", from_a_bot).await;
    assert_eq!(world.ask(ALICE, "after").await, "re: after");
    assert_eq!(world.model.requests().len(), 2);

    // READY, the guild, five dispatches and two echoes.
    let caught_up = || world.journal().calls("heartbeat").contains(&json!(9)).then_some(());
    eventually("a heartbeat past them all", caught_up).await;
}

#[tokio::test]
async fn a_deaf_socket_is_replaced_however_many_attempts_that_takes() {
    let world = connected(USUAL).await;
    let discord = &world.platform;
    world.journal().refuse("connect", 20, 502, json!("Bad Gateway"));
    let beats = world.journal().calls("heartbeat").len();
    discord.gateway.lock().deaf = true;
    world.tell(ALICE, "meanwhile").await;

    world.channel_state("down").await;
    assert!(world.journal().calls("heartbeat").len() - beats <= 3);
    discord.gateway.lock().deaf = false;

    assert_eq!(world.answers(ALICE, 1).await, ["re: meanwhile"]);
    world.channel_state("up").await;
    assert_eq!(discord.gateway.lock().connections, 1);
    assert_eq!(world.journal().calls("identify").len(), 1);
}

#[tokio::test]
async fn connection_failures_from_the_start_are_retried_until_they_pass() {
    let discord = FakeDiscord::by_gateway().await;
    discord.journal().refuse("connect", 20, 503, Value::Null);
    let world = World::on(discord, USUAL).await;
    assert_has(&world.channel_state("down").await, "503");
    assert_eq!(world.ask(ALICE, "hi").await, "re: hi");
}

#[tokio::test]
async fn three_failed_resumes_lead_to_a_fresh_identify() {
    let world = connected(USUAL).await;
    world.platform.gateway.lock().close_on_resume = Some(4000);
    world.platform.gateway.lock().close_now = Some(4000);
    world.journal().await_calls("identify", 2).await;
    assert_eq!(world.journal().calls("resume").len(), 3);
    world.channel_state("up").await;
    assert_eq!(world.ask(ALICE, "hi").await, "re: hi");
}

#[tokio::test]
async fn fatal_close_codes_stop_reconnecting_and_name_the_cause() {
    for (code, cause, identifies) in [(4004, "bot token", 1), (4014, "intents", 2)] {
        let discord = FakeDiscord::by_interactions().await;
        discord.gateway.lock().close_on_identify = Some(code);
        let world = World::on(discord, USUAL).await;
        assert_has(&world.channel_state("misconfigured").await, cause);
        // Slash commands still work, and this one outlasts several back-offs.
        world.ask(ALICE, &world.scripted([Step::run("sleep 0.5")])).await;
        assert_eq!(world.journal().calls("identify").len(), identifies);
    }
}

#[tokio::test]
async fn without_the_content_intent_it_carries_on_with_the_others() {
    let discord = FakeDiscord::by_gateway().await;
    discord.gateway.lock().content_intent_off = true;
    let world = World::on(discord, USUAL).await;
    assert_eq!(world.ask(ALICE, "hi").await, "re: hi");
    let intents: Value =
        world.journal().calls("identify").iter().map(|call| call["intents"].clone()).collect();
    assert_eq!(intents, json!([37377, 4609]));
}

#[tokio::test]
async fn it_does_not_identify_when_the_daily_allowance_is_nearly_spent() {
    let discord = FakeDiscord::by_gateway().await;
    let limit = json!({"remaining": 3, "reset_after": 600_000});
    discord.journal().refuse("gateway", 1, 200, json!({"url": "", "session_start_limit": limit}));
    let world = World::on(discord, USUAL).await;
    assert_has(&world.channel_state("down").await, "rate limited for 600");
    assert_eq!(world.journal().calls("connect").len(), 0);
}

#[tokio::test]
async fn a_resumed_session_looks_up_our_role_and_a_threads_channel() {
    let mut world = connected(Setup { access: "allow = [9001]", ..USUAL }).await;
    world.ask_in(ALICE, Some(1), "main").await;
    world.restart().await;

    let mut in_thread = world.platform.message(ALICE, Some(1), "");
    (in_thread["channel_id"], in_thread["channel_type"]) = (json!(THREAD_ID), json!(11));
    (in_thread["mentions"], in_thread["mention_roles"]) = (json!([]), json!([BOT_ROLE_ID]));
    in_thread["content"] = json!(format!("<@&{BOT_ROLE_ID}> by role"));
    world.platform.dispatch("MESSAGE_CREATE", in_thread).await;

    assert_eq!(world.journal().await_texts(THREAD_ID, 1).await, ["re: by role"]);
    assert_eq!(world.model.last_request().mentions("re: main"), 0);
    assert_eq!(world.journal().calls("identify").len(), 1);
}

#[tokio::test]
async fn slash_commands_are_registered_and_work_over_the_gateway() {
    let world = connected(USUAL).await;
    let registered = world.journal().await_calls("commands", 1).await.remove(0);
    assert_eq!(
        json!([registered[0]["name"], registered[0]["options"][0]["name"]]),
        json!(["ask", "prompt"])
    );

    world.platform.dispatch("INTERACTION_CREATE", world.platform.command(ALICE, None, "hi")).await;
    assert_eq!(world.answers(ALICE, 1).await, ["re: hi"]);
    assert_eq!(world.journal().calls("send").len(), 0);
}

#[tokio::test]
async fn a_deferral_is_withdrawn_on_silence_and_outlived_by_a_slow_answer() {
    let (world, gate) =
        (World::on(FakeDiscord::by_interactions().await, USUAL).await, Gate::default());
    world.tell(ALICE, &world.scripted([Step::say("NO_REPLY")])).await;
    world.journal().await_calls("delete", 1).await;

    world.tell(ALICE, &world.scripted([Step::say("late").behind(&gate)])).await;
    world.platform.expire_interactions();
    gate.open();
    assert_eq!(world.answers(ALICE, 1).await, ["late"]);
    assert_eq!(world.journal().calls("send").len(), 1);
}

#[tokio::test]
async fn a_retry_keeps_its_nonce_and_a_reply_can_do_without_history() {
    let world = connected(USUAL).await;
    world.journal().refuse(
        "send",
        1,
        429,
        json!({"message": "slow down", "retry_after": 0.1, "global": false}),
    );
    world.journal().refuse("send", 1, 403, json!({"code": 160_002, "message": "no history"}));
    assert_eq!(world.ask_in(ALICE, Some(1), "hi").await, "re: hi");
    let sends = world.journal().calls("send");
    assert!(
        sends
            .iter()
            .all(|send| send["nonce"] == sends[0]["nonce"] && send["enforce_nonce"] == true)
    );
    assert_eq!(sends[1]["message_reference"]["fail_if_not_exists"], false);
    assert!(sends[2]["message_reference"].is_null());
}

#[tokio::test]
async fn after_a_lost_session_known_channels_are_read_from_history() {
    let mut world = connected(USUAL).await;
    let discord = world.platform.clone();
    world.ask(ALICE, "before").await;
    world.ask_in(ALICE, Some(1), "before").await;
    world.stop().await;
    discord.gateway.lock().forget_session();
    discord.miss(discord.message(ALICE, None, "missed in private"));
    for words in ["first", "second"] {
        for _ in 0..70 {
            let mut chatter = discord.message(BOB, Some(1), "");
            (chatter["content"], chatter["mentions"]) = (json!("chatter"), json!([]));
            discord.miss(chatter);
        }
        discord.miss(discord.message(ALICE, Some(1), words));
    }
    world.journal().refuse("history", 1, 429, json!({"retry_after": 0.1}));

    world.start().await;
    assert_eq!(
        world.journal().await_texts("9001", 3).await,
        ["re: before", "re: first", "re: second"]
    );
    world.tell(ALICE, "live").await;
    assert_eq!(world.answers(ALICE, 3).await, ["re: before", "re: missed in private", "re: live"]);
    assert_eq!((world.model.requests().len(), world.journal().calls("identify").len()), (6, 2));
}
