use parlor_testkit::{
    FakePlatform, TlsFront, client, eventually,
    feishu::FakeFeishu,
    model::{Gate, Step},
    telegram::{FakeTelegram, SECRET_HEADER, WEBHOOK_SECRET, bot, refusal},
};
use serde_json::json;

use crate::world::*;

#[tokio::test]
async fn odd_updates_are_skipped_and_confirmed() {
    for telegram in [FakeTelegram::polling().await, FakeTelegram::by_webhook().await] {
        let world = World::on(telegram.clone(), USUAL).await;
        world.tell(ALICE, "before").await;
        telegram.offer(json!({"future_update": {"x": 1}})).await;
        telegram.offer(json!({"message": {"message_id": "mistyped", "text": "odd"}})).await;
        world.tell(ALICE, "after").await;
        telegram.offer(json!({"message": {}})).await;

        assert_eq!(world.answers(ALICE, 2).await, ["re: before", "re: after"]);
        eventually("the offset to move on", || (telegram.unconfirmed() == 0).then_some(())).await;
        assert_has(&world.parlor.log(), "skipped an unreadable update");
    }
}

#[tokio::test]
async fn an_update_that_comes_again_is_answered_once() {
    let mut world = World::on(FakeTelegram::by_webhook().await, USUAL).await;
    let update =
        json!({"update_id": 900_000, "message": world.platform.message(ALICE, None, "once")});
    world.platform.offer(update.clone()).await;
    world.answers(ALICE, 1).await;
    world.restart().await;
    world.platform.offer(update).await;
    assert_eq!(world.ask(ALICE, "with a lower number").await, "re: with a lower number");
}

#[tokio::test]
async fn a_stalled_poll_is_abandoned_and_shows_as_down_while_sends_work() {
    let world = World::usual().await;
    let gate = Gate::default();
    let marker = world.scripted([Step::say("late").behind(&gate)]);
    world.tell(ALICE, &marker).await;
    world.model.request_for(&marker).await;
    world.channel_state("up").await;

    world.journal().hang("getupdates", 2);
    assert_has(&world.channel_state("down").await, "timed out");
    gate.open();
    assert_eq!(world.answers(ALICE, 1).await, ["late"]);
    world.channel_state("down").await;

    assert_eq!(world.ask(ALICE, "back").await, "re: back");
    world.channel_state("up").await;
}

#[tokio::test]
async fn a_refused_channel_names_its_fix_and_stops_no_other() {
    for (call, status, description, fix) in [
        ("getme", 401, "Unauthorized", "@BotFather"),
        ("getupdates", 409, "Conflict: terminated by other getUpdates request", "another program"),
        (
            "getupdates",
            409,
            "Conflict: can't use getUpdates method while webhook is active",
            "deleteWebhook",
        ),
    ] {
        let telegram = FakeTelegram::polling().await;
        telegram.journal().refuse(call, 10_000, status, refusal(status, description));
        let tables = format!("[channels.telegram]\n{}allow = [2]", telegram.keys());
        let began = std::time::Instant::now();
        let world =
            World::on(FakeFeishu::by_webhook().await, Setup { tables: &tables, ..USUAL }).await;

        let attempts = telegram.journal().await_calls(call, 3).await.len();
        assert!(began.elapsed().as_millis() >= 100 * (attempts as u128 - 1), "retries are paced");
        assert_has(&world.ask(OWNER, "/status").await, fix);
        assert_lacks(&world.ask(ALICE, "/status").await, fix);

        telegram.journal().heal();
        telegram.say(ALICE, None, "healed").await;
        assert_eq!(telegram.journal().await_texts("2", 1).await, ["re: healed"]);
    }
}

#[tokio::test]
async fn a_rejected_command_menu_does_not_stop_chat() {
    let telegram = FakeTelegram::polling().await;
    telegram.journal().refuse(
        "setmycommands",
        1,
        400,
        refusal(400, "Bad Request: BOT_COMMANDS_TOO_MUCH"),
    );
    let world = World::on(telegram, USUAL).await;
    world.journal().await_calls("setmycommands", 1).await;
    assert_eq!(world.ask(ALICE, "hi").await, "re: hi");
}

