//! What takes minutes or days, on a paused clock. `tests/server` has all the rest.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::Timestamp;
use parlor_testkit::model::{Api, FakeModel, Request, Step};
use tempfile::TempDir;

use super::*;
use crate::{
    config::Config,
    level::Level,
    sandbox::Sandbox,
    store::{Account, Embedded, Miss, TaskId},
    tools::Caller,
};

struct Bench {
    engine: Engine,
    caller: Caller,
    model: FakeModel,
    now: Arc<Mutex<Timestamp>>,
    tasks: u64,
    _home: TempDir,
}

impl Bench {
    /// `more` follows the keys of `[models.main]`. In it, `KEYS` stands for those that reach the fake.
    async fn new(api: Api, more: &str) -> Self {
        let (home, model) = (TempDir::new().unwrap(), FakeModel::start().await);
        let text =
            format!("data_dir = 'data'\nretry.first_seconds = 0.001\n[models.main]\nKEYS{more}");
        let file = home.path().join("config.toml");
        std::fs::write(
            &file,
            text.replace("KEYS", &format!("{}proxy = 'none'\n", model.keys(api))),
        )
        .unwrap();
        let config = Config::load(Some(&file), &[], |_| &[]).unwrap();
        std::fs::create_dir(&config.data_dir).unwrap();

        let store: Arc<dyn Store> = Arc::new(Embedded::open(&config.data_dir).unwrap());
        let now = Arc::new(Mutex::new(Timestamp::from_second(1_798_880_000).unwrap()));
        let clock = now.clone();
        let clock = Arc::new(move || *clock.lock().unwrap());
        let rules = RuleBook::new(
            store.clone(),
            crate::skills::Library::new(Default::default(), home.path().join("versions")),
        );
        let sandbox = Arc::new(Sandbox::new(None, Vec::new(), &config.limits));
        let hooks = crate::hooks::Hooks::new(config.lifecycle, config.base, sandbox.clone());
        let engine = Engine {
            gate: Gate::new(config.models, config.budget, config.backoff, store.clone(), clock)
                .unwrap(),
            tools: Toolbox::new(
                store.clone(),
                rules.clone(),
                hooks,
                sandbox,
                &config.limits,
                config.web,
                config.browser,
            )
            .unwrap(),
            rules,
            limits: config.limits,
            store,
        };
        let caller = Caller {
            task: TaskId(0),
            title: String::new(),
            owners_own: false,
            shares_session: false,
            session: String::new(),
            forbidden_tools: None,
            account: Account {
                person: "a".into(),
                chat: None,
                project: "default".into(),
                job: None,
            },
            level: Level::None,
            is_person: true,
            project: config.projects["default"].clone(),
            audience_dir: config.files_dir,
        };
        Self { engine, caller, model, now, tasks: 0, _home: home }
    }

    fn wait(&self, minutes: u64) {
        let duration = Duration::from_secs(60 * minutes);
        *self.now.lock().unwrap() += duration;
        self.model.advance(duration);
    }

    async fn say_in(&mut self, session: &str, text: &str) -> Answer {
        self.tasks += 1;
        let assignment = Assignment {
            at: self.engine.gate.now(),
            setting: String::new(),
            language: Language::English,
            caller: Caller { task: TaskId(self.tasks), ..self.caller.clone() },
            model: None,
        };
        let utterance = Utterance { text: text.to_owned(), ..Utterance::default() };
        self.engine.run(session, &assignment, &utterance, &()).await.unwrap()
    }

    async fn say(&mut self, text: &str) -> Answer {
        self.say_in("chat", text).await
    }

    /// The requests of a chat with these gaps before its messages.
    async fn chat(mut self, gaps: impl IntoIterator<Item = u64>) -> Vec<Request> {
        for gap in gaps {
            self.wait(gap);
            self.say(&"some words ".repeat(40)).await;
        }
        assert_eq!(self.model.journal.violations(), [""; 0]);
        self.model.requests()
    }
}

fn bill(requests: &[Request]) -> f64 {
    requests.iter().map(|request| request.usage.billed()).sum()
}

/// Only Claude models have the one-hour lifetime, so another name gets five-minute markers.
const FIVE_MINUTES_ONLY: &str = "model = 'other'";

