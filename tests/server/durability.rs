use std::{fs, io::Write};

use parlor_testkit::{eventually, model::Step, telegram::refusal};

use crate::world::*;

#[tokio::test]
async fn a_command_cut_off_by_a_crash_dies_and_is_reported_but_not_repeated() {
    let mut world = World::usual().await;
    let batch = Step::run("echo 1 >> tally")
        .and_run("echo 2 >> tally; echo $$ > shell; sleep 600")
        .and_run("echo 3 >> tally");
    let marker = world.scripted([batch]);
    world.tell(ALICE, &marker).await;
    let shell = world.written("shell").await;
    world.kill();
    await_exit(&shell).await;

    world.start().await;
    assert_eq!(world.answers(ALICE, 1).await, ["done"]);
    let request = world.model.last_request();
    let [first, second, third] = request.results()[..] else { panic!("{request:?}") };
    assert_eq!(first, "[exit code 0]");
    assert_has(second, "Interrupted");
    assert_has(third, "Not run");
    assert_eq!(world.parlor.read("workspace/tally"), "1\n2\n");
}

#[tokio::test]
async fn delivery_resumes_at_the_part_that_was_not_sent() {
    let mut world = World::usual().await;
    world.journal().pass("sendmessage", 1);
    world.journal().hang("sendmessage", 1);
    let answer = ["a", "b", "c"].map(|letter| letter.repeat(3000));
    world.tell(ALICE, &world.scripted([Step::say(&answer.join("\n\n"))])).await;
    world.journal().await_calls("sendmessage", 2).await;
    world.kill();

    world.start().await;
    assert_eq!(world.answers(ALICE, 3).await, answer);
    assert_eq!(world.model.requests().len(), 1);
}

#[tokio::test]
async fn turns_go_on_during_an_outage_and_their_answers_follow_in_order() {
    let mut world = World::usual().await;
    world.journal().refuse("sendmessage", 5, 502, refusal(502, "Bad Gateway"));
    world.journal().hang("sendmessage", 1);
    for words in ["one", "two", "three"] {
        world.tell(ALICE, words).await;
    }
    eventually("the last answer to be stored", || {
        world.stored_history().contains("re: three").then_some(())
    })
    .await;
    world.journal().await_calls("sendmessage", 6).await;
    world.kill();

    world.start().await;
    assert_eq!(world.answers(ALICE, 3).await, ["re: one", "re: two", "re: three"]);
    assert_eq!(world.model.requests().len(), 3);
}

#[tokio::test]
async fn a_torn_last_line_costs_no_history() {
    let mut world = World::usual().await;
    world.ask(ALICE, "PLUM").await;
    world.stop().await;
    let mut transcript = fs::File::options().append(true).open(&world.transcripts()[0]).unwrap();
    transcript.write_all(&"{\"reply\":{\"text\":\"你".as_bytes()[..19]).unwrap();

    world.start().await;
    world.ask(ALICE, "next").await;
    world.ask(ALICE, "last").await;
    assert_eq!(
        ["re: PLUM", "re: next"].map(|words| world.model.last_request().mentions(words)),
        [1, 1]
    );
}

#[tokio::test]
async fn a_session_that_cannot_be_opened_gets_a_notice_and_harms_no_other() {
    let world = World::usual().await;
    world.ask(ALICE, "first").await;
    let transcript = &world.transcripts()[0];
    fs::remove_file(transcript).unwrap();
    fs::create_dir(transcript).unwrap();
    assert_has(&world.ask(ALICE, "second").await, "Something went wrong");
    assert_eq!(world.ask(BOB, "fine").await, "re: fine");
    world.ask(ALICE, "/new").await;
    assert_eq!(world.ask(ALICE, "third").await, "re: third");
}

#[tokio::test]
async fn a_second_instance_and_a_later_format_are_refused() {
    let mut world = World::usual().await;
    assert_eq!(world.parlor.read("data/format"), "1\n");
    let (started, output) = world.parlor.run(&["serve"]);
    assert!(!started);
    assert_has(&output, "another Parlor is using it");

    world.stop().await;
    world.parlor.write("data/format", "2\n");
    assert_has(&world.parlor.run(&[]).1, "it has format 2, and this release reads 1");
}

#[tokio::test]
async fn a_turn_does_not_carry_on_in_another_project() {
    let mut world = World::with(Setup { tables: "[projects.other]", ..USUAL }).await;
    world.tell(OWNER, &world.scripted([Step::run("echo > started; sleep 600")])).await;
    world.written("started").await;
    world.ask(OWNER, "/project other").await;
    world.restart().await;
    assert_has(&world.answers(OWNER, 2).await[1], "project changed");
    assert_eq!(world.model.requests().len(), 1);
}
