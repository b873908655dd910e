//! Presets, `/model`, retries and the fallback.

use std::time::{Duration, Instant};

use parlor_testkit::{
    Parlor,
    model::{Api, Ending, FakeModel, Step},
    telegram::FakeTelegram,
};
use serde_json::{Value, json};

use crate::world::*;

fn thinking(step: Step) -> Step {
    Step { thinking: Some("pondering".into()), ..step }
}

/// The history holds another model's calls, which have none of what each vendor demands.
#[tokio::test]
async fn each_preset_keeps_to_its_providers_rules_and_uses_its_own_cache() {
    let marker = json!({"type": "ephemeral"});
    let details =
        json!([{"type": "reasoning.text", "index": 0, "text": "pondering", "signature": "signed"}]);
    for (preset, api, path, expected) in [
        ("'anthropic'", Api::Anthropic, "/system/0/cache_control", marker.clone()),
        ("'minimax'", Api::Anthropic, "/model", json!("MiniMax-M3")),
        (
            "'openai'",
            Api::Responses,
            "/input/0/content/0/prompt_cache_breakpoint",
            json!({"mode": "explicit"}),
        ),
        (
            "'openai'\napi = 'openai'",
            Api::Chat,
            "/messages/0/content/0/prompt_cache_breakpoint",
            json!({"mode": "explicit"}),
        ),
        ("'DeepSeek'", Api::Chat, "/messages/6/reasoning_content", json!("pondering")),
        ("'kimi-cn'", Api::Chat, "/messages/2/reasoning_content", json!(" ")),
        (
            "'gemini'",
            Api::Chat,
            "/messages/6/tool_calls/1/extra_content/google/thought_signature",
            json!("signed"),
        ),
        ("'qwen'", Api::Chat, "/messages/10/content/0/cache_control", marker.clone()),
        (
            "'openrouter'\nmodel = 'anthropic/claude'",
            Api::Chat,
            "/messages/0/content/0/cache_control",
            marker,
        ),
        (
            "'openrouter'\nmodel = 'other/model'",
            Api::Chat,
            "/messages/6/reasoning_details",
            details,
        ),
        ("'glm'", Api::Chat, "/max_tokens", json!(16_384)),
        ("'ollama'\nmodel = 'local'", Api::Chat, "/max_tokens", json!(8192)),
    ] {
        let mut world = World::prepare(FakeTelegram::polling().await, USUAL).await;
        let keys = world.model.keys(api).split_once('\n').unwrap().1.to_owned();
        world.configure(Setup {
            tables: &format!("[models.other]\nprovider = {preset}\n{keys}"),
            ..USUAL
        });
        world.start().await;
        world
            .ask(ALICE, &world.scripted([Step::run("true"), Step::say("one")].map(thinking)))
            .await;
        world.ask(ALICE, "/model other").await;
        let steps = [Step::run("echo a").and_run("echo b"), Step::say("two")].map(thinking);
        assert_eq!(world.ask(ALICE, &world.scripted(steps)).await, "two", "{preset}");

        let request = world.model.last_request();
        assert_eq!(request.results(), ["a", "b"], "{preset}");
        assert_eq!(
            request.body.pointer(path).unwrap_or(&Value::Null),
            &expected,
            "{preset}: {}",
            request.body
        );
        assert_eq!(
            request.mentions("cache_control") > 0,
            api == Api::Anthropic || path.contains("cache_control"),
            "{preset}"
        );
        assert_eq!(
            request.body["prompt_cache_key"].is_string(),
            preset.starts_with("'openai'"),
            "{preset}"
        );
    }
}

#[test]
fn a_providers_key_alone_is_a_whole_config() {
    for (variable, expected) in [
        ("DEEPSEEK_API_KEY", "No chat"),
        ("KIMI_CN_API_KEY", "price of kimi-k2.6"),
        ("OPENROUTER_API_KEY", "`model` is missing"),
    ] {
        let mut parlor = Parlor::new(BINARY);
        parlor.env.push((variable.into(), "dummy".into()));
        let output = parlor.run(&["check"]).1;
        assert_has(&output, expected);
        assert_lacks(&output, "No model");
    }
}

