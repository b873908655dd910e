use parlor_testkit::{
    eventually,
    model::{Gate, Step},
    wecom::{FakeWeComApp, FakeWeComRobot, SECRET},
};
use serde_json::{Value, json};

use crate::world::*;

#[tokio::test]
async fn every_callback_vector_has_its_expected_reading() {
    let (vectors, fake) = (vectors("wecom"), FakeWeComApp::start().await);
    // The vectors' senders are strangers here, and a stranger's answer starts in the stream. The
    // server stops long before it would turn to their `response_url`, and its proxy is the fake.
    let keys = |config: &Value| {
        format!(
            "kind = 'wecom'\nproxy = '{}'\ntoken = {}\nencoding_aes_key = {}\n",
            fake.url, config["token"], config["encoding_aes_key"]
        )
    };
    let (app, robot) = (&vectors["config"]["app"], &vectors["config"]["robot"]);
    let tables = format!(
        "[channels.app]\n{}corp_id = {}\nagent_id = {}\nsecret = '{SECRET}'\napi_base = '{}'\n[channels.robot_webhook]\n{}",
        keys(app),
        app["corp_id"],
        app["agent_id"],
        fake.url,
        keys(robot),
    );
    let world = World::on(fake, Setup { tables: &tables, ..USUAL }).await;
    let received = || world.parlor.log().matches("received a message").count();

    for (channel, messages) in [("app", 4), ("robot_webhook", 7)] {
        let (url, before) = (world.parlor.url(&format!("/channels/{channel}")), received());
        let cases = |name: &str| vectors[channel][name].as_array().unwrap();
        for case in cases("url_verification").iter().chain(cases("rejected")) {
            let (status, body) = replay(&url, case).await;
            match case["response_body"].as_str() {
                Some(echo) => assert_eq!((status, body.as_str()), (200, echo)),
                None => assert_eq!(status, 401, "{}", case["name"]),
            }
        }
        world.ask(ALICE, "a real one").await;
        assert_eq!(received(), before + 1);

        for case in cases("callbacks") {
            assert_eq!(replay(&url, case).await.0, 200, "{}", case["name"]);
        }
        world.ask(ALICE, "a real one").await;
        assert_eq!(received(), before + 2 + messages);
    }
}

#[tokio::test]
async fn a_retried_callback_is_acknowledged_and_answered_once() {
    let (world, gate) = (World::on(FakeWeComApp::start().await, USUAL).await, Gate::default());
    let xml = world.platform.message(ALICE, &world.scripted([Step::say("slow").behind(&gate)]));
    for _ in 0..3 {
        world.platform.send(&xml).await;
    }
    world.platform.send("<xml><MsgType>future</MsgType></xml>").await;
    world.platform.send("not even XML").await;
    gate.open();
    world.tell(ALICE, "next").await;
    assert_eq!(world.answers(ALICE, 2).await, ["slow", "re: next"]);
}

#[tokio::test]
async fn an_expired_token_is_replaced() {
    let world = World::on(FakeWeComApp::start().await, USUAL).await;
    world.ask(ALICE, "one").await;
    world.platform.expire_token();
    assert_eq!(world.ask(ALICE, "**two**").await, "re: **two**");
    let kinds: Value =
        world.journal().calls("send").iter().map(|send| send["msgtype"].clone()).collect();
    assert_eq!(kinds, json!(["text", "markdown", "markdown"]));
}

#[tokio::test]
async fn a_wrong_secret_is_tried_once_and_the_answer_waits_for_the_right_one() {
    let mut world = World::prepare(FakeWeComApp::start().await, USUAL).await;
    world.edit_config(SECRET, "a-wrong-secret");
    world.start().await;
    assert_has(&world.channel_state("misconfigured").await, "secret");
    world.tell(ALICE, "hello").await;
    eventually("retries", || {
        (world.parlor.log().matches("could not send").count() > 2).then_some(())
    })
    .await;
    assert_eq!(world.journal().calls("token").len(), 1);

    world.edit_config("a-wrong-secret", SECRET);
    world.restart().await;
    assert_eq!(world.answers(ALICE, 1).await, ["re: hello"]);
}

#[tokio::test]
async fn the_app_holds_back_what_wecom_would_drop() {
    let world = World::on(FakeWeComApp::allowing(2).await, USUAL).await;
    for words in ["one", "two", "three"] {
        world.tell(ALICE, words).await;
    }
    eventually("the pause", || world.parlor.log().contains("rate limited").then_some(())).await;
    assert_eq!(world.ask(BOB, "other").await, "re: other");
    assert_eq!(world.answers(ALICE, 2).await, ["re: one", "re: two"]);
}

#[tokio::test]
async fn the_robot_closes_its_stream_when_it_has_nothing_to_say() {
    let world = World::on(FakeWeComRobot::start().await, USUAL).await;
    world.tell(ALICE, &world.scripted([Step::say("NO_REPLY")])).await;
    world.platform.send(world.platform.message(STRANGER, Some(1), "not let in")).await;
    let finished = world.journal().await_calls("finish", 2).await;
    assert!(finished.iter().all(|stream| stream["content"] == ""));
}

#[tokio::test]
async fn the_robot_turns_to_the_response_url_when_nobody_polls() {
    let world = World::on(FakeWeComRobot::start().await, USUAL).await;
    let (message, gate) = (world.platform.message(ALICE, None, "hello"), Gate::default());
    world.model.script("hello", [Step::say(&"late ".repeat(5000)).behind(&gate)]);
    let stream = world.platform.callback(&message).await;
    assert_eq!(world.platform.callback(&message).await, stream, "a retry joins the same stream");
    gate.open();

    assert!(
        world.answers(ALICE, 1).await[0]
            .ends_with("late\n\n(There is more. Send /more to get it.)")
    );
    eventually("the rest to be set aside", || {
        world.parlor.log().contains("set aside").then_some(())
    })
    .await;
    let late_poll = world
        .platform
        .callback(&json!({"msgtype": "stream", "stream": {"id": stream["id"]}}))
        .await;
    assert_eq!(json!([late_poll["finish"], late_poll["content"]]), json!([true, ""]));
}

#[tokio::test]
async fn what_the_robot_cannot_fit_in_two_answers_comes_with_more() {
    let world = World::on(FakeWeComRobot::start().await, USUAL).await;
    let answer = ["甲", "乙", "丙"].map(|character| character.repeat(6000));
    world.tell(ALICE, &world.scripted([Step::say(&answer.join("\n\n"))])).await;
    let parts = world.answers(ALICE, 2).await;
    assert_eq!(
        parts,
        [answer[0].clone(), format!("{}\n\n(There is more. Send /more to get it.)", answer[1])]
    );
    eventually("the rest to be set aside", || {
        world.parlor.log().contains("set aside").then_some(())
    })
    .await;
    assert_eq!(world.ask(ALICE, "/more").await, answer[2]);
}
