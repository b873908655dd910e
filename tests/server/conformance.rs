//! What must hold on every platform and transport.

use parlor_testkit::{
    FakePlatform, Shown,
    discord::FakeDiscord,
    eventually,
    feishu::FakeFeishu,
    model::{Gate, Step},
    telegram::FakeTelegram,
    wecom::{FakeWeComApp, FakeWeComRobot, FakeWeComSocket},
};

use serde_json::json;

use crate::{
    decisions::GUARDED,
    files::attached,
    images::small_png,
    live::{LIVE, begin, settle},
    world::*,
};

macro_rules! on_every_transport {
    ($setup:expr; $($check:ident),+ $(,)?) => {$(
        mod $check {
            use super::*;

            on_every_transport!(@each $check, $setup;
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
    (@each $check:ident, $setup:expr; $($transport:ident = $fake:expr),+) => {$(
        #[tokio::test]
        async fn $transport() {
            $check(World::on($fake.await, $setup).await).await;
        }
    )+};
}

on_every_transport!(
    USUAL;
    people_are_answered_where_they_asked,
    silence_sends_nothing,
    a_long_answer_arrives_whole_and_in_order,
    nobody_is_mass_notified,
    a_crash_loses_no_message,
    files_come_in_under_safe_names,
    files_go_out,
    chatter_is_background_and_a_member_can_be_mentioned,
);
on_every_transport!(LIVE; a_preview_becomes_the_answer_even_across_a_crash);
on_every_transport!(GUARDED; only_an_owner_approves_and_a_restart_changes_nothing);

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

async fn files_come_in_under_safe_names(world: World<impl FakePlatform>) {
    let too_large = vec![b'x'; 21 << 20];
    let files = [
        ("报告 1.pdf", &b"one"[..]),
        ("../../报告 1.pdf", b"two"),
        ("photo.bin", &small_png()),
        ("huge.zip", &too_large),
    ];
    for (earlier, (name, bytes)) in files.into_iter().enumerate() {
        world.platform.send_file(ALICE, name, bytes).await;
        world.answers(ALICE, earlier + 1).await;
    }
    assert_has(&world.answers(ALICE, 4).await[3], "over 20 MB");
    let request = world.model.last_request();
    assert_eq!(request.images().len(), 1);
    for (path, content) in attached(&request).iter().zip(["one\n", "two\n"]) {
        assert!(path.ends_with("/报告 1.pdf") && !path.contains(".."), "{path}");
        assert_eq!(
            world.tool(ALICE, "file_reader", json!({"path": path})).await.lines().last(),
            content.lines().last()
        );
        assert_has(&world.tool(BOB, "file_reader", json!({"path": path})).await, "Not allowed");
    }
}

async fn files_go_out(world: World<impl FakePlatform>) {
    let report = "0123456789".repeat(70_000);
    world.parlor.write("workspace/报告 1.txt", &report);
    std::fs::write(world.parlor.path("workspace/chart.png"), small_png()).unwrap();
    let answer = Step::say("See [this](file://报告%201.txt) and ![that](file://chart.png).");
    assert_has(&world.ask(ALICE, &world.scripted([answer])).await, "报告 1.txt");
    if world.platform.name() == "robot" {
        return assert_has(&world.answers(ALICE, 2).await[1], "only on a long connection");
    }
    let files =
        eventually("both files", || Some(world.journal().files()).filter(|files| files.len() == 2))
            .await;
    assert_eq!((&*files[0].name, &*files[1].name), ("报告 1.txt", "chart.png"));
    assert!(files[0].bytes == report.as_bytes() && files[1].bytes == small_png());
}

async fn chatter_is_background_and_a_member_can_be_mentioned(world: World<impl FakePlatform>) {
    let is_passed_on = world.platform.chat(BOB, 1, "lunch at noon").await;
    let answer = format!("[Bob](user:{}) and [all](user:all)", world.platform.user_id(BOB));
    let shown = world.ask_in(ALICE, Some(1), &world.scripted([Step::say(&answer)])).await;
    let expected = match world.platform.name() {
        "telegram" => "Bob and all",
        "feishu" => "<at user_id=\"ou_3\"></at> and @all",
        "discord" => "<@3> and @all",
        _ => "@Bob and @all",
    };
    assert_eq!((&*shown, world.model.requests().len()), (expected, 1));
    assert!(!is_passed_on || world.model.last_request().mentions("3: lunch at noon") == 1);
}

async fn a_preview_becomes_the_answer_even_across_a_crash(mut world: World<impl FakePlatform>) {
    if world.platform.group_chat(1).is_none() {
        // The WeCom app cannot change a message.
        return assert_eq!(world.ask(ALICE, &world.scripted([Step::run("sleep 2")])).await, "done");
    }
    begin(&world, "one").await.1.open();
    settle(&world, &["one"]).await;

    let _never_opened = begin(&world, "two").await;
    // Once this is answered, the preview is stored.
    world.ask(OWNER, "/whoami").await;
    world.ask(OWNER, "/whoami").await;
    world.kill();
    world.start().await;
    let chat = world.chat(ALICE, None);
    let texts = eventually("the answer", || {
        Some(world.journal().texts(&chat)).filter(|texts| texts.last().unwrap() == "two")
    })
    .await;
    // A WeCom stream cannot be reached from a new connection.
    assert!(texts == ["one", "two"] || world.platform.name() == "wecom", "{texts:?}");
}

async fn only_an_owner_approves_and_a_restart_changes_nothing(mut world: World<impl FakePlatform>) {
    let marker = world.scripted([Step::run("echo published >> tally")]);
    let question = world.ask_in(ALICE, Some(1), &marker).await;
    let approve = &question[question.find("/approve").unwrap()..][..17];
    let has_shown = async |world: &World<_>, test: &(dyn Fn(&Shown) -> bool + Sync), count| {
        let journal = World::journal(world);
        eventually("a message", || {
            (journal.shown().iter().filter(|shown| test(shown)).count() >= count).then_some(())
        })
        .await
    };
    // The owner is asked in private too, where the bot can speak first.
    let cards = if world.platform.name() == "robot" { 1 } else { 2 };
    has_shown(&world, &|shown| shown.buttons.first().is_some_and(|first| first == approve), cards)
        .await;
    world.platform.press(ALICE, Some(1), approve).await;
    has_shown(&world, &|shown| shown.text.contains("Only an owner"), 1).await;
    world.restart().await;
    assert_eq!(world.parlor.read("workspace/tally"), "");

    for _ in 0..2 {
        world.platform.press(OWNER, Some(1), approve).await;
    }
    has_shown(&world, &|shown| shown.text.contains("answered already"), 1).await;
    let chat = world.chat(ALICE, Some(1));
    has_shown(&world, &|shown| shown.text == "done" && shown.chat == chat, 1).await;
    assert_eq!(world.parlor.read("workspace/tally"), "published\n");
}