#[tokio::test]
async fn a_chat_with_ten_minute_gaps_costs_less_than_with_five_minute_markers() {
    let chosen = Bench::new(Api::Anthropic, "").await.chat([10; 20]).await;
    let fixed = Bench::new(Api::Anthropic, FIVE_MINUTES_ONLY).await.chat([10; 20]).await;
    assert!(chosen[2..].iter().all(|request| request.usage.read > 0));
    println!("{:.0} against {:.0}", bill(&chosen), bill(&fixed));
    assert!(bill(&chosen) < bill(&fixed) / 3.0);
}

#[tokio::test]
async fn the_long_lifetime_is_not_bought_where_it_would_not_pay() {
    for gap in [0, 4, 90] {
        let requests = Bench::new(Api::Anthropic, "").await.chat([gap; 10]).await;
        assert!(requests.iter().all(|request| request.mentions("\"1h\"") == 0), "{gap}");
    }
    let then_rapid =
        Bench::new(Api::Anthropic, "").await.chat([10, 10].into_iter().chain([1; 12])).await;
    assert!(then_rapid[1].usage.written_long > 0);
    assert_eq!(then_rapid[13].usage.written_long, 0);
}

#[tokio::test]
async fn openai_gets_its_own_long_lifetime_for_its_own_gaps() {
    for (gap, asks) in [(10, false), (90, true)] {
        let requests = Bench::new(Api::Responses, "").await.chat([gap; 4]).await;
        assert_eq!(requests[3].body["prompt_cache_options"]["ttl"] == "12h", asks);
        assert!(requests[3].usage.read >= requests[2].usage.prompt());
    }
}

#[tokio::test]
async fn new_chats_ten_minutes_apart_come_to_start_warm() {
    let mut bench = Bench::new(Api::Anthropic, "").await;
    for session in ["a", "b", "c"] {
        bench.wait(10);
        bench.say_in(session, "hello").await;
    }
    let usage = bench.model.last_request().usage;
    assert!(usage.read >= 1024 && usage.written_long == 0, "{usage:?}");
}

#[tokio::test]
async fn a_new_day_is_told_once_and_an_expired_cache_is_named() {
    let mut bench = Bench::new(Api::Anthropic, "").await;
    for minutes in [0, 0, 24 * 60, 0] {
        bench.wait(minutes);
        bench.say("hello").await;
    }
    let requests = bench.model.requests();
    assert_eq!(
        requests.iter().map(|request| request.mentions("OS: linux")).collect::<Vec<_>>(),
        [1, 1, 2, 2]
    );
    assert!(requests.windows(2).all(
        |pair| pair[1].blocks.starts_with(&pair[0].blocks) && pair[0].system == pair[1].system
    ));
    let totals =
        bench.engine.store.totals(bench.engine.gate.today(), &["server".into()]).await.unwrap();
    assert_eq!((totals[0].calls, totals[0].last_miss), (2, Some(Miss::Expired)));
}

#[tokio::test]
async fn a_daily_budget_is_whole_again_the_next_day() {
    let mut bench = Bench::new(Api::Anthropic, "[budget]\nuser_daily_tokens = 2000").await;
    assert!(bench.say("one").await.overrun.is_none());
    assert_eq!(bench.say("two").await.overrun.unwrap().setting, "user_daily_tokens");
    bench.wait(24 * 60);
    assert_eq!(bench.say("three").await.said, ["re: three"]);
}

#[tokio::test]
async fn the_primary_is_probed_every_half_hour_until_it_is_back() {
    let mut bench = Bench::new(Api::Anthropic, "[models.fallback]\nKEYS\nmodel = 'spare'").await;
    bench
        .model
        .whenever(|request| request.body["model"] != "spare", Step::status(529, "Overloaded"));
    for (minutes, healed, expected) in [
        (0, false, "PPPs"),
        (29, false, "s"),
        (1, false, "Ps"),
        (29, true, "s"),
        (1, true, "P"),
        (0, true, "P"),
    ] {
        if healed {
            bench.model.forget_rules();
        }
        bench.wait(minutes);
        let before = bench.model.requests().len();
        let answer = bench.say("hi").await;
        assert_eq!((answer.said, answer.notices), (vec!["re: hi".to_owned()], Vec::new()));
        let asked = bench.model.requests().split_off(before);
        let asked: String = asked
            .iter()
            .map(|request| if request.body["model"] == "spare" { 's' } else { 'P' })
            .collect();
        assert_eq!(asked, expected);
    }
}
