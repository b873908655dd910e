//! A headless Chromium for each audience, or for owners the browser that they have attached.

mod launch;
mod protocol;
mod snapshot;
mod tab;
mod traffic;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use serde_json::{json, value::RawValue};
use tokio::time::{Instant, sleep, timeout};
use url::Url;

pub use self::tab::{Element, Gesture};
use self::{
    launch::Connection,
    protocol::{Broken, PATIENCE},
    tab::Tab,
    traffic::Traffic,
};
use crate::{config::BrowserConfig, pool::Pool, sandbox::Sandbox, web::Web};

/// Each takes a good part of a small server's memory.
const AT_ONCE: usize = 2;
const START_UP: Duration = Duration::from_secs(30);
/// How long a snapshot waits for the page to come to rest.
const SETTLING: Duration = Duration::from_secs(5);
const BLANK: &str = "about:blank";

pub enum Order {
    Visit {
        url: Url,
        in_new_tab: bool,
    },
    Snapshot,
    Screenshot,
    Act(Option<Element>, Gesture),
    Evaluate(String),
    Tabs,
    Focus(String),
    /// The current tab, if none is named.
    Close(Option<String>),
}

pub enum Seen {
    Text(String),
    Jpeg(Vec<u8>),
}

pub struct Browsers {
    config: BrowserConfig,
    sandbox: Arc<Sandbox>,
    web: Arc<Web>,
    pool: Pool<Browser>,
}

struct Browser {
    connection: Connection,
    traffic: Arc<Traffic>,
    web: Arc<Web>,
    current: Option<Tab>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Target {
    target_id: String,
    r#type: String,
    title: String,
    url: String,
}

impl Browsers {
    pub fn new(
        config: BrowserConfig,
        sandbox: Arc<Sandbox>,
        web: Arc<Web>,
        idle: Duration,
    ) -> Self {
        Self { config, sandbox, web, pool: Pool::new(AT_ONCE, idle) }
    }

    /// `home` holds the audience's profile.
    pub async fn perform(&self, home: &Path, may_attach: bool, order: Order) -> Result<Seen> {
        let address = self.config.attach.as_ref().filter(|_| may_attach).map(ToString::to_string);
        let mut place = self.pool.lease(home).await?;
        let usable = |browser: &Browser| {
            !browser.connection.remote.is_closed()
                && browser.connection.process.is_none() == address.is_some()
        };
        let mut browser = match place.take().filter(usable) {
            Some(browser) => browser,
            None => self.connect(home, address.as_deref()).await?,
        };
        match browser.perform(order).await {
            Err(error) if error.is::<Broken>() => {
                Err(anyhow!("{}. The next call starts afresh.", browser.explain(error).await))
            }
            seen => {
                if address.is_none()
                    && let Err(error) = browser.save_cookies(&cookie_file(home)).await
                {
                    tracing::warn!("could not save a browser's cookies: {error:#}");
                }
                let remark = browser.traffic.take_remark();
                *place = Some(browser);
                match (seen, remark) {
                    (Ok(Seen::Text(text)), Some(remark)) => {
                        Ok(Seen::Text(format!("[{remark}]\n{text}")))
                    }
                    (Err(error), Some(remark)) => Err(anyhow!("{error:#}. {remark}")),
                    (seen, _) => seen,
                }
            }
        }
    }

    async fn connect(&self, home: &Path, address: Option<&str>) -> Result<Browser> {
        let traffic = Traffic::new(self.web.clone(), address.is_some());
        let connection = match address {
            Some(address) => launch::attach(address, traffic.clone())
                .await
                .context("Cannot reach the attached browser")?,
            None => {
                launch::start(&self.sandbox, self.config.program.as_deref(), home, traffic.clone())
                    .await?
            }
        };
        let browser = Browser { connection, traffic, web: self.web.clone(), current: None };
        if address.is_none() {
            for (method, params) in [
                ("Fetch.enable", json!({})),
                ("Browser.setDownloadBehavior", json!({"behavior": "deny"})),
            ] {
                if let Err(error) = browser
                    .connection
                    .remote
                    .call_within::<serde_json::Value>(START_UP, method, params)
                    .await
                {
                    return Err(anyhow!(
                        "Cannot start the browser. {}",
                        browser.explain(error).await
                    ));
                }
            }
            if let Some(cookies) =
                fs::read(cookie_file(home)).ok().and_then(|json| serde_json::from_slice(&json).ok())
            {
                // One that it will not take back costs only a login.
                let _ = browser.connection.remote.call("Storage.setCookies", cookies).await;
            }
        }
        Ok(browser)
    }
}

/// Beside the browser's home, where it cannot put a link in its place.
fn cookie_file(home: &Path) -> PathBuf {
    home.with_extension("cookies")
}

impl Browser {
    async fn perform(&mut self, order: Order) -> Result<Seen> {
        match order {
            Order::Visit { url, in_new_tab } => {
                if !in_new_tab {
                    self.traffic.abandon();
                }
                if in_new_tab || self.current.is_none() {
                    let created = self
                        .connection
                        .remote
                        .call("Target.createTarget", json!({"url": BLANK}))
                        .await?;
                    self.enter(created["targetId"].as_str().unwrap_or_default()).await?;
                }
                self.tab()?.navigate(&url).await?;
            }
            Order::Snapshot => {}
            Order::Act(element, gesture) => {
                let earlier = self.targets().await?;
                self.tab()?.act(element, gesture).await?;
                self.settle().await?;
                let is_new = |target: &Target| {
                    earlier.iter().all(|known| known.target_id != target.target_id)
                };
                let Some(opened) = self.targets().await?.into_iter().find(is_new) else {
                    return self.snapshot().await;
                };
                self.traffic.remark("That opened this new tab.".into());
                self.focus(opened).await?;
            }
            Order::Screenshot => return self.tab()?.screenshot().await.map(Seen::Jpeg),
            Order::Evaluate(script) => {
                return match self.tab()?.evaluate(&script).await {
                    // A promise can take long on a page that is well.
                    Err(error) if error.is::<Broken>() => self
                        .tab()?
                        .evaluate("0")
                        .await
                        .and(Err(anyhow!("The script did not finish in time."))),
                    result => result.map(Seen::Text),
                };
            }
            Order::Tabs => return self.list_tabs().await,
            Order::Focus(id) => self.focus(self.target(&id).await?).await?,
            Order::Close(id) => {
                let id = match id {
                    Some(id) => self.target(&id).await?.target_id,
                    None => self.tab()?.id.clone(),
                };
                self.current.take_if(|tab| tab.id == id);
                self.connection.remote.call("Target.closeTarget", json!({"targetId": id})).await?;
                return Ok(Seen::Text("Closed.".into()));
            }
        }
        self.settle().await?;
        self.snapshot().await
    }

