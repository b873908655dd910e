//! Webhook tasks, and what every route refuses.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use parlor_testkit::{
    FakePlatform, client,
    discord::FakeDiscord,
    feishu::FakeFeishu,
    model::{Gate, Step},
    telegram::{FakeTelegram, SECRET_HEADER, WEBHOOK_SECRET},
    wecom::{FakeWeComApp, FakeWeComRobot, FakeWeComSocket},
};
use serde_json::{Value, json};

use crate::world::*;

fn to_alice(message: &str) -> Value {
    json!({"message": message, "channel": "telegram", "to": 2})
}

#[tokio::test]
async fn a_task_is_accepted_at_once_survives_a_crash_and_runs_once_for_its_key() {
    let mut world = World::usual().await;
    let marker =
        world.scripted([Step::say("lost").behind(&Gate::default()), Step::say("the build is red")]);
    let mut task = to_alice(&marker);
    task["idempotencyKey"] = json!("构建-7");
    let (status, receipt) = world.hook(task.clone()).await;
    assert_eq!(status, 200);
    assert!(
        receipt["runId"].is_string() && receipt["acceptedAt"].as_i64() > Some(1_700_000_000_000),
        "{receipt}"
    );
    world.model.request_for(&marker).await;
    world.kill();

    world.start().await;
    assert_eq!(world.hook(task).await.1, receipt);
    let by_header =
        client().post(world.parlor.url("/hooks/agent")).header("x-openclaw-token", HOOKS_TOKEN);
    let repeat = by_header
        .header("Idempotency-Key", "构建-7".as_bytes())
        .json(&to_alice(&marker))
        .send()
        .await
        .unwrap();
    assert_eq!(repeat.json::<Value>().await.unwrap(), receipt);

    assert_eq!(world.answers(ALICE, 1).await, ["the build is red"]);
    assert_eq!(world.ask(ALICE, "why?").await, "re: why?");
    assert_ne!(
        world.hook(json!({"message": "a"})).await.1["runId"],
        world.hook(json!({"message": "a"})).await.1["runId"]
    );
}

#[tokio::test]
async fn a_result_enters_the_history_of_its_own_chat_once() {
    async fn check(platform: impl FakePlatform, to: &str) {
        let world = World::on(platform, USUAL).await;
        let message = world.scripted([Step::say("1. Disk\n2. PLUM")]);
        world.hook(json!({"message": message, "name": "CI", "channel": world.platform.name(), "to": to})).await;
        assert_eq!(world.answers(ALICE, 1).await, ["1. Disk\n2. PLUM"]);
        assert_eq!(world.model.last_request().mentions("webhook CI]"), 1);
        for (user, copies) in [(ALICE, 1), (ALICE, 1), (BOB, 0)] {
            world.ask(user, "explain point 2").await;
            assert_eq!(world.model.last_request().mentions("PLUM"), copies);
        }
    }
    check(FakeTelegram::polling().await, "2").await;
    check(FakeFeishu::by_webhook().await, "ou_2").await;
    check(FakeWeComApp::start().await, "2").await;
    check(FakeWeComSocket::start().await, "user:User2").await;
    check(FakeDiscord::by_gateway().await, "user:2").await;
}

#[tokio::test]
async fn a_task_may_read_but_not_write_and_its_silence_is_honoured() {
    let world = World::usual().await;
    world.parlor.write("workspace/log.txt", "failed");
    let calls = Step::call("file_reader", json!({"path": "log.txt"})).and_run("touch made");
    let silent = world.scripted([calls, Step::say("`NO_REPLY`")]);
    world.hook(to_alice(&silent)).await;
    let undelivered = world.scripted([Step::say("kept quiet")]);
    world
        .hook(json!({"message": undelivered, "channel": "telegram", "to": "2", "deliver": false}))
        .await;
    parlor_testkit::eventually("both to end", || {
        Some(world.stored_history())
            .filter(|history| history.contains("`NO_REPLY`") && history.contains("kept quiet"))
    })
    .await;

    world
        .hook(json!({"message": "in a topic", "channel": "telegram", "to": "-1001:topic:7"}))
        .await;
    world.journal().await_texts("-1001", 1).await;
    assert_eq!(
        world.journal().shown().iter().map(|shown| shown.thread.as_deref()).collect::<Vec<_>>(),
        [Some("7")]
    );
    let request = world.model.request_for(&silent).await;
    assert_eq!(request.results()[0], "failed\n");
    assert_has(request.results()[1], "Not allowed");
}