#[tokio::test]
async fn a_topic_has_its_own_history_and_a_reply_chain_does_not() {
    let world = World::usual().await;
    let telegram = &world.platform;
    world.ask_in(ALICE, Some(1), "main").await;

    let mut in_chain = telegram.mention(ALICE, 1, "chain");
    in_chain["message_thread_id"] = json!(400);
    telegram.send(in_chain).await;
    assert!(world.model.request_for("chain").await.mentions("main") > 0);
    world.journal().await_texts("-1001", 2).await;

    let gate = Gate::default();
    let marker = world.scripted([Step::say(&"word ".repeat(1000)).behind(&gate)]);
    let mut in_topic = telegram.mention(ALICE, 1, &marker);
    (in_topic["message_thread_id"], in_topic["is_topic_message"]) = (json!(77), json!(true));
    telegram.send(in_topic).await;
    let typing = || {
        world
            .journal()
            .calls("sendchataction")
            .into_iter()
            .find(|call| call["message_thread_id"] == 77)
    };
    eventually("typing in the topic", typing).await;
    gate.open();

    world.journal().await_texts("-1001", 4).await;
    let threads: Vec<_> = world.journal().shown().into_iter().map(|shown| shown.thread).collect();
    assert_eq!(json!(threads), json!([null, null, "77", "77"]));
    assert_eq!(world.model.request_for(&marker).await.mentions("re: main"), 0);
}

#[tokio::test]
async fn only_what_is_meant_for_us_starts_a_turn() {
    let world =
        World::with(Setup { access: "allow = ['*']", channel: "binding = 'chat'", ..USUAL }).await;
    let telegram = &world.platform;
    let with_entity = |text: &str, kind: &str, offset: usize, length: usize| {
        let mut message = telegram.message(ALICE, Some(1), text);
        message["entities"] = json!([{"type": kind, "offset": offset, "length": length}]);
        message
    };
    let mut from_a_bot = telegram.mention(ALICE, 1, "loop");
    from_a_bot["from"]["is_bot"] = json!(true);
    let mut photo = telegram.mention(ALICE, 1, "what is this");
    let caption = photo.as_object_mut().unwrap();
    for (key, as_caption) in [("text", "caption"), ("entities", "caption_entities")] {
        let value = caption.remove(key).unwrap();
        caption.insert(as_caption.into(), value);
    }
    photo["photo"] = json!([{"file_id": "a", "width": 90}]);
    let mut reply = telegram.message(ALICE, Some(1), "and then");
    reply["reply_to_message"] =
        json!({"message_id": 1, "from": bot(), "chat": reply["chat"], "text": "earlier"});

    for message in [
        with_entity("@all lunch", "mention", 0, 4),
        with_entity("@demo_bot2 hi", "mention", 0, 10),
        with_entity("type @demo_bot", "code", 5, 9),
        with_entity("/new@other_bot", "bot_command", 0, 14),
        from_a_bot,
        with_entity("你好👋 @demo_bot", "mention", 5, 9),
        photo,
        reply,
    ] {
        telegram.send(message).await;
    }
    world.journal().await_texts("-1001", 3).await;
    let words: Vec<_> =
        world.model.requests().iter().map(|request| request.words().to_owned()).collect();
    let photo = "what is this\n[`Image` was attached, and could not be fetched.]";
    assert_eq!(words, ["你好👋", photo, "and then\n[Quoting Demo:]\n> earlier"]);
}

#[tokio::test]
async fn a_webhook_waits_until_our_own_name_is_known() {
    let telegram = FakeTelegram::by_webhook().await;
    telegram.journal().refuse("getme", 8, 502, json!("Bad Gateway"));
    let world = World::on(telegram, USUAL).await;
    assert_eq!(world.ask_in(ALICE, Some(1), "early").await, "re: early");
}

#[tokio::test]
async fn a_rate_limit_pauses_one_chat_and_repeats_only_the_refused_part() {
    let world = World::usual().await;
    let mut limited = refusal(429, "Too Many Requests: retry after 3");
    limited["parameters"] = json!({"retry_after": 3});
    world.journal().pass("sendmessage", 1);
    world.journal().refuse("sendmessage", 1, 429, limited);
    let answer = ["a", "b", "c"].map(|letter| letter.repeat(3000));
    world.tell(ALICE, &world.scripted([Step::say(&answer.join("\n\n"))])).await;

    world.journal().await_calls("sendmessage", 2).await;
    let refused_at = std::time::Instant::now();
    assert_eq!(world.ask(BOB, "meanwhile").await, "re: meanwhile");
    assert_eq!(world.answers(ALICE, 3).await, answer);
    assert!(refused_at.elapsed().as_secs() >= 3);
    assert_eq!(world.journal().shown()[1].text, "re: meanwhile");
}

