use parlor_testkit::{
    FakePlatform, Parlor, client,
    model::{Api, FakeModel, KEY},
    telegram::{FakeTelegram, TOKEN},
};

use crate::world::*;

#[tokio::test]
async fn two_keys_in_the_environment_make_a_working_bot() {
    for (api, prefix) in [(Api::Anthropic, "ANTHROPIC"), (Api::Chat, "OPENAI")] {
        let (mut parlor, telegram, model) =
            (Parlor::new(BINARY), FakeTelegram::polling().await, FakeModel::start().await);
        parlor.env.extend([
            (format!("{prefix}_API_KEY"), format!("{KEY}\r")),
            (format!("{prefix}_BASE_URL"), model.base_url(api)),
            ("TELEGRAM_BOT_TOKEN".into(), TOKEN.into()),
            ("TELEGRAM_API_BASE".into(), telegram.url.clone()),
            ("TELEGRAM_ALLOW".into(), "2, 3".into()),
            ("DISCORD_BOT_TOKEN".into(), String::new()),
        ]);
        parlor.start().await;
        let log = parlor.log();
        let pair = log.lines().find_map(|line| {
            line.strip_prefix("To become the owner on telegram, send the bot this in private: ")
        });
        telegram.say(OWNER, None, pair.unwrap()).await;
        for (user, count) in [(OWNER, 2), (BOB, 1)] {
            telegram.say(user, None, "hello").await;
            assert_eq!(
                telegram.journal().await_texts(&user.to_string(), count).await.pop().unwrap(),
                "re: hello"
            );
        }
        assert!(parlor.path("data/workspaces/default").is_dir());
    }
}

#[tokio::test]
async fn with_nothing_set_it_starts_and_says_what_is_missing() {
    let mut parlor = Parlor::new(BINARY);
    parlor.start().await;
    assert_has(&parlor.log(), "No model is configured: set ANTHROPIC_API_KEY or OPENAI_API_KEY");
    assert_has(&parlor.log(), "TELEGRAM_BOT_TOKEN");
    let token = parlor.read("data/control-token");
    assert!(parlor.terminate().await.success());

    parlor.start().await;
    let health =
        client().get(parlor.url("/healthz")).bearer_auth(token.trim()).send().await.unwrap();
    assert_has(&health.text().await.unwrap(), "version");
    assert_lacks(&parlor.log(), token.trim());
}

#[tokio::test]
async fn with_no_model_people_are_told_so() {
    let mut world = World::prepare(FakeTelegram::polling().await, USUAL).await;
    world.edit_config(&format!("[models.main]\n{}", world.model.keys(Api::Anthropic)), "");
    world.start().await;
    assert_has(&world.ask(ALICE, "hello").await, "No model is configured");
}

/// sled's statistics would take 21 MB, were it not for a feature in `Cargo.toml`.
#[tokio::test]
async fn an_idle_server_holds_little_memory_of_its_own() {
    let world = World::usual().await;
    world.ask(ALICE, "hello").await;
    assert!(world.memory_kilobytes("RssAnon") < 12_000);
}

