//! Files and quotations on their way in, and files on their way out.

use parlor_testkit::{
    FakePlatform, eventually,
    feishu::FakeFeishu,
    model::{Block, Request, Step},
    telegram::{FakeTelegram, refusal},
};
use serde_json::{Value, json};

use crate::{images::small_png, world::*};

/// The paths that the model was given, oldest first.
pub fn attached(request: &Request) -> Vec<String> {
    let path = |block: &Block| match block {
        Block::User(text) => {
            Some(text.split_once("[Attached: ")?.1.trim_end_matches(']').to_owned())
        }
        _ => None,
    };
    request.blocks.iter().filter_map(path).collect()
}

fn photo(platform: &FakeTelegram, mut message: Value, bytes: &[u8]) -> Value {
    let fields = message.as_object_mut().unwrap();
    for (from, to) in [("text", "caption"), ("entities", "caption_entities")] {
        fields.remove(from).map(|value| fields.insert(to.into(), value));
    }
    message["photo"] = json!([{"file_id": platform.journal().stock("photo", bytes), "width": 9}]);
    message
}

#[tokio::test]
async fn an_album_is_one_turn_though_only_one_item_mentions_the_bot() {
    let world = World::usual().await;
    let platform = &world.platform;
    for message in [
        platform.message(ALICE, Some(1), "FIRST"),
        platform.mention(ALICE, 1, ""),
        platform.message(ALICE, Some(1), "THIRD"),
    ] {
        let mut item = photo(platform, message, &small_png());
        item["media_group_id"] = json!("7");
        platform.send(item).await;
    }
    world.journal().await_texts("-1001", 1).await;
    let [request] = &world.model.requests()[..] else { panic!("not one call") };
    assert_eq!(
        (request.images().len(), request.mentions("FIRST"), request.mentions("THIRD")),
        (3, 1, 1)
    );
}

#[tokio::test]
async fn a_damaged_image_is_explained_and_the_words_are_still_answered() {
    let world = World::usual().await;
    let message = world.platform.message(ALICE, None, "what is this?");
    world.platform.send(photo(&world.platform, message, &small_png()[..60])).await;
    let answer = &world.answers(ALICE, 1).await[0];
    assert!(answer.contains("re: what is this?") && answer.contains("damaged"), "{answer}");
    assert_eq!(world.model.last_request().images().len(), 0);
}

#[tokio::test]
async fn a_text_only_model_is_never_sent_a_photo() {
    let world = World::with(Setup { model: "images = false", ..USUAL }).await;
    world.platform.send_file(ALICE, "a.png", &small_png()).await;
    assert_has(&world.answers(ALICE, 1).await[0], "could not be shown an image");
    assert_eq!(world.model.last_request().images().len(), 0);
}

#[tokio::test]
async fn a_strangers_file_is_never_fetched() {
    let world = World::usual().await;
    world.platform.send_file(STRANGER, "a.txt", b"x").await;
    assert_has(&world.answers(STRANGER, 1).await[0], "/pair");
    assert!(world.journal().calls("getfile").is_empty());
}

#[tokio::test]
async fn voice_is_transcribed_once_an_endpoint_is_configured() {
    let mut world = World::usual().await;
    let speak = async |world: &World| {
        let mut message = world.platform.message(ALICE, None, "");
        message["voice"] = json!({"file_id": world.journal().stock("voice", b"OggSgood morning")});
        world.platform.send(message).await;
    };
    speak(&world).await;
    assert_has(&world.answers(ALICE, 1).await[0], "[transcription]");

    world.configure(Setup {
        tables: &format!("[transcription]\n{}", world.model.transcription_keys()),
        ..USUAL
    });
    world.restart().await;
    speak(&world).await;
    assert_has(&world.answers(ALICE, 2).await[1], "good morning");
    assert_eq!(world.ledger()[1]["purpose"], "transcription");

    world.edit_config("[transcription]", "[budget]\nuser_daily_tokens = 1\n[transcription]");
    world.restart().await;
    speak(&world).await;
    assert_has(&world.answers(ALICE, 3).await[2], "budget");
    assert_eq!(world.ledger().len(), 3);
}

#[tokio::test]
async fn a_quoted_photo_reaches_the_model_with_its_author() {
    let world = World::usual().await;
    let mut message = world.platform.mention(ALICE, 1, "");
    message["reply_to_message"] =
        photo(&world.platform, world.platform.message(BOB, Some(1), "our logo"), &small_png());
    world.platform.send(message).await;
    let request = world.model.request_for("[Quoting User3:]\n> our logo").await;
    assert_eq!(request.images().len(), 1);
}

