use std::{
    fs,
    path::PathBuf,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use parlor_testkit::{
    FakePlatform, Journal, Parlor, client, eventually,
    model::{Api, FakeModel, Step},
    telegram::FakeTelegram,
};
use serde_json::{Value, json};

pub const BINARY: &str = env!("CARGO_BIN_EXE_parlor");
pub const OWNER: u32 = 1;
pub const ALICE: u32 = 2;
pub const BOB: u32 = 3;
pub const STRANGER: u32 = 9;
pub const HOOKS_TOKEN: &str = "dummy-hooks-token";
pub const CONTROL_TOKEN: &str = "dummy-control-token";

/// Pieces of the config. In them, `<1>` to `<3>` stand for those users' ids.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    pub api: Api,
    /// Top-level keys.
    pub top: &'a str,
    pub model: &'a str,
    pub access: &'a str,
    pub channel: &'a str,
    pub project: &'a str,
    /// With previews, a slow machine would change what the next message in a chat is.
    pub live: bool,
    /// Further tables.
    pub tables: &'a str,
}

pub const USUAL: Setup<'static> = Setup {
    api: Api::Anthropic,
    top: "",
    model: "",
    access: "owners = ['<1>']\nallow = ['<2>', '<3>']",
    channel: "",
    project: "",
    live: false,
    tables: "",
};

/// The server, one platform and a model. Dropping it checks that neither fake saw a violation.
pub struct World<P: FakePlatform = FakeTelegram> {
    pub parlor: Parlor,
    pub platform: P,
    pub model: FakeModel,
}

impl World {
    pub async fn usual() -> Self {
        Self::with(USUAL).await
    }

    pub async fn with(setup: Setup<'_>) -> Self {
        Self::on(FakeTelegram::polling().await, setup).await
    }
}

impl<P: FakePlatform> World<P> {
    pub async fn on(platform: P, setup: Setup<'_>) -> Self {
        let mut world = Self::prepare(platform, setup).await;
        world.start().await;
        world
    }

    /// Configured, and not yet started.
    pub async fn prepare(platform: P, setup: Setup<'_>) -> Self {
        let world = Self { parlor: Parlor::new(BINARY), platform, model: FakeModel::start().await };
        world.configure(setup);
        world
    }

    pub fn configure(&self, setup: Setup<'_>) {
        let Setup { api, top, model, access, channel, project, live, tables } = setup;
        let (model_keys, name, keys) =
            (self.model.keys(api), self.platform.name(), self.platform.keys());
        let config = format!(
            "{top}\nserver.token = '{CONTROL_TOKEN}'\nhooks.token = '{HOOKS_TOKEN}'\n\
             [retry]\nfirst_seconds = 0.01\nmax_seconds = 0.1\n\
             [models.main]\n{model_keys}{model}\n\
             [projects.default]\nworkspace = 'workspace'\n{project}\n\
             [channels.{name}]\n{keys}language = 'en'\nlive = {live}\n{access}\n{channel}\n{tables}\n"
        );
        let with_id = |config: String, user| {
            config.replace(&format!("<{user}>"), &self.platform.user_id(user))
        };
        self.parlor.write("config.toml", (1..=3).fold(config, with_id));
    }

    pub fn edit_config(&self, from: &str, to: &str) {
        let config = self.parlor.read("config.toml");
        assert!(config.contains(from), "{config}");
        self.parlor.write("config.toml", config.replace(from, to));
    }

    pub async fn start(&mut self) {
        self.parlor.start().await;
        self.platform.webhook().point_at(Some(self.channel_url()));
    }

    pub fn kill(&mut self) {
        self.platform.webhook().point_at(None);
        self.parlor.kill();
    }

    /// A clean stop, which records the sends in progress, and a start.
    pub async fn restart(&mut self) {
        self.stop().await;
        self.start().await;
    }

    pub async fn stop(&mut self) {
        self.platform.webhook().point_at(None);
        assert!(self.parlor.terminate().await.success());
    }

    pub fn channel_url(&self) -> String {
        self.parlor.url(&format!("/channels/{}", self.platform.name()))
    }

    pub fn journal(&self) -> &Journal {
        self.platform.journal()
    }

    pub fn chat(&self, user: u32, group: Option<u32>) -> String {
        group
            .and_then(|group| self.platform.group_chat(group))
            .unwrap_or(self.platform.direct_chat(user))
    }

    /// Writes in private, without waiting for the answer.
    pub async fn tell(&self, user: u32, text: &str) {
        self.platform.say(user, None, text).await;
    }

    /// All that the person's direct chat shows, once it is at least `count` messages.
    pub async fn answers(&self, user: u32, count: usize) -> Vec<String> {
        self.journal().await_texts(&self.chat(user, None), count).await
    }

    /// Writes in private, and returns the next message there.
    pub async fn ask(&self, user: u32, text: &str) -> String {
        self.ask_in(user, None, text).await
    }

    pub async fn ask_in(&self, user: u32, group: Option<u32>, text: &str) -> String {
        let chat = self.chat(user, group);
        let earlier = self.journal().texts(&chat).len();
        self.platform.say(user, group, text).await;
        self.journal().await_texts(&chat, earlier + 1).await.remove(earlier)
    }

