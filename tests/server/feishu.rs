use parlor_testkit::{
    FakePlatform,
    feishu::{APP_ID, APP_SECRET, FakeFeishu},
    model::{Gate, Step},
};
use serde_json::{Value, json};

use crate::world::*;

async fn world() -> World<FakeFeishu> {
    World::on(FakeFeishu::by_webhook().await, USUAL).await
}

#[tokio::test]
async fn every_webhook_vector_has_its_expected_reading() {
    let (vectors, feishu) = (vectors("feishu"), FakeFeishu::by_webhook().await);
    let Value::Object(config) = &vectors["config"] else { panic!() };
    let keys = format!(
        "kind = 'lark'\napp_id = '{APP_ID}'\napp_secret = '{APP_SECRET}'\napi_base = '{}'\nallow = '*'\nverification_token = {}",
        feishu.url, config["verification_token"]
    );
    let tables = format!(
        "[channels.plain]\n{keys}\n[channels.keyed]\n{keys}\nencrypt_key = {}",
        config["encrypt_key"]
    );
    let world = World::on(feishu, Setup { tables: &tables, ..USUAL }).await;
    let post = async |case: &Value| {
        let channel = if case["encrypt_key_configured"] == true { "keyed" } else { "plain" };
        replay(&world.parlor.url(&format!("/channels/{channel}")), case).await
    };

    let (accepted, others): (Vec<_>, Vec<_>) =
        vectors["webhook"].as_array().unwrap().iter().partition(|case| case["expect"] == "accept");
    for case in others {
        let refusal = json!({"ok": false, "error": "unauthorized"});
        let expected = if case["expect"] == "reject" {
            (401, refusal.to_string())
        } else {
            (200, case["response"].to_string())
        };
        assert_eq!(post(case).await, expected, "{}", case["name"]);
    }
    world.ask(ALICE, "first").await;
    assert_eq!(world.model.requests().len(), 1);

    for case in accepted {
        assert_eq!(post(case).await.0, 200, "{}", case["name"]);
    }
    world.journal().await_calls("send", 3).await;
}

#[tokio::test]
async fn a_redelivery_under_a_new_event_id_is_acknowledged_and_answered_once() {
    let (mut world, gate) = (world().await, Gate::default());
    let marker = world.scripted([Step::say("the answer").behind(&gate)]);
    let event = world.platform.message(ALICE, None, &marker);
    world.platform.send(&event).await;
    world.model.request_for(&marker).await;
    world.platform.send(&event).await;
    gate.open();
    world.answers(ALICE, 1).await;

    world.restart().await;
    world.platform.send(&event).await;
    world.platform.emit("im.chat.updated_v1", &json!({})).await;
    world.platform.emit("im.message.receive_v1", &json!({"message": 7})).await;
    assert_eq!(world.ask(ALICE, "next").await, "re: next");
    assert_eq!(world.model.requests().len(), 2);
}

#[tokio::test]
async fn an_expired_token_is_replaced_and_health_checks_cost_no_calls() {
    let world = world().await;
    world.channel_state("up").await;
    world.ask(ALICE, "one").await;
    let calls = world.journal().call_count();
    for _ in 0..5 {
        world.channel_state("up").await;
    }
    assert_eq!(world.journal().call_count(), calls);

    world.platform.expire_token();
    assert_eq!(world.ask(ALICE, "two").await, "re: two");
    assert_eq!((world.journal().calls("token").len(), world.journal().calls("send").len()), (2, 3));
    assert_lacks(&world.parlor.log(), "could not send");
}

#[tokio::test]
async fn token_failures_from_the_start_are_retried_until_they_pass() {
    let feishu = FakeFeishu::by_webhook().await;
    feishu.journal().refuse("token", 20, 500, json!({"code": 1, "msg": "internal error"}));
    let world = World::on(feishu, USUAL).await;
    assert_has(&world.channel_state("down").await, "internal error");
    assert_eq!(world.ask_in(ALICE, Some(1), "early").await, "re: early");
    world.channel_state("up").await;
}

#[tokio::test]
async fn a_thread_has_its_own_history_and_a_quotation_does_not() {
    let world = world().await;
    world.ask_in(ALICE, Some(1), "main").await;
    let mut quoting = world.platform.message(ALICE, Some(1), "quoting");
    (quoting["message"]["root_id"], quoting["message"]["parent_id"]) =
        (json!("om_0"), json!("om_0"));
    world.platform.send(&quoting).await;
    assert_eq!(world.model.request_for("quoting").await.mentions("re: main"), 1);
    world.journal().await_texts("oc_group_1", 2).await;

    let marker = world.scripted([Step::say(&"word ".repeat(5000))]);
    let mut in_thread = world.platform.message(ALICE, Some(1), &marker);
    in_thread["message"]["thread_id"] = json!("omt_7");
    world.platform.send(&in_thread).await;
    world.journal().await_texts("oc_group_1", 4).await;
    let threads: Vec<_> = world.journal().shown().into_iter().map(|shown| shown.thread).collect();
    assert_eq!(json!(threads), json!([null, null, "omt_7", "omt_7"]));
    assert_eq!(world.model.last_request().mentions("re: main"), 0);
}

#[tokio::test]
async fn only_mentions_of_our_id_and_replies_to_us_start_a_turn() {
    let world = world().await;
    let feishu = &world.platform;
    world.ask_in(ALICE, Some(1), "first").await;
    let without_mention = |words: &str, parent: Option<String>| {
        let mut event = feishu.message(ALICE, Some(1), "");
        event["message"]["content"] = json!(json!({"text": words}).to_string());
        (event["message"]["mentions"], event["message"]["parent_id"]) =
            (Value::Null, json!(parent));
        event
    };
    let mut namesake = feishu.message(ALICE, Some(1), "for a guest");
    namesake["message"]["mentions"][0] =
        json!({"key": "@_user_1", "id": {"open_id": "ou_guest"}, "name": "Helper"});
    let mut from_a_bot = feishu.message(ALICE, Some(1), "loop");
    from_a_bot["sender"]["sender_type"] = json!("bot");
    let to_a_person =
        without_mention("agreed", namesake["message"]["message_id"].as_str().map(Into::into));
    let to_us = without_mention("and then", feishu.a_bot_message());

    for event in [without_mention("@_all lunch", None), namesake, from_a_bot, to_a_person, to_us] {
        feishu.send(&event).await;
    }
    world.model.request_for("and then").await;
    assert_eq!(world.model.requests().len(), 2);
}

#[tokio::test]
async fn a_refused_post_falls_back_and_a_retry_keeps_its_uuid() {
    let world = world().await;
    world.journal().refuse("send", 1, 400, json!({"code": 230_020, "msg": "rate limited"}));
    world.journal().refuse("send", 1, 400, json!({"code": 230_011, "msg": "recalled"}));
    world.journal().refuse("send", 1, 400, json!({"code": 230_099, "msg": "11310"}));
    world.journal().refuse("send", 1, 400, json!({"code": 230_011, "msg": "recalled"}));
    assert_eq!(world.ask_in(ALICE, Some(1), "hi").await, "re: hi");
    let sends = world.journal().calls("send");
    assert_eq!(sends[0]["uuid"], sends[1]["uuid"]);
    assert_eq!(
        json!([sends[4]["msg_type"], sends[4]["receive_id"]]),
        json!(["text", "oc_group_1"])
    );
}
