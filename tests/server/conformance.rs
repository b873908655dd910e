//! What must hold on every platform and transport.

use parlor_testkit::{
    FakePlatform,
    discord::FakeDiscord,
    eventually,
    feishu::FakeFeishu,
    model::{Gate, Step},
    telegram::FakeTelegram,
    wecom::{FakeWeComApp, FakeWeComRobot, FakeWeComSocket},
};

use crate::world::*;

macro_rules! on_every_transport {
    ($($check:ident),+ $(,)?) => {$(
        mod $check {
            use super::*;

            on_every_transport!(@each $check:
                telegram_polling = FakeTelegram::polling(),
                telegram_webhook = FakeTelegram::by_webhook(),
                feishu_webhook = FakeFeishu::by_webhook(),
                feishu_socket = FakeFeishu::by_socket(),
                wecom_app = FakeWeComApp::start(),
                wecom_robot_webhook = FakeWeComRobot::start(),
                wecom_robot_socket = FakeWeComSocket::start(),
                discord_gateway = FakeDiscord::by_gateway(),
                discord_interactions = FakeDiscord::by_interactions()
            );
        }
    )+};
    (@each $check:ident: $($transport:ident = $fake:expr),+) => {$(
        #[tokio::test]
        async fn $transport() {
            $check(World::on($fake.await, USUAL).await).await;
        }
    )+};
}

on_every_transport!(
    people_are_answered_where_they_asked,
    silence_sends_nothing,
    a_long_answer_arrives_whole_and_in_order,
    nobody_is_mass_notified,
    a_crash_loses_no_message,
);

async fn people_are_answered_where_they_asked(world: World<impl FakePlatform>) {
    let words = "你好 🦀 a < b & c";
    assert_eq!(world.ask(ALICE, words).await, format!("re: {words}"));
    assert_eq!(world.ask(ALICE, words).await, format!("re: {words}"), "equal text is no repeat");
    assert_has(&world.ask(ALICE, "/whoami").await, &world.platform.user_id(ALICE));
    assert_has(&world.ask(STRANGER, "let me in").await, "/pair");
    if world.platform.group_chat(1).is_some() {
        assert_eq!(world.ask_in(BOB, Some(1), "in a group").await, "re: in a group");
        assert_eq!(world.model.last_request().mentions("你好"), 0);
        assert_has(&world.ask_in(BOB, Some(1), "/status").await, "Idle");
    }
    assert!(world.model.requests().iter().all(|request| request.mentions("let me in") == 0));
}

async fn silence_sends_nothing(world: World<impl FakePlatform>) {
    for token in ["NO_REPLY", " `no_reply` ", "<think>Not for me.</think>{\"action\":\"NO_REPLY\"}"]
    {
        let step =
            Step { bytewise: true, thinking: Some("secret thoughts".into()), ..Step::say(token) };
        world.tell(ALICE, &world.scripted([step])).await;
    }
    world.tell(ALICE, &world.scripted([Step::say("NOTE: done")])).await;
    assert_eq!(world.answers(ALICE, 1).await, ["NOTE: done"]);
    assert_eq!(world.journal().shown().len(), 1);
}

async fn a_long_answer_arrives_whole_and_in_order(world: World<impl FakePlatform>) {
    let prose =
        |number| format!("Line{number:04}. 你好世界 🦀 a <&> b, and some more words to fill it\n");
    let code =
        |number| format!("    let Line{number:04} = \"<b>你好 🦀</b>\" && vec![1, 2, 3].len();\n");
    let block: String = (100..500).map(code).collect();
    let answer = format!(
        "{}\n```rust\n{block}```\n\n{}",
        String::from_iter((0..100).map(prose)),
        String::from_iter((500..560).map(prose))
    );
    assert!(answer.chars().count() > 30_000);

    world.tell(ALICE, &world.scripted([Step::say(&answer)])).await;
    let chat = world.chat(ALICE, None);
    let whole =
        || Some(world.journal().texts(&chat)).filter(|parts| parts.concat().contains("Line0559"));
    let parts = eventually("the last part", whole).await;

    let shown = parts.join("\n");
    let numbers: Vec<u32> =
        shown.split("Line").skip(1).map(|rest| rest[..4].parse().unwrap()).collect();
    assert_eq!(numbers, Vec::from_iter(0..560));
    assert_eq!((shown.matches("a <&> b").count(), shown.matches("    let ").count()), (160, 400));
    assert!(parts.len() > 1 && parts.iter().all(|part| part.matches("```").count() % 2 == 0));
}

/// The fakes count a live mention as a violation.
async fn nobody_is_mass_notified(world: World<impl FakePlatform>) {
    let answer =
        "Hello @everyone @here <@&1456> <@all> <at user_id=\"all\"></at> <AT id=all></AT> end";
    let shown = world.ask_in(ALICE, Some(1), &world.scripted([Step::say(answer)])).await;
    assert!(shown.starts_with("Hello @everyone") && shown.ends_with("end"), "{shown}");
}

async fn a_crash_loses_no_message(mut world: World<impl FakePlatform + Clone + 'static>) {
    let never = Gate::default();
    let steps =
        [Step::run("echo once >> tally"), Step::say("lost").behind(&never), Step::say("finished")];
    let marker = world.scripted(steps);
    world.tell(ALICE, &marker).await;
    eventually("the second request", || (world.model.requests().len() == 2).then_some(())).await;
    world.kill();

    let platform = world.platform.clone();
    let while_down = tokio::spawn(async move {
        for words in ["one", "two", "three"] {
            platform.say(ALICE, None, words).await;
        }
    });
    tokio::task::yield_now().await;
    world.start().await;
    while_down.await.unwrap();

    assert_eq!(world.answers(ALICE, 4).await, ["finished", "re: one", "re: two", "re: three"]);
    assert_eq!(world.parlor.read("workspace/tally"), "once\n");
    assert_eq!(world.model.last_request().mentions(&marker), 1);
    world.restart().await;
    assert_eq!(world.ask(ALICE, "again").await, "re: again", "nothing is sent twice");
}