#[tokio::test]
async fn model_switches_one_session_and_outlasts_new_and_a_restart() {
    let lite = FakeModel::start().await;
    let tables = format!("[models.lite]\n{}model = 'small-1'", lite.keys(Api::Chat));
    let mut world =
        World::with(Setup { access: "allow = [2, 3, -1001]", tables: &tables, ..USUAL }).await;
    world.ask(ALICE, "PLUM").await;
    assert_has(
        &world.ask(ALICE, "/model nonesuch").await,
        "one of: lite (small-1), main (claude-sonnet-5-6)",
    );
    assert_has(&world.ask_in(STRANGER, Some(1), "/model lite").await, "takes tool level");
    assert_has(&world.ask(ALICE, "/model Small-1").await, "now uses lite");

    for words in ["one", "two"] {
        world.ask(ALICE, words).await;
    }
    assert_eq!(
        ["re: PLUM", "Model: small-1"].map(|text| lite.last_request().mentions(text)),
        [1, 1]
    );
    let usage = world.ask(ALICE, "/usage").await;
    assert_has(&usage, "the model changed");
    assert_has(&usage, "2 calls of unknown price");
    world.ask(BOB, "mine is the same").await;

    world.ask(ALICE, "/new").await;
    world.restart().await;
    assert_has(&world.ask(ALICE, "/status").await, "small-1");
    world.ask(ALICE, "/model off").await;
    world.ask(ALICE, "back").await;
    assert_eq!((world.model.requests().len(), lite.requests().len()), (3, 2));
}

#[tokio::test]
async fn the_fallback_takes_over_mid_turn_quietly_and_repeats_nothing() {
    let spare = FakeModel::start().await;
    let tables = format!("[models.fallback]\n{}model = 'spare'", spare.keys(Api::Anthropic));
    let world = World::with(Setup { tables: &tables, ..USUAL }).await;
    let two_then_fine = [Step::status(529, ""), Step::status(429, ""), Step::say("fine")];
    assert_eq!(world.ask(ALICE, &world.scripted(two_then_fine)).await, "fine");

    let failing =
        [Step::status(529, ""), Step::status(429, ""), Step::say("").ending(Ending::Overloaded)];
    let marker =
        world.scripted([thinking(Step::run("echo once >> tally"))].into_iter().chain(failing));
    assert_eq!(world.ask(ALICE, &marker).await, "done");
    assert_eq!(world.parlor.read("workspace/tally"), "once\n");
    assert_eq!(
        [marker.as_str(), "pondering"].map(|text| spare.last_request().mentions(text)),
        [1, 0]
    );

    assert_eq!(world.ask(BOB, "next").await, "re: next");
    assert_eq!((world.model.requests().len(), spare.requests().len()), (7, 2));
    assert_eq!(world.ledger().last().unwrap()["model"], "spare");
    assert_eq!(spare.journal.violations(), [""; 0]);
}

#[tokio::test]
async fn retry_after_is_waited_for_unless_it_is_too_long() {
    let world = World::usual().await;
    let limited =
        |headers: &[_]| Step { headers: headers.into(), ..Step::status(429, "slow down") };
    for headers in
        [&[("retry-after", "1")][..], &[("retry-after-ms", "1000"), ("retry-after", "3600")]]
    {
        let began = Instant::now();
        assert_eq!(
            world.ask(ALICE, &world.scripted([limited(headers), Step::say("served")])).await,
            "served"
        );
        assert!(began.elapsed() >= Duration::from_secs(1));
    }
    for header in [
        ("retry-after", "3600"),
        ("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT"),
        ("x-should-retry", "false"),
    ] {
        assert_has(
            &world.ask(ALICE, &world.scripted([limited(&[header])])).await,
            "not answering (HTTP 429)",
        );
    }
}

#[tokio::test]
async fn reasoning_that_outlasts_the_idle_limit_runs_to_its_end() {
    for api in Api::ALL {
        let world =
            World::with(Setup { api, model: "idle_seconds = 1.5\nattempts = 1", ..USUAL }).await;
        let slow = Step {
            thinking: Some("hm ".repeat(100)),
            pause: Some(Duration::from_millis(100)),
            ..Step::say("at last")
        };
        let began = Instant::now();
        assert_eq!(world.ask(ALICE, &world.scripted([slow])).await, "at last");
        assert!(began.elapsed() > Duration::from_millis(1500));
    }
}

