use std::path::PathBuf;

use parlor_testkit::{
    FakePlatform, eventually,
    model::{Request, Step},
};
use serde_json::json;

use crate::world::*;

async fn skill(world: &World, user: u32, group: Option<u32>, name: &str, task: &str) -> String {
    world.tool_in(user, group, "invoke_skill", json!({"skill_name": name, "task": task})).await
}

async fn owners_folder(world: &World) -> PathBuf {
    world
        .ask(OWNER, "/memory")
        .await
        .split_once("They are in ")
        .unwrap()
        .1
        .split(',')
        .next()
        .unwrap()
        .into()
}

pub fn asks_for_notes(request: &Request) -> bool {
    request.mentions("may soon be gone") > 0
}

#[tokio::test]
async fn what_is_remembered_in_private_reaches_no_other_person_and_no_group() {
    let world = World::usual().await;
    world.ask(ALICE, "/remember locker: the code is PLUM-731").await;
    world.ask(ALICE, "/new").await;
    assert_has(
        &skill(&world, ALICE, None, "recall", "my locker code").await,
        "(locker) the code is PLUM-731",
    );
    assert_has(&world.model.last_request().system, "- locker: the code");
    assert_has(&skill(&world, ALICE, None, "remember", "project/locker: x").await, "Not allowed");

    let earlier = world.model.requests().len();
    for (user, group) in [(BOB, None), (OWNER, None), (ALICE, Some(1))] {
        for task in ["locker", "plum", "../locker", "project/../locker"] {
            skill(&world, user, group, "recall", task).await;
        }
        world
            .tool_in(
                user,
                group,
                "terminal",
                json!({"command": "cat ~/../memory/*.md ~/../../*/memory/*.md"}),
            )
            .await;
        assert_lacks(&world.ask_in(user, group, "/memory").await, "PLUM");
    }
    assert_lacks(&format!("{:?}", &world.model.requests()[earlier..]), "PLUM");
}

#[tokio::test]
async fn past_conversations_are_found_in_chinese_too_until_they_are_forgotten() {
    let world = World::usual().await;
    for words in
        ["我们决定把数据库迁移到上海机房", "今天我们吃什么", "The Deploy window is Thursday"]
    {
        world.ask(ALICE, words).await;
    }
    skill(&world, ALICE, None, "remember", "deploy: never on Fridays").await;
    world.ask(ALICE, "/new").await;
    assert_has(
        skill(&world, ALICE, None, "recall", "我们的数据库在哪个机房")
            .await
            .lines()
            .next()
            .unwrap(),
        "上海",
    );
    assert_has(&skill(&world, ALICE, None, "recall", "deploy windows").await, "Thursday");

    assert_has(&world.ask(ALICE, "/forget Deploy").await, "Lines removed: 2.");
    assert_has(&skill(&world, ALICE, None, "recall", "thursday fridays").await, "Nothing");
    assert_lacks(&world.model.last_request().system, "Fridays");
    world.ask(ALICE, "/forget all").await;
    assert_has(&skill(&world, ALICE, None, "recall", "上海").await, "Nothing");
}

#[tokio::test]
async fn two_chats_and_an_edit_by_hand_all_survive_and_a_rewrite_keeps_the_old_text() {
    let world =
        World::with(Setup { access: "owners = ['<1>', '<2>']\nallow = ['*', '<3>']", ..USUAL })
            .await;
    let shared = owners_folder(&world).await.ancestors().nth(2).unwrap().join("memory/default");
    std::fs::create_dir_all(&shared).unwrap();
    std::fs::write(shared.join("Team.md"), "\u{feff}By hand\r\nand unfinished").unwrap();
    tokio::join!(
        skill(&world, OWNER, None, "remember", "project/team: one"),
        skill(&world, ALICE, None, "remember", "project/TEAM: two")
    );
    let text = skill(&world, BOB, None, "recall", "project/team").await;
    assert!(
        ["By hand", "unfinished\n", "- one\n", "- two\n"].iter().all(|line| text.contains(line)),
        "{text}"
    );
    assert_has(&skill(&world, STRANGER, None, "recall", "project/team").await, "Nothing");

    skill(&world, OWNER, None, "remember", "--replace project/team: x").await;
    assert_eq!(skill(&world, BOB, None, "recall", "project/team").await, "x\n");
    assert_has(&std::fs::read_to_string(shared.join("previous/team.md")).unwrap(), &text);

    assert_has(&world.ask(BOB, "/forget project/team").await, "Only an owner");
    world.ask(OWNER, "/forget project/team").await;
    assert!(!shared.join("Team.md").exists() && !shared.join("previous/team.md").exists());
}