#[tokio::test]
async fn feishu_looks_up_quotations_bundles_and_names() {
    let world = World::on(FakeFeishu::by_socket().await, USUAL).await;
    let (platform, mut earlier) = (&world.platform, world.platform.message(BOB, Some(1), ""));
    let image = world.journal().stock("image", &small_png());
    let post = json!({"title": "Plan", "content": [[{"tag": "text", "text": "ship it"}, {"tag": "img", "image_key": image}]]});
    (earlier["message"]["message_type"], earlier["message"]["content"]) =
        (json!("post"), json!(post.to_string()));
    earlier["message"]["mentions"] = Value::Null;
    platform.send(&earlier).await;

    for (parent, expected) in [
        (&earlier["message"]["message_id"], "[Quoting Name of ou_3:]\n> Plan\n> ship it"),
        (&json!("om_gone"), "cannot see"),
    ] {
        let mut reply = platform.message(ALICE, Some(1), "and this?");
        reply["message"]["parent_id"] = parent.clone();
        platform.send(&reply).await;
        let request = world.model.request_for(expected).await;
        assert!(request.images().len() == 1 && request.mentions("Name of ou_2 #ou_2") > 0);
    }
    assert_eq!(world.journal().calls("user").len(), 2, "names are cached");

    let mut in_thread = platform.message(ALICE, Some(1), "sum up");
    in_thread["message"]["thread_id"] = json!("omt_1");
    in_thread["message"]["root_id"] = earlier["message"]["message_id"].clone();
    platform.send(&in_thread).await;
    world.model.request_for("sum up\n[Quoting Name of ou_3:]").await;

    let mut bundle = platform.message(ALICE, None, "");
    bundle["message"]["message_type"] = json!("merge_forward");
    bundle["forwards"] =
        json!([platform.message(BOB, None, "one"), platform.message(ALICE, None, "two")]);
    platform.send(&bundle).await;
    world.model.request_for("> Name of ou_3: one\n> Name of ou_2: two").await;
}

#[tokio::test]
async fn a_linked_page_is_read_only_for_those_who_may_read_it() {
    let world = World::on(FakeFeishu::by_webhook().await, USUAL).await;
    world.platform.share_page("Plan1", ALICE, "SALARIES");
    for kind in ["docx", "wiki"] {
        let link = format!("see https://team.feishu.cn/{kind}/Plan1?from=x");
        assert_has(&world.ask(ALICE, &link).await, "SALARIES");
        assert_has(&world.ask(BOB, &link).await, "cannot be read");
    }
    assert_eq!(world.journal().calls("page").len(), 2);
}

#[tokio::test]
async fn only_files_that_the_sender_may_read_are_sent() {
    let world = World::with(Setup { access: "allow = ['*', '<2>']", ..USUAL }).await;
    let plan = world.parlor.write("workspace/plan.txt", "plan");
    let config = world.parlor.path("config.toml");
    std::os::unix::fs::symlink(&config, world.parlor.path("workspace/link")).unwrap();
    for (user, path) in [
        (STRANGER, plan.as_path()),
        (ALICE, &config),
        (ALICE, "link".as_ref()),
        (ALICE, "missing".as_ref()),
    ] {
        let answer = Step::say(&format!("[it](file://{})", path.display()));
        assert_has(&world.ask(user, &world.scripted([answer])).await, "I could not send");
    }
    assert_eq!(world.journal().files(), []);

    world
        .ask(ALICE, &world.scripted([Step::say("Here.\nMEDIA: plan.txt\n```\nMEDIA: link\n```")]))
        .await;
    let files =
        eventually("the file", || Some(world.journal().files()).filter(|files| !files.is_empty()))
            .await;
    assert_eq!((files.len(), &files[0].bytes[..]), (1, &b"plan"[..]));
}

#[tokio::test]
async fn an_upload_outlasts_a_crash_and_one_that_fails_is_told_to_the_chat_and_the_agent() {
    let mut world = World::usual().await;
    world.parlor.write("workspace/a.txt", "first");
    world.journal().hang("senddocument", 1);
    world.ask(ALICE, &world.scripted([Step::say("[a](file://a.txt)")])).await;
    world.journal().await_calls("senddocument", 1).await;
    world.kill();
    world.parlor.write("workspace/a.txt", "changed");
    world.start().await;
    assert_eq!(eventually("the file", || world.journal().files().pop()).await.bytes, b"first");

    world.journal().refuse("senddocument", 1, 400, refusal(400, "Bad Request: no rights"));
    world.tell(ALICE, &world.scripted([Step::say("[a](file://a.txt)")])).await;
    assert_has(&world.answers(ALICE, 3).await[2], "I could not send a.txt");
    world.ask(ALICE, "and now?").await;
    assert_eq!(world.model.last_request().mentions("no rights"), 1);
}

#[tokio::test]
async fn a_forward_on_discord_brings_its_text_and_its_files() {
    let world = World::on(parlor_testkit::discord::FakeDiscord::by_gateway().await, USUAL).await;
    let url = format!(
        "{}/attachments/{}",
        world.platform.url,
        world.journal().stock("a.png", &small_png())
    );
    let mut message = world.platform.message(ALICE, None, "");
    message["message_snapshots"] =
        json!([{"message": {"content": "our logo", "attachments": [{"url": url}]}}]);
    world.platform.dispatch("MESSAGE_CREATE", message).await;
    assert_eq!(world.model.request_for("> our logo").await.images().len(), 1);
}

#[tokio::test]
async fn an_old_photo_gives_way_to_its_path() {
    let world = World::usual().await;
    world.platform.send_file(ALICE, "a.png", &small_png()).await;
    world.answers(ALICE, 1).await;
    for _ in 0..8 {
        world.ask(ALICE, "go on").await;
    }
    let request = world.model.last_request();
    assert_eq!((request.images().len(), attached(&request).len()), (0, 1));
}

#[tokio::test]
async fn an_interruption_does_not_lose_a_message_whose_file_is_still_coming() {
    let world = World::usual().await;
    world.ask(ALICE, "/queue interrupt").await;
    let mut limit = refusal(429, "Too Many Requests");
    limit["parameters"] = json!({"retry_after": 1});
    world.journal().refuse("getfile", 1, 429, limit);
    world.platform.send_file(ALICE, "a.txt", b"x").await;
    world.journal().await_calls("getfile", 1).await;
    world.tell(ALICE, "sum it up").await;
    assert_eq!(attached(&world.model.request_for("sum it up").await).len(), 1);
}