#[tokio::test]
async fn reasoning_that_is_cut_off_is_never_sent_back() {
    for api in Api::ALL {
        let world = World::with(Setup { api, ..USUAL }).await;
        let cut = |ending| thinking(Step::default().ending(ending));
        let steps =
            [Step::say("Early.").and_run("true"), cut(Ending::Dropped), cut(Ending::OutputLimit)];
        assert_has(&world.ask(ALICE, &world.scripted(steps)).await, "Early.");
        assert_eq!(world.ask(ALICE, "next").await, "re: next");
        assert_eq!(world.model.last_request().mentions("pondering"), 0);
    }
}

#[tokio::test]
async fn commentary_goes_back_to_the_model_and_not_to_the_chat() {
    let world = World::with(Setup { api: Api::Responses, ..USUAL }).await;
    let aside = Step { is_commentary: true, ..Step::say("Checking the logs.").and_run("true") };
    assert_eq!(world.ask(ALICE, &world.scripted([aside])).await, "done");
    assert_eq!(world.model.last_request().mentions("\"phase\":\"commentary\""), 1);
}

#[tokio::test]
async fn a_filtered_phrase_from_a_tool_or_from_long_ago_wedges_nothing() {
    for filter in [
        Step::status(400, "Content Exists Risk"),
        Step::status(403, "Your input was flagged"),
        Step::say("I").ending(Ending::Declined),
    ] {
        recovers_from(filter).await;
    }
}

async fn recovers_from(filter: Step) {
    let world = World::usual().await;
    world.parlor.write("workspace/page", "FORBIDDEN");
    world.ask(ALICE, "once said: TABOO").await;
    world.model.whenever(|request| request.mentions("FORBIDDEN") > 0, filter.clone());
    assert_has(&world.ask(ALICE, &world.scripted([Step::run("cat page")])).await, "left out");
    assert_eq!(world.model.requests().len(), 3, "no identical retry");
    assert_eq!(world.ask(ALICE, "harmless").await, "re: harmless");
    assert_eq!(
        ["TABOO", "had already run"].map(|text| world.model.last_request().mentions(text)),
        [2, 1]
    );

    // The provider now objects to what it once took.
    world.model.whenever(|request| request.mentions("TABOO") > 0, filter);
    assert_has(&world.ask(ALICE, "first try").await, "left out");
    assert_has(
        &world.ask(ALICE, "second try").await,
        "re: second try\n\nThe model's provider keeps rejecting",
    );
    assert_eq!(world.ask(ALICE, "third").await, "re: third");
}

#[tokio::test]
async fn a_provider_that_refuses_everything_for_a_while_costs_no_history() {
    let world = World::usual().await;
    world
        .ask(ALICE, &format!("{} {}", world.scripted([Step::say("ok")]), "PLUM ".repeat(2000)))
        .await;
    for refusal in ["unknown model", "prompt is too long"] {
        world.model.whenever(|_| true, Step::status(400, refusal));
        for _ in 0..3 {
            assert_has(&world.ask(ALICE, "hello?").await, "left out");
        }
    }
    world.model.forget_rules();
    world.ask(ALICE, "and now?").await;
    assert_eq!(world.model.last_request().mentions("PLUM"), 2000);
}

#[tokio::test]
async fn a_fallback_that_is_broken_or_too_small_does_not_keep_people_from_the_main_model() {
    let spare = FakeModel::start().await;
    spare.whenever(|_| true, Step::status(401, "bad key"));
    let keys = spare.keys(Api::Anthropic);
    let tables = format!("[models.fallback]\n{keys}model = 'spare'\ncontext_tokens = 8000");
    let world = World::with(Setup { tables: &tables, ..USUAL }).await;
    let overloaded = world.scripted(vec![Step::status(529, "Overloaded"); 3]);
    assert_has(&world.ask(ALICE, &overloaded).await, "refused access");
    assert_eq!(world.ask(BOB, "hello").await, "re: hello");

    let calls = spare.requests().len();
    let steps = vec![Step::status(529, "Overloaded"); 3].into_iter().chain([Step::say("back")]);
    let long = format!("{} {}", world.scripted(steps), "word ".repeat(8000));
    assert_eq!(world.ask(BOB, &long).await, "back");
    assert_eq!(spare.requests().len(), calls);
}
