//! Runs the fakes for a client in another process. It prints each one's keys as a line of JSON, and
//! then answers each line `<channel> [words]`: user 2 says the words, and the fake's state is printed.

use std::io::stdin;

use parlor_testkit::{
    FakePlatform,
    discord::FakeDiscord,
    feishu::FakeFeishu,
    model::{Api, FakeModel, Step},
    telegram::FakeTelegram,
    wecom::FakeWeComSocket,
};
use serde_json::{Value, json};

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let platforms: [Box<dyn FakePlatform>; 4] = [
        Box::new(FakeTelegram::polling().await),
        Box::new(FakeFeishu::by_socket().await),
        Box::new(FakeWeComSocket::start().await),
        Box::new(FakeDiscord::by_gateway().await),
    ];
    let model = FakeModel::start().await;
    let step = Step { thinking: Some("Hmm.".into()), ..Step::say("你好 🦀").and_run("ls") };
    model.whenever(|_| true, step);
    let keys = platforms.iter().map(|platform| (platform.name(), platform.keys()));
    let models = [("anthropic", model.keys(Api::Anthropic)), ("openai", model.keys(Api::Chat))];
    println!("{}", Value::from_iter(keys.chain(models)));

    while let Some(Ok(line)) = tokio::task::spawn_blocking(|| stdin().lines().next()).await.unwrap()
    {
        let (name, words) = line.split_once(' ').unwrap_or((&line, ""));
        let platform = platforms.iter().find(|platform| platform.name() == name).unwrap();
        if !words.is_empty() {
            platform.webhook().point_at(Some(String::new()));
            platform.say(2, None, words).await;
        }
        let journal = platform.journal();
        let shown: Vec<_> =
            journal.shown().into_iter().map(|shown| json!([shown.text, shown.buttons])).collect();
        let files: Vec<_> = journal.files().into_iter().map(|file| file.name).collect();
        println!("{}", json!({"shown": shown, "files": files, "violations": journal.violations()}));
    }
}
