use parlor_testkit::{
    FakePlatform,
    model::{Gate, Step},
};
use serde_json::json;

use crate::world::*;

fn pairing_code(text: &str) -> &str {
    text.rsplit("/pair ").next().unwrap().split_whitespace().next().unwrap()
}

#[tokio::test]
async fn the_printed_code_makes_one_owner_who_can_pair_others() {
    let mut world = World::with(Setup { access: "", ..USUAL }).await;
    let owner_code = pairing_code(&world.parlor.log()).to_owned();
    assert_has(&world.ask(OWNER, "hello").await, "no owner yet");
    assert_has(&world.ask(OWNER, "/pair WRONGCODE").await, "wrong");
    assert_has(
        &world.ask(OWNER, &format!("/pair {}", owner_code.to_lowercase())).await,
        "now my owner",
    );
    assert_has(&world.ask(STRANGER, &format!("/pair {owner_code}")).await, "wrong");

    let invitation = world.ask(ALICE, "may I?").await;
    assert_eq!(world.ask(ALICE, "/status").await, invitation);
    let approval = format!("/pair {}", pairing_code(&invitation));
    assert_has(&world.ask(ALICE, &approval).await, "wrong");
    assert_eq!(world.model.requests().len(), 0);
    assert_has(&world.ask(OWNER, &approval).await, "Paired User2");

    world.restart().await;
    assert_eq!(world.parlor.log().matches("To become the owner").count(), 1);
    assert_has(&world.ask(OWNER, "/whoami").await, "owner");
    assert_eq!(world.shell(ALICE, "echo in").await, "in");
}

#[tokio::test]
async fn a_name_earns_nothing() {
    let world = World::with(Setup { access: "owners = [1]", ..USUAL }).await;
    let mut impostor = world.platform.message(STRANGER, None, "it is me");
    (impostor["from"]["first_name"], impostor["from"]["username"]) = (json!("User1"), json!("1"));
    world.platform.send(impostor).await;
    assert_has(&world.answers(STRANGER, 1).await[0], "don't know you");
    assert_eq!(world.model.requests().len(), 0);
}

#[tokio::test]
async fn an_owner_is_offered_to_let_a_group_in_and_only_an_owner_can() {
    let world = World::usual().await;
    world.parlor.write("workspace/plan.txt", "the plan");
    let read = async || {
        world
            .tool_in(
                STRANGER,
                Some(1),
                "file_reader",
                json!({"path": world.parlor.path("workspace/plan.txt")}),
            )
            .await
    };
    world.platform.say(STRANGER, Some(1), "ignored").await;
    assert_has(
        &world.ask_in(OWNER, Some(1), "hello").await,
        "re: hello\n\nOnly owners and people who are paired",
    );
    assert_eq!(world.ask_in(OWNER, Some(1), "again").await, "re: again");
    for command in ["/allow all", "/project default", "/rules", "/pair ABCDEFGH"] {
        assert_has(&world.ask_in(ALICE, Some(1), command).await, "Only an owner");
    }

    assert_has(&world.ask_in(OWNER, Some(1), "/allow none").await, "none");
    assert_has(&read().await, "Not allowed");
    world.ask_in(OWNER, Some(1), "/allow READ").await;
    assert_eq!(read().await, "the plan\n");
    assert_has(&world.ask(STRANGER, "and in private?").await, "don't know you");

    world.ask_in(OWNER, Some(1), "/allow off").await;
    world.platform.say(STRANGER, Some(1), "ignored").await;
    assert_eq!(world.ask_in(ALICE, Some(1), "last").await, "re: last");
    assert!(world.model.requests().iter().all(|request| request.mentions("ignored") == 0));
}

#[tokio::test]
async fn each_level_reaches_what_it_should_and_all_are_offered_the_same_tools() {
    for (level, reads, writes) in
        [("none", false, false), ("read", true, false), ("all", true, true)]
    {
        let access = format!("owners = [1]\nallow = ['*']\ntools = '{level}'");
        let world = World::with(Setup { access: &access, ..USUAL }).await;
        let path = world.parlor.write("workspace/shared.txt", "PLUM");
        let folder = path.parent().unwrap();
        let allowed = async |name, arguments| {
            !world.tool(STRANGER, name, arguments).await.contains("Not allowed")
        };

        assert_eq!(allowed("file_reader", json!({"path": path})).await, reads);
        assert_eq!(allowed("grep", json!({"pattern": "PLUM", "path": folder})).await, reads);
        assert_eq!(allowed("glob", json!({"pattern": "*", "base_path": folder})).await, reads);
        assert_eq!(
            allowed("edit", json!({"path": path, "old_string": "PLUM", "new_string": "x"})).await,
            writes
        );
        assert_eq!(allowed("write", json!({"path": path, "content": "changed"})).await, writes);
        assert_eq!(allowed("terminal", json!({"command": "true"})).await, writes);
        assert_eq!(world.parlor.read("workspace/shared.txt") == "changed", writes);

        world.tool(STRANGER, "write", json!({"path": "~/note", "content": "mine"})).await;
        assert_eq!(world.tool(STRANGER, "file_reader", json!({"path": "~/note"})).await, "mine\n");
        let theirs = world.model.last_request().body;
        world.ask(OWNER, "hi").await;
        let owners = world.model.last_request().body;
        assert_eq!((&theirs["tools"], &theirs["system"]), (&owners["tools"], &owners["system"]));
    }
}