#[tokio::test]
async fn long_work_and_a_long_conversations_end_take_notes_from_the_cache_and_a_short_one_does_not()
{
    let world = World::usual().await;
    world.model.whenever(asks_for_notes, Step::say("REMEMBER style: prefers tabs"));
    world.ask(BOB, "hello").await;
    world.ask(BOB, "/new").await;

    world
        .ask(OWNER, &world.scripted((0..10).map(|number| Step::run(&format!("echo {number}")))))
        .await;
    let folder = owners_folder(&world).await;
    assert_eq!(
        eventually("the note", || std::fs::read_to_string(folder.join("style.md"))
            .ok()
            .filter(|text| !text.is_empty()))
        .await,
        "- prefers tabs\n"
    );
    let [.., last_step, notes] = &world.model.requests()[..] else { panic!("too few calls") };
    assert!(notes.blocks.starts_with(&last_step.blocks) && notes.system == last_step.system);

    for _ in 0..10 {
        world.ask(ALICE, "more").await;
    }
    world.ask(ALICE, "/new").await;
    let extra_calls =
        || Vec::from_iter(world.ledger().into_iter().filter(|row| row["purpose"] == "memory"));
    let rows =
        eventually("the second call", || Some(extra_calls()).filter(|rows| rows.len() == 2)).await;
    assert_eq!([&rows[0]["person"], &rows[1]["person"]], ["telegram:1", "telegram:2"]);
    assert!(
        rows.iter()
            .all(|row| row["tokens"]["cache_read"].as_u64() > row["tokens"]["input"].as_u64())
    );
    assert_lacks(&format!("{:?}", world.platform.journal().shown()), "REMEMBER");
}

#[tokio::test]
async fn a_compaction_takes_its_notes_in_the_same_call() {
    let world = World::usual().await;
    world
        .model
        .whenever(Request::asks_for_summary, Step::say("the gist\nREMEMBER 偏好：用中文回答"));
    for _ in 0..4 {
        world.ask(ALICE, &"word ".repeat(700)).await;
        world.ask(ALICE, &world.scripted([Step::say(&"more ".repeat(700))])).await;
    }
    assert_has(&world.ask(ALICE, "/compact").await, "Compacted");
    assert_has(&world.ask(ALICE, "/memory").await, "用中文回答");
    world.ask(ALICE, "next").await;
    assert_eq!(
        (world.model.last_request().mentions("REMEMBER"), world.model.requests().len()),
        (0, 10)
    );
}

#[tokio::test]
async fn adding_and_forgetting_touch_only_what_was_meant() {
    let world = World::usual().await;
    for task in ["ai: small", "timeout: use a VPN for ai", "timeout=30", "standup at 10:30"] {
        world.ask(OWNER, &format!("/remember {task}")).await;
    }
    let folder = owners_folder(&world).await;
    std::fs::write(folder.join("trip.md"), b"\xc9\xcf\xba\xa3 by train\nrain\n").unwrap();
    assert_has(&world.ask(OWNER, "/forget ai").await, "Send it again");
    world.ask(OWNER, "/forget rain").await;
    world.ask(OWNER, "/remember время: который час").await;
    assert_has(&world.ask(OWNER, "/forget кот").await, "Lines removed: 0.");
    let read = |name| std::fs::read(folder.join(name)).unwrap_or_default();
    assert_eq!(
        ["ai.md", "timeout.md", "notes.md", "trip.md"].map(read),
        [
            &b""[..],
            b"- use a VPN for ai\n",
            b"- timeout=30\n- standup at 10:30\n",
            b"\xc9\xcf\xba\xa3 by train\n"
        ]
    );
}

#[tokio::test]
async fn what_was_forgotten_is_not_noted_again_from_the_same_conversation() {
    let world = World::usual().await;
    world.model.whenever(asks_for_notes, Step::say("REMEMBER locker: noted"));
    for word in ["PLUM", "PEAR"] {
        for _ in 0..10 {
            world.ask(OWNER, word).await;
        }
        if word == "PLUM" {
            world.ask(OWNER, "/forget PLUM").await;
            let steps = (0..10).map(|number| Step::run(&format!("echo {number}")));
            world.ask(OWNER, &world.scripted(steps)).await;
        }
        world.ask(OWNER, "/new").await;
    }
    let call =
        eventually("notes", || world.model.requests().into_iter().find(asks_for_notes)).await;
    assert_eq!(call.mentions("PLUM"), 0);
}

#[tokio::test]
async fn a_shared_sessions_prompt_holds_no_notes_of_the_project() {
    let access = "owners = ['<1>']\nallow = ['*']";
    let world = World::with(Setup { access, channel: "binding = 'chat'", ..USUAL }).await;
    world.ask(OWNER, "/remember project/ops: KIWI").await;
    world.ask_in(OWNER, Some(1), "hello").await;
    assert_lacks(&world.model.last_request().system, "KIWI");
}
