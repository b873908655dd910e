//! Previews, where platforms differ. The conformance suite has what they share.

use std::time::{Duration, Instant};

use parlor_testkit::{
    FakePlatform, Shown, eventually,
    feishu::FakeFeishu,
    model::{Gate, Step},
    telegram::refusal,
    wecom::{FakeWeComApp, FakeWeComRobot, FakeWeComSocket},
};
use serde_json::json;

use crate::world::*;

pub const LIVE: Setup<'static> = Setup { live: true, ..USUAL };

/// Starts a task that shows its step, and answers so once the gate is open.
pub async fn begin(world: &World<impl FakePlatform>, answer: &str) -> (Shown, Gate) {
    let gate = Gate::default();
    world
        .tell(
            ALICE,
            &world.scripted([
                Step::run("echo working"),
                Step::say(answer).behind(&gate),
                Step::say(answer),
            ]),
        )
        .await;
    let preview =
        || world.journal().shown().into_iter().find(|shown| shown.text.contains("echo working"));
    (eventually("the preview", preview).await, gate)
}

/// Waits until nothing grows or has buttons, and the chats show just this.
pub async fn settle(world: &World<impl FakePlatform>, expected: &[&str]) {
    let is_settled = || {
        let shown = world.journal().shown();
        let is_still = shown.iter().all(|shown| !shown.growing && shown.buttons.is_empty());
        (is_still && shown.iter().map(|shown| &shown.text).eq(expected)).then_some(())
    };
    eventually(&format!("{expected:?}"), is_settled).await;
}

#[tokio::test]
async fn the_text_grows_at_about_one_edit_a_second() {
    let (world, started) = (World::with(LIVE).await, Instant::now());
    let answer = "Some more words. ".repeat(30);
    let step = Step { pause: Some(Duration::from_millis(250)), ..Step::say(&answer) };
    world.tell(ALICE, &world.scripted([step])).await;
    settle(&world, &[answer.trim()]).await;
    let edits = world.journal().calls("editmessagetext").len() as u64;
    assert!((2..=started.elapsed().as_secs()).contains(&edits), "{edits}");
    assert_eq!(world.journal().calls("sendmessage").len(), 1);
}

#[tokio::test]
async fn a_slow_silence_never_shows() {
    let world = World::with(LIVE).await;
    let step = Step { pause: Some(Duration::from_millis(500)), ..Step::say("NO_REPLY") };
    world.tell(ALICE, &world.scripted([step])).await;
    assert_eq!(world.ask(ALICE, "next").await, "re: next");
    assert_eq!(world.journal().calls("sendmessage").len(), 1);
}

#[tokio::test]
async fn a_silent_or_stopped_turn_leaves_no_preview() {
    let world = World::with(LIVE).await;
    begin(&world, "NO_REPLY").await.1.open();
    settle(&world, &[]).await;

    let (preview, _gate) = begin(&world, "never").await;
    assert_has(&world.ask(BOB, &preview.buttons[0]).await, "nothing running");
    world.platform.press(OWNER, None, &preview.buttons[0]).await;
    settle(&world, &["You have nothing running.", "Stopped."]).await;
    world.journal().await_calls("answercallbackquery", 1).await;
}

#[tokio::test]
async fn a_rate_limit_on_the_last_edit_pauses_that_chat_alone() {
    let world = World::with(LIVE).await;
    let (_, gate) = begin(&world, "the answer").await;
    let mut limit = refusal(429, "Too Many Requests");
    limit["parameters"] = json!({"retry_after": 2});
    world.journal().refuse("editmessagetext", 1, 429, limit);
    let opened = Instant::now();
    gate.open();
    world.journal().await_calls("editmessagetext", 1).await;
    assert_eq!(world.ask(BOB, "hello").await, "re: hello");
    settle(&world, &["the answer", "re: hello"]).await;
    assert!(opened.elapsed() >= Duration::from_secs(2));
}

#[tokio::test]
async fn an_edit_that_is_refused_gives_way_to_a_message_and_an_unchanged_one_counts_as_sent() {
    for (description, sends) in [("can't parse entities", 2), ("message is not modified", 1)] {
        let world = World::with(LIVE).await;
        let (_, gate) = begin(&world, "**bold**").await;
        world.journal().refuse("editmessagetext", 1, 400, refusal(400, description));
        gate.open();
        world.journal().await_calls("editmessagetext", 1).await;
        world.tell(ALICE, "next").await;
        eventually("the next answer", || {
            world.journal().texts("2").pop().filter(|text| text == "re: next")
        })
        .await;
        assert_eq!(
            (world.journal().calls("sendmessage").len(), world.journal().shown().len()),
            (sends + 1, 2)
        );
    }
}

#[tokio::test]
async fn a_card_with_too_many_tables_or_past_its_time_becomes_a_post() {
    let tables = "| a |\n|-|\n| 1 |\n\n".repeat(6);
    for (answer, refusals) in [(tables.trim(), 0), ("late", 1)] {
        let world = World::on(FakeFeishu::by_socket().await, LIVE).await;
        let (_, gate) = begin(&world, answer).await;
        world.journal().refuse(
            "stream",
            refusals,
            400,
            json!({"code": 200_850, "msg": "timed out"}),
        );
        gate.open();
        settle(&world, &[answer]).await;
        assert_eq!(world.journal().calls("stream").len(), 1);
        assert_eq!(world.journal().calls("send")[1]["msg_type"], "post");
        world.journal().await_calls("unreact", 1).await;
        assert_eq!(world.journal().calls("react").len(), 1);
    }
}

#[tokio::test]
async fn the_answer_to_a_dead_stream_comes_as_a_new_message() {
    let world = World::on(FakeWeComSocket::start().await, LIVE).await;
    let (_, gate) = begin(&world, "late").await;
    world.journal().refuse("aibot_respond_msg", 99, 200, json!({"errcode": 846_608}));
    gate.open();
    assert_eq!(world.answers(ALICE, 2).await[1], "late");
    assert_eq!(world.journal().calls("aibot_send_msg").len(), 1);
}

#[tokio::test]
async fn a_preview_is_ended_before_its_deadline_and_the_answer_follows() {
    async fn check(platform: impl FakePlatform, remains: &[&str]) {
        let world = World::on(platform, Setup { channel: "live_seconds = 6", ..LIVE }).await;
        let (_, gate) = begin(&world, "late").await;
        settle(&world, remains).await;
        gate.open();
        settle(&world, &[remains, &["late"]].concat()).await;
    }
    let notice = ["Still working. The answer will follow."];
    tokio::join!(
        check(FakeFeishu::by_socket().await, &[]),
        check(FakeWeComSocket::start().await, &notice),
        check(FakeWeComRobot::start().await, &notice),
    );
}

#[tokio::test]
async fn on_wecom_a_long_task_gets_a_card_that_stops_it() {
    async fn check(platform: impl FakePlatform) {
        let world = World::on(platform, LIVE).await;
        world.tell(ALICE, &world.scripted([Step::run("echo $$ > id; sleep 600")])).await;
        let stop = eventually("the card", || world.journal().shown().pop()?.buttons.pop()).await;
        world.platform.press(ALICE, None, &stop).await;
        await_exit(&world.written("id").await).await;
    }
    tokio::join!(
        check(FakeWeComSocket::start().await),
        check(FakeWeComRobot::start().await),
        check(FakeWeComApp::start().await),
    );
}