#[tokio::test]
async fn an_anonymous_admin_gets_the_groups_level_and_no_more() {
    let world = World::with(Setup { access: "allow = [-1001]", ..USUAL }).await;
    let mut anonymous = world.platform.mention(1_087_968_824, 1, "/whoami");
    (anonymous["sender_chat"], anonymous["from"]["is_bot"]) =
        (anonymous["chat"].clone(), json!(true));
    world.platform.send(anonymous).await;
    assert_has(&world.journal().await_texts("-1001", 1).await[0], "tool level none");
}

#[tokio::test]
async fn in_a_shared_session_each_turn_has_its_own_senders_rights() {
    let setup =
        Setup { access: "owners = [1]\nallow = [-1001]", channel: "binding = ':chat'", ..USUAL };
    let (world, gate) = (World::with(setup).await, Gate::default());
    let owners = world.scripted([Step::run("echo ran").behind(&gate)]);
    let guests = world.scripted([Step::run("echo ran")]);
    world.platform.say(OWNER, Some(1), &owners).await;
    world.model.request_for(&owners).await;
    assert_eq!(world.ask_in(STRANGER, Some(1), "/stop").await, "You have nothing running.");
    world.platform.say(STRANGER, Some(1), &guests).await;
    assert_has(&world.ask_in(STRANGER, Some(1), "/status").await, "1 waiting");
    gate.open();

    world.journal().await_texts("-1001", 4).await;
    let (owners, guests) =
        (world.model.request_for(&owners).await, world.model.request_for(&guests).await);
    assert_eq!((owners.results(), owners.mentions("#9")), (vec!["ran"], 0));
    assert_has(guests.results()[0], "Not allowed");
    assert_eq!((guests.mentions("User1 #1]"), guests.mentions("User9 #9]")), (1, 1));
}

#[tokio::test]
async fn a_guest_cannot_reach_the_home_that_a_groups_commands_use() {
    let world = World::with(Setup { access: "owners = [1]\nallow = [-1001]", ..USUAL }).await;
    let in_group =
        async |user, name, arguments| world.tool_in(user, Some(1), name, arguments).await;
    let home = in_group(OWNER, "terminal", json!({"command": "echo PLUM > ~/token; echo ~"})).await;
    assert_has(
        &in_group(STRANGER, "file_reader", json!({"path": format!("{home}/token")})).await,
        "Not allowed",
    );
    for path in ["~/.gitconfig", "../home/.gitconfig", &format!("{home}/.gitconfig")] {
        in_group(STRANGER, "write", json!({"path": path, "content": "planted"})).await;
    }
    assert_eq!(in_group(OWNER, "terminal", json!({"command": "ls -A ~"})).await, "token");
}

#[tokio::test]
async fn an_owner_sets_a_persons_level_and_revokes_it() {
    let mut world = World::usual().await;
    assert_has(&world.ask(ALICE, "/level 2 all").await, "Only an owner");
    assert_has(&world.ask(OWNER, "/level 1 off").await, "every right");
    world.ask(OWNER, "/level 9 READ").await;
    world.ask(OWNER, "/level 2 off").await;
    world.restart().await;
    assert_has(&world.ask(STRANGER, "/whoami").await, "level read");
    assert_has(&world.ask(ALICE, "hello").await, "don't know you");
    let list = world.ask(OWNER, "/level").await;
    assert!(["2: off", "9: read", "2: /pair"].iter().all(|line| list.contains(line)), "{list}");
}

#[tokio::test]
async fn feishu_speaks_chinese_unless_told_otherwise() {
    let mut world =
        World::prepare(parlor_testkit::feishu::FakeFeishu::by_socket().await, USUAL).await;
    world.edit_config("language = 'en'", "");
    world.start().await;
    assert_has(&world.ask(STRANGER, "hello").await, "我还不认识你");
    assert_has(&world.ask(ALICE, "/help").await, "开始新对话");
    let refusal = parlor_testkit::model::Step::status(401, "no");
    assert_has(&world.ask(ALICE, &world.scripted([refusal])).await, "拒绝访问");
}
