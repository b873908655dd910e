use parlor_testkit::{eventually, model::Step, telegram::FakeTelegram};
use serde_json::json;

use crate::{
    memory::asks_for_notes,
    skills::{invoke, skill},
    world::*,
};

const FILE: &str = "workspace/skills/ship/SKILL.md";

fn will_write(world: &World, name: &str, instructions: &str) {
    let file = skill("Ships", "", instructions);
    let reply = format!("REMEMBER style: brief\nSKILL {name}\n```markdown\n{file}```");
    world.model.whenever(asks_for_notes, Step::say(&reply));
}

/// A task that uses the skill, and fails often before it ends well.
async fn struggle(world: &World, user: u32) {
    let load = Step::call("invoke_skill", json!({"skill_name": "ship", "task": "now"}));
    let failures = (0..4).map(|n| Step::call("file_reader", json!({"path": format!("no-{n}")})));
    world.ask(user, &world.scripted([load].into_iter().chain(failures))).await;
}

/// The message with the diff.
async fn lesson(world: &World, user: u32, marker: &str) -> String {
    struggle(world, user).await;
    let chat = world.chat(user, None);
    let shown = || world.journal().shown().into_iter().filter(|shown| shown.chat == chat);
    eventually("the lesson", || shown().find(|shown| shown.text.contains(marker))).await.text
}

fn command<'a>(text: &'a str, name: &str) -> &'a str {
    &text[text.rfind(name).unwrap()..][..name.len() + 9]
}

#[tokio::test]
async fn an_owner_saves_a_better_skill_and_can_restore_the_old() {
    let mut world = World::prepare(FakeTelegram::polling().await, USUAL).await;
    world.parlor.write(FILE, skill("Ships", "", "Ship $ARGUMENTS"));
    world.start().await;
    will_write(&world, "ship", "Test, then ship $ARGUMENTS");
    let offer = lesson(&world, OWNER, "/learn").await;
    assert_has(&offer, "-Ship $ARGUMENTS\n+Test, then ship $ARGUMENTS");
    assert_eq!(
        world.model.last_request().mentions("Ship $ARGUMENTS"),
        1,
        "it sees the file itself"
    );
    assert_eq!(invoke(&world, OWNER, "ship", "it").await, "Ship it");

    world.restart().await;
    assert_has(&world.ask(ALICE, command(&offer, "/learn")).await, "No proposal");
    assert_has(&world.ask(OWNER, command(&offer, "/learn")).await, "Saved the skill");
    assert_eq!(invoke(&world, ALICE, "ship", "it").await, "Test, then ship it");

    assert_has(&world.ask(ALICE, "/versions ship").await, "owner");
    let versions = world.ask(OWNER, "/versions ship").await;
    let oldest = versions.lines().last().unwrap().split(':').next().unwrap();
    let code = oldest.trim_matches(|c: char| !c.is_ascii_hexdigit());
    world.shell(ALICE, "rm -r skills/ship").await;
    assert_has(&world.ask(OWNER, &format!("/versions ship {code}")).await, "+Ship $ARGUMENTS");
    assert_eq!(invoke(&world, ALICE, "ship", "it").await, "Ship it");
    assert_has(&world.ask(OWNER, "/rules").await, "No change");
}

#[tokio::test]
async fn a_members_lesson_is_private_until_they_share_it_and_then_waits_for_an_owner() {
    let world = World::with(Setup { project: "learning = 'auto'", ..USUAL }).await;
    will_write(&world, "ship", "PLUM");
    let offer = lesson(&world, ALICE, "/learn").await;
    assert!(!world.parlor.path(FILE).exists());
    assert_has(&world.ask(OWNER, "/rules").await, "No change");
    assert_has(&world.ask(OWNER, command(&offer, "/learn")).await, "No proposal");

    assert_has(&world.ask(ALICE, command(&offer, "/learn")).await, "once an owner accepts");
    assert_lacks(&invoke(&world, ALICE, "ship", "").await, "PLUM");
    let review = world.ask(OWNER, "/rules").await;
    assert_has(&review, "+PLUM");
    world.ask(OWNER, &review[review.rfind("/rules").unwrap()..][..19]).await;
    assert_eq!(invoke(&world, ALICE, "ship", "").await, "PLUM");

    will_write(&world, "ship", "PEAR");
    assert_has(&lesson(&world, OWNER, "+PEAR").await, "Saved the skill");
    assert_eq!(invoke(&world, ALICE, "ship", "").await, "PEAR");
}

#[tokio::test]
async fn a_lesson_replaces_no_edit_and_hides_no_other_skill() {
    let mut world = World::prepare(FakeTelegram::polling().await, USUAL).await;
    world.parlor.write("workspace/skills/taken/SKILL.md", skill("x", "name: other", "x"));
    world.start().await;
    for (number, name) in ["remember", "../ship", "taken"].into_iter().enumerate() {
        will_write(&world, name, "PLUM");
        struggle(&world, OWNER).await;
        let calls = || world.ledger().iter().filter(|row| row["purpose"] == "memory").count();
        eventually("the reflection", || (calls() > number).then_some(())).await;
    }
    will_write(&world, "ship", "PEAR");
    let offer = lesson(&world, OWNER, "+PEAR").await;
    assert_lacks(&format!("{:?}", world.journal().shown()), "PLUM");

    world.parlor.write(FILE, "Typed by hand");
    assert_has(&world.ask(OWNER, command(&offer, "/learn")).await, "left it alone");
    assert_eq!(world.parlor.read(FILE), "Typed by hand");
}
