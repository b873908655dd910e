//! The long connections of Feishu and the WeCom robot, and proxies.

use std::time::{Duration, Instant};

use parlor_testkit::{
    FakePlatform, FakeProxy, Shared, SocketLink,
    discord::FakeDiscord,
    eventually,
    feishu::FakeFeishu,
    model::{Gate, Step},
    telegram::FakeTelegram,
    wecom::{BOT_SECRET, FakeWeComSocket},
};
use serde_json::{Value, json};

use crate::world::*;

#[tokio::test]
async fn a_deaf_socket_is_replaced_however_many_attempts_that_takes() {
    async fn check(platform: impl FakePlatform, link: Shared<SocketLink>) {
        platform.journal().refuse("connect", 20, 503, Value::Null);
        let world = World::on(platform, USUAL).await;
        assert_has(&world.channel_state("down").await, "503");
        world.channel_state("up").await;

        world.journal().refuse("connect", 20, 503, Value::Null);
        let pings = world.journal().calls("ping").len();
        link.lock().deaf = true;
        world.tell(ALICE, "meanwhile").await;
        world.channel_state("down").await;
        assert!(world.journal().calls("ping").len() - pings <= 3);
        link.lock().deaf = false;

        assert_eq!(world.answers(ALICE, 1).await, ["re: meanwhile"]);
        world.channel_state("up").await;
        assert_eq!((link.lock().connections, world.journal().calls("connect").len()), (1, 42));
    }
    let (feishu, wecom) = (FakeFeishu::by_socket().await, FakeWeComSocket::start().await);
    tokio::join!(check(feishu.clone(), feishu.link), check(wecom.clone(), wecom.link));
}

#[tokio::test]
async fn feishu_is_asked_again_for_an_event_that_could_not_be_taken() {
    let world = World::on(FakeFeishu::by_socket().await, USUAL).await;
    world.ask_in(ALICE, Some(1), "first").await;
    world.journal().refuse("get", 1, 500, json!({"code": 2200, "msg": "internal error"}));
    let mut reply = world.platform.message(ALICE, Some(1), "and then");
    (reply["message"]["mentions"], reply["message"]["parent_id"]) =
        (Value::Null, json!(world.platform.a_bot_message()));
    world.platform.emit("im.chat.updated_v1", &json!({})).await;
    world.platform.send(&reply).await;
    world.journal().await_texts("oc_group_1", 2).await;
    assert_eq!(
        (world.journal().calls("get").len(), world.journal().calls("connect").len()),
        (3, 1),
        "refused, taken, and read for the turn"
    );
}

#[tokio::test]
async fn an_answer_that_outlives_its_wecom_connection_is_sent_once_unprompted() {
    let (world, gate) = (World::on(FakeWeComSocket::start().await, USUAL).await, Gate::default());
    let marker = world.scripted([Step::say("late").behind(&gate)]);
    world.platform.say(ALICE, Some(1), &marker).await;
    world.model.request_for(&marker).await;
    world.platform.link.lock().drop_now = true;
    world.journal().await_calls("aibot_subscribe", 2).await;
    gate.open();
    assert_eq!(world.journal().await_texts("wrGroup1", 1).await, ["late"]);

    world.journal().refuse(
        "aibot_respond_msg",
        1,
        200,
        json!({"errcode": 846_609, "errmsg": "not subscribed"}),
    );
    assert_eq!(world.ask(ALICE, "again").await, "re: again");
    assert_eq!(
        ["aibot_subscribe", "aibot_send_msg"].map(|call| world.journal().calls(call).len()),
        [3, 2]
    );

    world.journal().refuse(
        "aibot_respond_msg",
        1,
        200,
        json!({"errcode": 93006, "errmsg": "invalid chatid"}),
    );
    assert_has(&world.ask(ALICE, "refused").await, "/more");
}