#[tokio::test]
async fn refused_markup_is_sent_again_as_plain_text() {
    let world = World::usual().await;
    world.journal().refuse(
        "sendmessage",
        1,
        400,
        refusal(400, "Bad Request: can't parse entities: x"),
    );
    let answer =
        world.ask(ALICE, &world.scripted([Step::say("**See** [this](https://example.com)")])).await;
    assert_eq!(answer, "See this (https://example.com)");
    let sends = world.journal().calls("sendmessage");
    assert_eq!(sends[0]["text"], "<b>See</b> <a href=\"https://example.com\">this</a>");
    assert!(sends[1]["parse_mode"].is_null());
}

#[tokio::test]
async fn a_refused_group_answer_is_kept_for_the_group_and_never_sent_in_private() {
    let world = World::usual().await;
    world.journal().refuse("sendmessage", 1, 403, refusal(403, "Forbidden: not enough rights"));
    assert_has(&world.ask_in(ALICE, Some(1), "hello").await, "/more");
    assert_has(&world.ask(ALICE, "/more").await, "Nothing is waiting");
    assert_eq!(world.ask_in(ALICE, Some(1), "/more").await, "re: hello");
    assert_has(&world.ask_in(ALICE, Some(1), "/more").await, "Nothing is waiting");
}

#[tokio::test]
async fn a_group_keeps_its_admission_and_history_under_a_new_id() {
    let world = World::with(Setup { access: "allow = [-1001]", ..USUAL }).await;
    let mut upgraded = refusal(400, "Bad Request: group chat was upgraded to a supergroup chat");
    upgraded["parameters"] = json!({"migrate_to_chat_id": -1002});
    world.journal().refuse("sendmessage", 1, 400, upgraded);
    world.platform.say(ALICE, Some(1), "before").await;
    assert_eq!(world.journal().await_texts("-1002", 1).await, ["re: before"]);

    let mut moved = world.platform.message(ALICE, Some(1), "");
    moved["migrate_to_chat_id"] = json!(-1002);
    world.platform.send(moved).await;
    assert_eq!(world.ask_in(ALICE, Some(2), "after").await, "re: after");
    assert_eq!(world.model.last_request().mentions("re: before"), 1);
}

#[tokio::test]
async fn the_webhook_registers_itself_and_needs_its_secret() {
    let setup = Setup { top: "server.public_url = 'https://bot.example/'", ..USUAL };
    let world = World::on(FakeTelegram::by_webhook().await, setup).await;
    let registration = &world.journal().await_calls("setwebhook", 1).await[0];
    assert_eq!(registration["url"], "https://bot.example/channels/telegram");
    assert_eq!(registration["secret_token"], WEBHOOK_SECRET);

    let update =
        json!({"update_id": 5000, "message": world.platform.message(ALICE, None, "forged")});
    for (header, secret) in
        [("X-Other", WEBHOOK_SECRET), (SECRET_HEADER, ""), (SECRET_HEADER, &WEBHOOK_SECRET[1..])]
    {
        let response =
            client().post(world.channel_url()).header(header, secret).json(&update).send().await;
        assert_eq!(response.unwrap().status(), 401);
    }
    assert_eq!(world.ask(ALICE, "real").await, "re: real");
}

#[tokio::test]
async fn tls_needs_a_trusted_certificate_for_the_right_name() {
    for (name, trusted, complaint) in [
        ("127.0.0.1", true, None),
        ("other.example", true, Some("not valid for name")),
        ("127.0.0.1", false, Some("invalid peer certificate")),
    ] {
        let mut world = World::prepare(FakeTelegram::polling().await, USUAL).await;
        let fake = &world.platform.url;
        let (front, another) =
            (TlsFront::before(fake, name).await, TlsFront::before(fake, name).await);
        let roots = world.parlor.write(
            "roots.pem",
            if trusted { front.certificate_pem } else { another.certificate_pem },
        );
        world.parlor.env.push(("SSL_CERT_FILE".into(), roots.display().to_string()));
        world.edit_config(fake, &front.url);
        world.start().await;
        match complaint {
            Some(complaint) => assert_has(&world.channel_state("down").await, complaint),
            None => assert_eq!(world.ask(ALICE, "hi").await, "re: hi"),
        }
    }
}