#[tokio::test]
async fn a_bad_task_is_refused_with_its_reason() {
    let tables = format!(
        "[channels.robot]\n{}[channels.wecom]\n{}",
        FakeWeComRobot::start().await.keys(),
        FakeWeComApp::start().await.keys()
    );
    let world = World::with(Setup { tables: &tables, ..USUAL }).await;
    for (body, status, reason) in [
        (json!({}), 400, "missing field `message`"),
        (json!({"message": " "}), 400, "empty"),
        (json!({"message": "a", "channel": "telegram"}), 400, "go together"),
        (json!({"message": "a", "channel": "slack", "to": "1"}), 400, "no channel is named slack"),
        (json!({"message": "a", "channel": "telegram", "to": "@team"}), 400, "expected a chat id"),
        (json!({"message": "a", "channel": "wecom", "to": "@all"}), 400, "one person"),
        (json!({"message": "a", "channel": "robot", "to": "x"}), 400, "speak first"),
        (json!({"message": "a", "sessionKey": "telegram:chat:2:user:2"}), 400, "sessionKey"),
    ] {
        let (actual, answer) = world.hook(body).await;
        assert_eq!(actual, status);
        assert_has(answer["error"].as_str().unwrap(), reason);
    }
    for (query, token, status) in
        [("", "wrong", 401), ("", CONTROL_TOKEN, 401), (&format!("?token={HOOKS_TOKEN}"), "", 400)]
    {
        let request =
            client().post(world.parlor.url(&format!("/hooks/agent{query}"))).bearer_auth(token);
        assert_eq!(request.json(&to_alice("forged")).send().await.unwrap().status(), status);
    }
    world.ask(ALICE, "hi").await;
    assert_eq!(world.model.requests().len(), 1);
}

#[tokio::test]
async fn a_route_with_no_secret_is_not_served_and_health_keeps_its_details() {
    let tables = format!("[channels.discord]\n{}", FakeDiscord::by_gateway().await.keys());
    let mut world =
        World::prepare(FakeTelegram::polling().await, Setup { tables: &tables, ..USUAL }).await;
    world.edit_config("hooks.token", "# hooks.token");
    world.start().await;
    for path in ["/hooks/agent", "/channels/telegram", "/channels/discord", "/channels/nonesuch"] {
        let response =
            client().post(world.parlor.url(path)).bearer_auth("").json(&to_alice("a")).send().await;
        assert_eq!(response.unwrap().status(), 404, "{path}");
    }
    let health =
        client().get(world.parlor.url("/healthz")).bearer_auth("wrong").send().await.unwrap();
    assert_eq!(health.text().await.unwrap(), r#"{"ok":true}"#);
}

#[tokio::test]
async fn oversized_and_slow_requests_are_cut_short() {
    let world = World::on(FakeTelegram::by_webhook().await, USUAL).await;
    let address = world.parlor.url("").replace("http://", "");
    let exchange = |path: &str, rest: String| {
        let mut stream = TcpStream::connect(&address).unwrap();
        let head = format!(
            "POST {path} HTTP/1.1\r\nHost: x\r\n{SECRET_HEADER}: {WEBHOOK_SECRET}\r\nAuthorization: Bearer {HOOKS_TOKEN}\r\n"
        );
        tokio::task::spawn_blocking(move || {
            // The server may hang up before it has read everything.
            let (mut answer, _) = (String::new(), stream.write_all((head + &rest).as_bytes()));
            let _ = stream.read_to_string(&mut answer);
            answer.split(' ').nth(1).unwrap_or("closed").to_owned()
        })
    };
    let mut exchanges = vec![(exchange("/hooks/agent", "Never-Ending: ".into()), "closed")];
    for (path, limit) in [("/hooks/agent", 256 << 10), ("/channels/telegram", 1 << 20)] {
        let chunked = format!(
            "Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{}",
            limit + 1,
            "a".repeat(limit + 1)
        );
        exchanges.push((exchange(path, chunked), "413"));
        exchanges.push((exchange(path, format!("Content-Length: {}\r\n\r\n", limit + 1)), "413"));
        exchanges.push((exchange(path, "Content-Length: 100\r\n\r\n{".into()), "408"));
    }
    assert_eq!(world.ask(ALICE, "meanwhile").await, "re: meanwhile");
    for (exchange, status) in exchanges {
        assert_eq!(exchange.await.unwrap(), status);
    }
}

#[tokio::test]
async fn a_storm_of_tasks_is_bounded_and_keeps_nobody_waiting() {
    let setup = Setup { tables: "[limits]\nturns = 2\nwebhook_tasks = 3", ..USUAL };
    let (world, gate) = (World::with(setup).await, Gate::default());
    let alert = json!({"message": world.scripted(vec![Step::say("seen").behind(&gate); 3])});
    for _ in 0..3 {
        assert_eq!(world.hook(alert.clone()).await.0, 200);
    }
    assert_eq!(world.ask(ALICE, "meanwhile").await, "re: meanwhile");
    assert_eq!(world.hook(alert).await.0, 429);
}

#[tokio::test]
async fn a_refused_result_for_a_person_is_found_by_more() {
    let world = World::on(FakeFeishu::by_webhook().await, USUAL).await;
    world.journal().refuse("send", 1, 400, json!({"code": 230_022, "msg": "refused by review"}));
    world.hook(json!({"message": "report", "channel": "feishu", "to": "ou_2"})).await;
    assert_has(&world.answers(ALICE, 1).await[0], "/more");
    assert_eq!(world.ask(ALICE, "/more").await, "re: report");
}
