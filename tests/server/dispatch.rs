//! The path that every call takes, and the checklist.

use parlor_testkit::{FakeSite, eventually, model::Step};
use serde_json::json;

use crate::{live::LIVE, world::*};

#[tokio::test]
async fn sixteen_tools_and_the_prompt_stay_within_their_tokens() {
    let world = World::usual().await;
    world.ask(ALICE, "hello").await;
    let request = world.model.last_request();
    assert_eq!(request.body["tools"].as_array().unwrap().len(), 16);
    assert!(request.body["tools"].to_string().len() + request.system.len() <= 4 * 2100);
}

#[tokio::test]
async fn other_agents_names_work_and_mistakes_are_explained() {
    let world = World::usual().await;
    world.tool(ALICE, "Write-File", json!({"file_path": "a.txt", "content": "one"})).await;
    for (name, arguments, expected) in [
        ("Bash", json!({"command": "cat a.txt"}), "one"),
        ("cat", json!({"path": "a.txt", "start_line": null}), "one"),
        (
            "read",
            json!({"path": "a.txt", "start_line": "top"}),
            "start_line: invalid type: string \"top\"",
        ),
        ("edit", json!({"path": "a.txt"}), "missing field `old_string`. edit takes {"),
        ("rm", json!({"action": "shred"}), "expected one of `list`, `restore`"),
        (
            "grep",
            json!({"pattern": "ONE", "-i": true, "path": "", "file_pattern": "!*.js, *.py"}),
            "a.txt:1:one",
        ),
        (
            "exec",
            json!({"cmd": "pwd", "workdir": "/usr", "description": "Where", "session_id": 0}),
            "/usr",
        ),
        (
            "write",
            json!({"path": "a.txt", "content": "", "append": true}),
            "unknown field `append`",
        ),
        ("terminal", json!({}), "give a `command`"),
        ("teleport", json!({}), "There are: terminal, file_reader"),
    ] {
        assert_has(&world.tool(ALICE, name, arguments).await, expected);
    }
}

#[tokio::test]
async fn reads_run_side_by_side_and_an_act_waits_for_them() {
    let site = FakeSite::start().await;
    let world =
        World::with(Setup { top: &format!("web.allow = ['{}']", site.host()), ..USUAL }).await;
    let hang = || json!({"url": format!("{}/hang", site.url)});
    let step = Step::call("web_fetch", hang()).and_call("web_fetch", hang()).and_run("touch after");
    world.tell(ALICE, &world.scripted([step])).await;
    eventually("both requests", || (site.visits().len() == 2).then_some(())).await;
    world.ask(ALICE, "/stop").await;
    eventually("both to be audited", || {
        (world.audit().iter().filter(|row| row["outcome"] == "stopped").count() == 2).then_some(())
    })
    .await;
    assert!(!world.parlor.path("workspace/after").exists());

    let read = || json!({"path": "a"});
    let step = Step::run("echo 1 > a")
        .and_call("read", read())
        .and_call("glob", json!({"pattern": "*"}))
        .and_run("echo 2 > a")
        .and_call("read", read());
    world.ask(ALICE, &world.scripted([step])).await;
    assert_eq!(
        world.model.last_request().results(),
        ["[exit code 0]", "1\n", "a", "[exit code 0]", "2\n"]
    );
}

#[tokio::test]
async fn every_call_is_audited_even_one_that_a_crash_cuts_off() {
    let mut world = World::with(Setup { access: "allow = ['*', '<2>']", ..USUAL }).await;
    world.tool_in(STRANGER, Some(1), "bash", json!({"command": "id"})).await;
    world.tool(ALICE, "glob", json!({"pattern": HOOKS_TOKEN})).await;
    assert_has(&world.shell(ALICE, "cat ../data/audit/*").await, "[exit code 1]");
    world.tell(ALICE, &world.scripted([Step::run("echo > begun; sleep 600")])).await;
    world.written("begun").await;
    world.kill();

    let rows = world.audit();
    let outcomes: Vec<_> = rows.iter().map(|row| row["outcome"].as_str().unwrap()).collect();
    assert_eq!(outcomes, ["started", "failed", "done", "started", "done", "started"]);
    let refused = ["person", "chat", "project", "level", "tool", "arguments"]
        .map(|key| rows[1][key].as_str().unwrap());
    assert_eq!(
        refused,
        ["telegram:9", "telegram:-1001", "default", "none", "terminal", r#"{"command":"id"}"#]
    );
    assert_has(rows[1]["reason"].as_str().unwrap(), "Not allowed");
    assert_eq!(rows[2]["arguments"], r#"{"pattern":"[secret]"}"#);
}

#[tokio::test]
async fn the_checklist_belongs_to_its_conversation() {
    let mut world = World::usual().await;
    let todo =
        async |world: &World, user, arguments| world.tool(user, "todo_manager", arguments).await;
    todo(&world, ALICE, json!({"action": "add", "tasks": ["read", "fix", "test"]})).await;
    world.restart().await;
    todo(&world, ALICE, json!({"action": "remove", "id": 2})).await;
    assert_has(
        &todo(&world, ALICE, json!({"action": "complete", "ids": [3, 7]})).await,
        "no item 7",
    );
    assert_eq!(
        todo(&world, ALICE, json!({"action": "complete", "ids": [1]})).await,
        "1. ☑ read\n3. ☐ test"
    );
    assert_has(&todo(&world, BOB, json!({"action": "list"})).await, "empty");
    world.ask(ALICE, "/new").await;
    assert_has(&todo(&world, ALICE, json!({"action": "list"})).await, "empty");
}

#[tokio::test]
async fn the_checklist_shows_in_the_live_reply() {
    let world = World::with(LIVE).await;
    let plan = Step::call("todo", json!({"action": "add", "tasks": ["read", "*fix*"]}))
        .and_call("todo", json!({"action": "complete", "id": 1}));
    world.tell(ALICE, &world.scripted([plan, Step::run("sleep 600")])).await;
    let preview = eventually("the step", || {
        world.journal().texts("2").pop().filter(|text| text.contains("sleep"))
    })
    .await;
    assert!(preview.contains("☑ read") && preview.contains("☐ *fix*"), "{preview}");
}