#[test]
fn a_mistake_names_its_file_line_and_key() {
    let mut parlor = Parlor::new(BINARY);
    parlor.env.push(("SET".into(), "dummy-token-2".into()));
    let telegram = "[channels.telegram]\ntoken = 'dummy-token-1'\n";
    for (config, expected) in [
        ("\ndata_dri = 'x'", "bot.toml:2: data_dri: unknown key; did you mean `data_dir`?"),
        ("[server]\nlisten = 'nowhere'", "bot.toml:2: server.listen: invalid socket address"),
        (
            "[limits]\nzzz = 1",
            "bot.toml:2: limits.zzz: unknown key; expected one of: turns, commands",
        ),
        ("[limits]\nturns = 0", "bot.toml:2: limits.turns: invalid value"),
        (
            "[models.main]\nApi = 'openai'",
            "bot.toml:2: models.main.Api: unknown key; did you mean `api`?",
        ),
        (
            "[models.main]\napi = 'antropic'",
            "bot.toml:2: models.main.api: unknown value; did you mean `anthropic`?",
        ),
        ("\n[models.main]\napi = 'openai'", "bot.toml:2: models.main: `api_key` is missing"),
        (
            "[models.best]\napi = 'openai'",
            "bot.toml:1: models.best: one model must be named `main`",
        ),
        ("[hooks]\ntoken = '${UNSET}'", "bot.toml:2: hooks.token: the variable UNSET is not set"),
        ("[hooks]\ntoken = ''", "bot.toml:2: hooks.token: must not be empty"),
        ("[hooks]\ntoken = dummy-token-1", "bot.toml:2: string values must be quoted"),
        ("\n[channels.telegram]", "bot.toml:2: channels.telegram: `token` is missing"),
        (
            "[channels.telgram]",
            "bot.toml:1: channels.telgram.kind: unknown platform; did you mean `telegram`?",
        ),
        (
            "[channels.telegram]\nbot_token = 'dummy-token-1'",
            "bot.toml:2: channels.telegram.bot_token: unknown key; did you mean `token`?",
        ),
        (
            &format!("{telegram}owner = [1]"),
            "bot.toml:3: channels.telegram.owner: unknown key; did you mean `owners`?",
        ),
        (
            &format!("{telegram}allow = [1.5]"),
            "bot.toml:3: channels.telegram.allow: expected a list of ids",
        ),
        (
            &format!("{telegram}binding = 'users'"),
            "bot.toml:3: channels.telegram.binding: unknown value; did you mean `user`?",
        ),
        (
            &format!("{telegram}project = 'defualt'"),
            "bot.toml:3: channels.telegram.project: unknown project; did you mean `default`?",
        ),
        (
            &format!("{telegram}mode = 'webhook'"),
            "bot.toml:1: channels.telegram.webhook_secret: is required with mode = \"webhook\"",
        ),
        (
            &format!("{telegram}api_base = 'localhost:8081'"),
            "bot.toml:3: channels.telegram.api_base: expected an address",
        ),
        ("[projects.a]\nworkspace = '.'", "holds the config file"),
        (
            "data_dir = 'w/../w/data'\n[projects.a]\nworkspace = 'w'",
            "bot.toml:3: projects.a.workspace: ",
        ),
        ("[projects.a]\nreadable = ['data/sessions']", "within the server's private data"),
        (
            "[projects.a]\nworkspace = 'w/a'\n[projects.b]\nworkspace = 'w'",
            "within the workspace of the project `b`",
        ),
        (
            "[projects.a]\nreadable = ['w']\n[projects.b]\nworkspace = 'w/b'",
            "holds the workspace of the project `b`",
        ),
        ("[projects.a]\nenv = ['${SET}']", "projects.a.env: the variable ${SET} is not set"),
        (
            "[channels]\ntelegram = 'dummy-token-1'",
            "bot.toml:2: channels.telegram: invalid type: string, expected a map",
        ),
    ] {
        for saved in [config.to_owned(), format!("\u{feff}{}", config.replace('\n', "\r\n"))] {
            parlor.write("bot.toml", saved);
            let (valid, output) = parlor.run(&["check", "--config", "bot.toml"]);
            assert!(!valid, "{config}");
            assert_has(&output, expected);
            assert_lacks(&output, "dummy-token");
        }
    }
    assert!(!parlor.path("data").exists());
}

#[test]
fn a_variable_that_is_missing_from_the_environment_is_named() {
    let mut parlor = Parlor::new(BINARY);
    parlor.env.push(("FEISHU_APP_ID".into(), "cli_1".into()));
    assert_has(&parlor.run(&["check"]).1, "FEISHU_APP_SECRET");
}

/// The example's commented keys start with `#` and no space.
#[test]
fn the_example_config_is_valid_as_it_is_and_with_every_key_turned_on() {
    let (example, mut parlor) = (include_str!("../../config.example.toml"), Parlor::new(BINARY));
    for variable in example.split("${").skip(1).filter_map(|rest| rest.split_once('}')) {
        let length = if variable.0.contains("AES") { 43 } else { 64 };
        parlor.env.push((variable.0.into(), "a".repeat(length)));
    }
    let turned_on = example
        .lines()
        .map(|line| line.strip_prefix('#').filter(|key| !key.starts_with(' ')).unwrap_or(line));
    parlor.write("mcp.json", r#"{"mcpServers": {}}"#);
    for config in [example.to_owned(), turned_on.collect::<Vec<_>>().join("\n")] {
        parlor.write("config.toml", config);
        assert_has(&parlor.run(&["check"]).1, "The config is valid");
    }
}

/// An unknown key's error lists those that exist, so none can go undocumented.
#[test]
fn the_example_config_shows_every_key() {
    let (example, parlor) = (include_str!("../../config.example.toml"), Parlor::new(BINARY));
    let channels =
        ["telegram", "feishu", "wecom", "discord"].map(|name| format!("[channels.{name}]"));
    let tables = [
        "",
        "[server]",
        "[models.main]",
        "[projects.a]",
        "[budget]",
        "[hooks]",
        "[web]",
        "[browser]",
        "[limits]",
        "[retry]",
    ];
    for table in tables.into_iter().chain(channels.iter().map(String::as_str)) {
        parlor.write("config.toml", format!("{table}\nzzzz = 1"));
        let output = parlor.run(&["check"]).1;
        for key in output.split_once("expected one of: ").unwrap().1.trim().split(", ") {
            let shown = example.lines().any(|line| {
                line.trim_start_matches(['#', '['])
                    .trim_start_matches("web.")
                    .split([' ', '.', ']'])
                    .next()
                    == Some(key)
            });
            assert!(shown, "{table} {key}");
        }
    }
}
