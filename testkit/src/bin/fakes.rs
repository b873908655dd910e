//! Runs the fakes for a client in another process. It prints each one's keys as a line of JSON, and
//! then answers each line `<channel> [words]`: user 2 says the words, and the fake's state is printed.
//! The one argument is where webhooks go.

use std::io::stdin;

use parlor_testkit::{
    FakePlatform,
    discord::FakeDiscord,
    feishu::FakeFeishu,
    model::{Api, FakeModel, Step},
    telegram::FakeTelegram,
    wecom::{FakeWeComApp, FakeWeComRobot, FakeWeComSocket},
};
use serde_json::{Value, json};

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let [feishu, feishu_webhook] = [FakeFeishu::by_socket().await, FakeFeishu::by_webhook().await];
    feishu.share_page("Plan", 2, "the plan");
    let platforms: [(&str, Box<dyn FakePlatform>); 9] = [
        ("telegram", Box::new(FakeTelegram::polling().await)),
        ("telegram_webhook", Box::new(FakeTelegram::by_webhook().await)),
        ("feishu", Box::new(feishu)),
        ("feishu_webhook", Box::new(feishu_webhook)),
        ("wecom", Box::new(FakeWeComSocket::start().await)),
        ("wecom_webhook", Box::new(FakeWeComRobot::start().await)),
        ("wecom_app", Box::new(FakeWeComApp::start().await)),
        ("discord", Box::new(FakeDiscord::by_gateway().await)),
        ("discord_webhook", Box::new(FakeDiscord::by_interactions().await)),
    ];
    let model = FakeModel::start().await;
    let step = Step { thinking: Some("Hmm.".into()), ..Step::say("你好 🦀").and_run("ls") };
    model.whenever(|_| true, step);
    let keys = platforms.iter().map(|(name, platform)| (*name, platform.keys()));
    let models = [("anthropic", model.keys(Api::Anthropic)), ("openai", model.keys(Api::Chat))];
    println!("{}", Value::from_iter(keys.chain(models)));

    while let Some(Ok(line)) = tokio::task::spawn_blocking(|| stdin().lines().next()).await.unwrap()
    {
        let (name, words) = line.split_once(' ').unwrap_or((&line, ""));
        let (_, platform) = platforms.iter().find(|(known, _)| *known == name).unwrap();
        if !words.is_empty() {
            platform.webhook().point_at(std::env::args().nth(1));
            platform.say(2, None, words).await;
        }
        let journal = platform.journal();
        let shown: Vec<_> =
            journal.shown().into_iter().map(|shown| json!([shown.text, shown.buttons])).collect();
        let files: Vec<_> = journal.files().into_iter().map(|file| file.name).collect();
        println!("{}", json!({"shown": shown, "files": files, "violations": journal.violations()}));
    }
}