#[tokio::test]
async fn a_wecom_takeover_is_reported_and_followed_by_a_long_pause() {
    let world = World::on(FakeWeComSocket::start().await, USUAL).await;
    world.platform.send_event("enter_chat");
    world.channel_state("up").await;
    let began = Instant::now();
    world.platform.send_event("disconnected_event");
    assert_has(&world.channel_state("misconfigured").await, "another program");
    assert_eq!(world.ask(ALICE, "back").await, "re: back");
    assert!(began.elapsed() >= Duration::from_secs(1), "ten times the longest usual wait");
}

#[tokio::test]
async fn a_wrong_wecom_secret_is_named() {
    let mut world = World::prepare(FakeWeComSocket::start().await, USUAL).await;
    world.edit_config(BOT_SECRET, "a-wrong-secret");
    world.start().await;
    assert_has(&world.channel_state("misconfigured").await, "check bot_id and secret");
}

/// Only the proxy can resolve the channel's host, so an answer proves that all went through it.
#[tokio::test]
async fn a_proxied_channel_goes_only_through_its_proxy_and_nothing_else_does() {
    async fn check(platform: impl FakePlatform, scheme: &str) {
        let (proxy, direct) = (FakeProxy::start().await, FakeFeishu::by_socket().await);
        let tables = format!(
            "[channels.direct]\nkind = 'feishu'\nproxy = 'none'\nallow = '*'\n{}",
            direct.keys()
        );
        let mut world =
            World::prepare(platform, Setup { model: "proxy = 'none'", tables: &tables, ..USUAL })
                .await;
        let keys = world.platform.keys();
        world.edit_config(
            &keys,
            &format!(
                "{}proxy = '{scheme}://{}'\n",
                keys.replace("127.0.0.1", "chat.test"),
                proxy.address
            ),
        );
        world.parlor.env.push(("ALL_PROXY".into(), format!("http://{}", proxy.address)));
        world.start().await;

        assert_eq!(world.ask(ALICE, "hi").await, "re: hi");
        direct.say(ALICE, None, "hi").await;
        eventually("the direct channel's answer", || direct.journal().shown().pop()).await;
        assert_eq!(proxy.hosts(), ["chat.test"]);
    }
    for scheme in ["http", "socks5"] {
        check(FakeTelegram::polling().await, scheme).await;
        check(FakeDiscord::by_gateway().await, scheme).await;
        check(FakeFeishu::by_socket().await, scheme).await;
        check(FakeWeComSocket::start().await, scheme).await;
    }
}

/// The transcript was recorded from WeCom's own SDK.
#[tokio::test]
async fn wecom_frames_hold_all_that_the_official_clients_do() {
    fn covers(ours: &Value, theirs: &Value) -> bool {
        match theirs {
            Value::Object(fields) => fields.iter().all(|(key, value)| covers(&ours[key], value)),
            Value::Array(items) => covers(&ours[0], &items[0]),
            _ => std::mem::discriminant(ours) == std::mem::discriminant(theirs),
        }
    }
    let world = World::on(FakeWeComSocket::start().await, USUAL).await;
    world.parlor.write("workspace/a.txt", "a");
    let question = json!({"question": "Run it?", "options": ["Yes"]});
    let step = parlor_testkit::model::Step::say("[a](file://a.txt)")
        .and_call("request_user_feedback", question);
    world.tell(ALICE, &world.scripted([step])).await;
    world.journal().await_calls("aibot_send_msg", 2).await;
    world.platform.press(ALICE, None, "/help").await;
    world.journal().await_calls("aibot_send_msg", 3).await;

    let vectors = vectors("wecom");
    let steps = vectors["robot_websocket"]["transcript"].as_array().unwrap();
    for frame in steps.iter().filter(|step| step["from"] == "client").map(|step| &step["frame"]) {
        let command = frame["cmd"].as_str().unwrap();
        // Parlor sends no greeting, and changes no card.
        if !["aibot_respond_welcome_msg", "aibot_respond_update_msg"].contains(&command) {
            let ours = world.journal().await_calls(command, 1).await;
            assert!(ours.iter().any(|body| covers(body, &frame["body"])), "{frame}");
        }
    }
}