    /// Scripts the model, and returns the words that set the script off.
    pub fn scripted(&self, steps: impl IntoIterator<Item = Step>) -> String {
        static SERIAL: AtomicUsize = AtomicUsize::new(0);
        let marker = format!("task{}x", SERIAL.fetch_add(1, Ordering::Relaxed));
        self.model.script(&marker, steps);
        marker
    }

    /// The result that the model gets when it makes this call for this person.
    pub async fn tool_in(
        &self,
        user: u32,
        group: Option<u32>,
        name: &str,
        arguments: Value,
    ) -> String {
        let marker = self.scripted([Step::call(name, arguments)]);
        assert!(self.ask_in(user, group, &marker).await.starts_with("done"));
        self.model.request_for(&marker).await.results().concat()
    }

    pub async fn tool(&self, user: u32, name: &str, arguments: Value) -> String {
        self.tool_in(user, None, name, arguments).await
    }

    pub async fn shell(&self, user: u32, command: &str) -> String {
        self.tool(user, "terminal", json!({"command": command})).await
    }

    /// The line that a command writes to this file of the workspace, once it has.
    pub async fn written(&self, name: &str) -> String {
        let line =
            || self.parlor.read(&format!("workspace/{name}")).strip_suffix('\n').map(str::to_owned);
        eventually(name, line).await
    }

    /// Waits until the channel is in this state, and returns the cause.
    pub async fn channel_state(&self, state: &str) -> String {
        for _ in 0..3000 {
            let request = client().get(self.parlor.url("/healthz")).bearer_auth(CONTROL_TOKEN);
            let health: Value = request.send().await.unwrap().json().await.unwrap();
            let channel = &health["channels"][self.platform.name()];
            if channel["state"] == state {
                return channel["cause"].as_str().unwrap_or_default().to_owned();
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        panic!("the channel never became {state}");
    }

    /// The status and body of the answer to `POST /hooks/agent`.
    pub async fn hook(&self, body: Value) -> (u16, Value) {
        let request = client().post(self.parlor.url("/hooks/agent")).bearer_auth(HOOKS_TOKEN);
        let response = request.json(&body).send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    }

    pub fn transcripts(&self) -> Vec<PathBuf> {
        fs::read_dir(self.parlor.path("data/sessions"))
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .collect()
    }

    /// A line of the server's `/proc/<id>/status`.
    pub fn memory_kilobytes(&self, name: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.parlor.id())).unwrap();
        status.split(name).nth(1).unwrap().split_whitespace().nth(1).unwrap().parse().unwrap()
    }

    /// Zombies count.
    pub fn has_children(&self) -> bool {
        !self.states_of_children().is_empty()
    }

    pub fn has_living_children(&self) -> bool {
        self.states_of_children().contains(|state| state != 'Z')
    }

    fn states_of_children(&self) -> String {
        let stats = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .flat_map(|entry| fs::read_to_string(entry.path().join("stat")));
        let state = |stat: String| {
            let mut fields = stat.rsplit_once(") ")?.1.split(' ');
            fields
                .next()?
                .chars()
                .next()
                .filter(|_| fields.next() == Some(&self.parlor.id().to_string()))
        };
        stats.filter_map(state).collect()
    }

    pub fn ledger(&self) -> Vec<Value> {
        self.rows("data/ledger")
    }

    pub fn audit(&self) -> Vec<Value> {
        self.rows("data/audit")
    }

    fn rows(&self, folder: &str) -> Vec<Value> {
        let mut days: Vec<_> = fs::read_dir(self.parlor.path(folder))
            .unwrap()
            .map(|day| day.unwrap().path())
            .collect();
        days.sort();
        let rows: String = days.iter().map(|day| fs::read_to_string(day).unwrap()).collect();
        rows.lines().flat_map(serde_json::from_str).collect()
    }

    pub fn stored_history(&self) -> String {
        self.transcripts().iter().map(|path| fs::read_to_string(path).unwrap()).collect()
    }
}

impl<P: FakePlatform> Drop for World<P> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(
                [self.journal().violations(), self.model.journal.violations()].concat(),
                [""; 0]
            );
            assert_lacks(&self.parlor.log(), "panicked");
        }
    }
}

#[track_caller]
pub fn assert_has(text: &str, expected: &str) {
    assert!(text.contains(expected), "expected {expected:?} in:\n{text}");
}

#[track_caller]
pub fn assert_lacks(text: &str, unexpected: &str) {
    assert!(!text.contains(unexpected), "did not expect {unexpected:?} in:\n{text}");
}

pub async fn await_exit(process_id: &str) {
    let gone = || (!fs::exists(format!("/proc/{process_id}")).unwrap()).then_some(());
    eventually(&format!("process {process_id} to end"), gone).await;
}

pub fn vectors(platform: &str) -> Value {
    let path = format!("{}/channels/{platform}/vectors.json", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Posts a vector's `body` with its `headers` and `query`, or with no body gets it.
pub async fn replay(url: &str, case: &Value) -> (u16, String) {
    let url = format!("{url}?{}", case["query"].as_str().unwrap_or_default());
    let mut request = match case["body"].as_str() {
        Some(body) => client().post(url).body(body.to_owned()),
        None => client().get(url),
    };
    for (name, value) in case["headers"].as_object().into_iter().flatten() {
        request = request.header(name, value.as_str().unwrap());
    }
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}
