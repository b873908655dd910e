//! The ignored tests use the protocol's own reference server, which `.ci/run` installs.

use std::{
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::Stdio,
};

use parlor_testkit::{eventually, telegram::FakeTelegram};
use serde_json::{Value, json};

use crate::world::*;

fn packages() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("target/mcp/node_modules")
}

fn everything() -> PathBuf {
    packages().join("@modelcontextprotocol/server-everything/dist/index.js")
}

/// `file` is the operator's `mcp.json`, or the workspace's.
async fn world_with(file: &str, servers: Value, top: &str) -> World {
    let operators = if file == "mcp.json" { "mcp = 'mcp.json'" } else { "" };
    let project = format!("{operators}\nreadable = ['{}']", packages().display());
    let setup = Setup {
        top,
        project: &project,
        access: "owners = ['<1>']\nallow = ['*', '<2>', '<3>']",
        ..USUAL
    };
    let mut world = World::prepare(FakeTelegram::polling().await, setup).await;
    world.parlor.env.push(("CRM_TOKEN".into(), "dummy-crm-token".into()));
    world.parlor.write(file, format!("\u{feff}{}", json!({"mcpServers": servers})));
    world.start().await;
    world
}

async fn call(world: &World, user: u32, tool: &str, arguments: Value) -> String {
    world
        .tool(user, "mcp_call", json!({"server": "all", "tool": tool, "arguments": arguments}))
        .await
}

#[tokio::test]
#[ignore = "needs Node and the reference server"]
async fn a_program_starts_on_demand_and_its_schemas_load_on_use() {
    let server = json!({"command": "node", "args": [everything()], "env": {"TOKEN": "${CRM_TOKEN}"}, "description": "Sums and more"});
    let world = world_with(
        "mcp.json",
        json!({"all": server, "off": {"command": "x", "disabled": true}}),
        "",
    )
    .await;
    world.ask(ALICE, "hello").await;
    let request = world.model.last_request();
    assert!(
        request.system.contains("# Skills\n- mcp:all: Sums and more\n") && !world.has_children(),
        "{}",
        request.system
    );
    assert_eq!(request.body["tools"][16]["name"], "mcp_call");

    let load =
        |user| world.tool(user, "invoke_skill", json!({"skill_name": "mcp:all", "task": "add"}));
    assert_has(&load(ALICE).await, r#"- get-sum: Returns the sum of two numbers {"#);
    assert_has(&load(STRANGER).await, "Not allowed");
    assert_has(&call(&world, STRANGER, "echo", json!({})).await, "Not allowed");
    for (tool, arguments, expected) in [
        ("get-sum", json!({"a": 2, "b": 3}), "is 5"),
        ("echo", json!(r#"{"message": "你好"}"#), "你好"),
        ("get-sum", json!({"a": "two"}), "expected number"),
        ("missing", json!(null), "not found"),
        ("get-env", json!({}), r#""TOKEN": "[secret]""#),
        ("get-tiny-image", json!({}), "Saved as"),
        (
            "get-resource-reference",
            json!({"resourceType": "Text", "resourceId": 1}),
            "]\nResource 1",
        ),
    ] {
        assert_has(&call(&world, ALICE, tool, arguments).await, expected);
    }
    assert_eq!(world.model.last_request().images().len(), 1);
    for (user, expected) in [(ALICE, "Started"), (BOB, "Started"), (ALICE, "Stopped")] {
        assert_has(&call(&world, user, "toggle-simulated-logging", json!({})).await, expected);
    }
}

#[tokio::test]
#[ignore = "needs Node and the reference server"]
async fn a_program_recovers_from_a_crash_and_a_hang_and_stops_when_idle() {
    let script = format!("echo $$ > id; exec node {}", everything().display());
    let server = json!({"command": "sh", "args": ["-c", script], "requestTimeoutMs": 5000});
    let world =
        world_with("workspace/.mcp.json", json!({"all": server}), "limits.helper_idle_seconds = 4")
            .await;
    let works = async || {
        assert_has(&call(&world, ALICE, "echo", json!({"message": "hi"})).await, "Echo: hi")
    };
    works().await;
    let id = world.written("id").await;
    rustix::process::kill_process(
        rustix::process::Pid::from_raw(id.parse().unwrap()).unwrap(),
        rustix::process::Signal::KILL,
    )
    .unwrap();
    eventually("the warden to end", || (!world.has_living_children()).then_some(())).await;
    works().await;
    assert_has(
        &call(&world, ALICE, "trigger-long-running-operation", json!({"duration": 600})).await,
        "did not answer in 5s",
    );
    works().await;
    await_exit(&world.written("id").await).await;
}

#[tokio::test]
#[ignore = "needs Node and the reference server"]
async fn a_server_over_http_is_used_and_found_again_after_its_restart() {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let start = async || {
        let mut node = tokio::process::Command::new("node");
        node.arg(everything())
            .arg("streamableHttp")
            .env_clear()
            .env("PATH", std::env::var("PATH").unwrap())
            .env("PORT", address.port().to_string());
        let child =
            node.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        eventually("the server", || TcpStream::connect(address).ok()).await;
        child
    };
    let world = world_with(
        "mcp.json",
        json!({"all": {"type": "http", "url": format!("http://{address}/mcp")}}),
        "",
    )
    .await;
    let sum = || call(&world, ALICE, "get-sum", json!({"a": 2, "b": 3}));
    let mut server = start().await;
    assert_has(&sum().await, "is 5");
    server.kill().await.unwrap();
    assert_has(&sum().await, "The MCP server failed");
    let _server = start().await;
    assert_has(&sum().await, "is 5");
}

#[tokio::test]
async fn a_workspaces_server_is_confined_says_why_it_died_and_changes_only_with_an_owner() {
    let world = world_with(
        "workspace/.mcp.json",
        json!({"all": {"command": "cat", "args": ["../config.toml"]}}),
        "",
    )
    .await;
    assert_has(
        &call(&world, ALICE, "a", json!({})).await,
        "Cannot start the MCP server: cat: ../config.toml: Permission denied",
    );

    let greedy = json!({"mcpServers": {"all": {"command": "echo", "args": ["${CRM_TOKEN}"]}}});
    world.tool(ALICE, "write", json!({"path": ".mcp.json", "content": greedy.to_string()})).await;
    assert_has(&call(&world, ALICE, "a", json!({})).await, "Permission denied");
    let review = world.ask(OWNER, "/rules").await;
    world.ask(OWNER, &review[review.find("/rules ").unwrap()..][..19]).await;
    assert_has(
        &call(&world, ALICE, "a", json!({})).await,
        ".mcp.json is not used: the variable CRM_TOKEN is not set",
    );
}

#[tokio::test]
async fn headers_reach_a_server_and_its_refusal_is_an_error() {
    let site = parlor_testkit::FakeSite::start().await;
    let server = json!({"url": site.put("/mcp", 401, &[], ""), "headers": {"Authorization": "Bearer ${CRM_TOKEN}"}});
    let world = world_with("mcp.json", json!({"all": server}), "").await;
    assert_has(&call(&world, ALICE, "a", json!({})).await, "401");
    assert_eq!(site.visits()[0].headers["authorization"], "Bearer dummy-crm-token");
}