    /// A tab may have closed itself, as a login window does. Our browser then shows another.
    async fn snapshot(&mut self) -> Result<Seen> {
        let mut targets = self.targets().await?;
        if self
            .current
            .take_if(|tab| targets.iter().all(|target| target.target_id != tab.id))
            .is_some()
        {
            targets.retain(|target| target.url != BLANK && self.connection.process.is_some());
            let other = targets.pop().context("The tab has closed. Focus another, or navigate.")?;
            self.traffic.remark("The tab has closed, and this is another.".into());
            self.focus(other).await?;
        }
        self.tab()?.snapshot().await.map(Seen::Text)
    }

    async fn focus(&mut self, Target { target_id, url, .. }: Target) -> Result<()> {
        // An attached browser may show files, or pages that the rule keeps from us.
        if self.connection.process.is_none() && url != BLANK {
            self.web.check(&url.parse()?).await?;
        }
        self.enter(&target_id).await
    }

    /// Chromium saves cookies late, and those of a session never.
    async fn save_cookies(&self, file: &Path) -> Result<()> {
        let cookies: Box<RawValue> =
            self.connection.remote.call_within(PATIENCE, "Storage.getCookies", json!({})).await?;
        Ok(fs::write(file, cookies.get())?)
    }

    fn tab(&self) -> Result<&Tab> {
        self.current
            .as_ref()
            .context("No page is open, or the browser has been restarted. Navigate to one.")
    }

    async fn enter(&mut self, id: &str) -> Result<()> {
        let browser = &self.connection.remote;
        let attached =
            browser.call("Target.attachToTarget", json!({"targetId": id, "flatten": true})).await?;
        let remote =
            browser.in_session(attached["sessionId"].as_str().unwrap_or_default().to_owned());
        // In an attached browser, only the tabs that we drive are ours to police.
        let police = self.connection.process.is_none().then_some("Fetch.enable");
        for method in ["Page.enable", "Page.bringToFront"].into_iter().chain(police) {
            remote.call(method, json!({})).await?;
        }
        self.current = Some(Tab { id: id.to_owned(), remote });
        Ok(())
    }

    /// Waits until the page has been loaded and quiet for a moment.
    async fn settle(&self) -> Result<()> {
        let (deadline, mut calm_checks) = (Instant::now() + SETTLING, 0);
        while calm_checks < 3 && Instant::now() < deadline {
            sleep(Duration::from_millis(60)).await;
            let is_loaded = match self.tab()?.evaluate("document.readyState").await {
                Err(error) if error.is::<Broken>() => return Err(error),
                // It fails for a moment while one page replaces another, and for good once the tab has closed.
                state => !state.is_ok_and(|state| state != "complete"),
            };
            calm_checks = if is_loaded && self.traffic.is_quiet() { calm_checks + 1 } else { 0 };
        }
        Ok(())
    }

    async fn targets(&self) -> Result<Vec<Target>> {
        let mut answer = self.connection.remote.call("Target.getTargets", json!({})).await?;
        let all: Vec<Target> = serde_json::from_value(answer["targetInfos"].take())?;
        Ok(all
            .into_iter()
            .filter(|target| target.r#type == "page" && !target.url.starts_with("chrome"))
            .collect())
    }

    async fn target(&self, id: &str) -> Result<Target> {
        self.targets()
            .await?
            .into_iter()
            .find(|target| target.target_id.starts_with(id))
            .context("There is no such tab.")
    }

    async fn list_tabs(&self) -> Result<Seen> {
        let line = |Target { target_id, title, url, .. }: &Target| {
            let mark = if self.current.as_ref().is_some_and(|tab| tab.id == *target_id) {
                " (current)"
            } else {
                ""
            };
            format!("{target_id:.6}{mark}: {title} {url}")
        };
        let lines: Vec<_> = self.targets().await?.iter().map(line).collect();
        Ok(Seen::Text(if lines.is_empty() {
            "No tab is open.".to_owned()
        } else {
            lines.join("\n")
        }))
    }

    /// Where the browser has ended, its own reason says more than a closed pipe does.
    async fn explain(self, error: anyhow::Error) -> String {
        let Connection { remote, process, .. } = self.connection;
        let reason = async {
            timeout(Duration::from_secs(1), process.filter(|_| remote.is_closed())?.failure())
                .await
                .ok()?
        };
        reason.await.map_or(error.to_string(), |reason| format!("{error}: {reason}"))
    }
}
