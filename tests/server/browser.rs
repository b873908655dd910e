//! With a real Chromium.

use std::process::{Child, Command, Stdio};

use parlor_testkit::{FakeSite, eventually};
use serde_json::{Value, json};

use crate::world::*;

const FORM: &str = "<meta charset=utf-8><title>Order</title><h1>Tea shop</h1><p>Pick <b>one</b>, or <a href=/help>ask</a>.</p>\
    <form method=post action=/order><label>Name <input name=name value=old></label><select name=size aria-label=Size><option>Small<option>Large</select>\
    <label><input type=checkbox name=milk> Milk</label></form><button onclick=\"confirm('Sure?') && this.replaceWith('Liked')\">Like</button>\
    <p id=late></p><script>fetch('/stock').then(r => r.text()).then(text => late.textContent = text)</script>";

async fn world_with(site: &FakeSite, top: &str) -> World {
    World::with(Setup { top: &format!("{top}\nweb.allow = ['{}']", site.host()), ..USUAL }).await
}

async fn browse(world: &World, user: u32, arguments: Value) -> String {
    world.tool(user, "browser", arguments).await
}

async fn visit(world: &World, user: u32, url: &str) -> String {
    browse(world, user, json!({"action": "navigate", "url": url})).await
}

fn reference<'a>(snapshot: &'a str, element: &str) -> &'a str {
    let after = snapshot.split_once(element).unwrap_or_else(|| panic!("{snapshot}")).1;
    after.split_once("ref=").unwrap().1.split(']').next().unwrap()
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn a_form_is_filled_in_and_sent() {
    let site = FakeSite::start().await;
    site.html("/stock", "3 left");
    site.html("/order", "<p>Thank you");
    for top in ["", "landlock_level = 1"] {
        let world = world_with(&site, top).await;
        let page = visit(&world, ALICE, &site.html("/", FORM)).await;
        for expected in [
            "Order\nhttp://",
            "[heading \"Tea shop\"]",
            "Pick one, or [link \"ask\" ref=",
            "3 left",
        ] {
            assert_has(&page, expected);
        }
        let act = async |kind, element, text| {
            browse(&world, ALICE, json!({"action": "act", "kind": kind, "ref": reference(&page, element), "text": text})).await
        };
        let liked = act("click", "button \"Like\"", "").await;
        assert!(liked.contains("Liked") && liked.contains("Sure?"), "{liked}");
        assert_has(&act("type", "textbox \"Name\"", "张三").await, "= \"张三\"");
        act("select", "combobox \"Size\"", "Large").await;
        assert_has(&act("click", "checkbox \"Milk\"", "").await, "checked");
        assert_has(&act("press", "textbox \"Name\"", "Enter").await, "Thank you");
        assert_eq!(
            site.visits().iter().rfind(|visit| visit.path == "/order").unwrap().body,
            "name=%E5%BC%A0%E4%B8%89&size=Large&milk=on"
        );
        assert_has(&act("click", "link \"ask\"", "").await, "Take a new snapshot");

        assert_has(&browse(&world, ALICE, json!({"action": "screenshot"})).await, "screenshot.jpg");
        assert_eq!(world.model.last_request().images().len(), 1);
    }
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn tabs_and_cookies_belong_to_their_audience() {
    let site = FakeSite::start().await;
    let mut world = world_with(&site, "").await;
    let home = site.html("/home", "<title>Home</title>");
    visit(
        &world,
        ALICE,
        &site.put(
            "/login",
            302,
            &[("set-cookie", "who=PLUM; HttpOnly"), ("location", "/home")],
            "",
        ),
    )
    .await;
    visit(&world, BOB, &home).await;
    let cookies: Vec<_> = site
        .visits()
        .iter()
        .filter(|visit| visit.path == "/home")
        .map(|visit| visit.headers.contains_key("cookie"))
        .collect();
    assert_eq!(cookies, [true, false]);

    browse(
        &world,
        ALICE,
        json!({"action": "open", "url": site.html("/two", "<title>Second</title>")}),
    )
    .await;
    assert_lacks(&browse(&world, BOB, json!({"action": "tabs"})).await, "Second");
    let tabs = browse(&world, ALICE, json!({"action": "tabs"})).await;
    assert_has(&tabs, "(current): Second");
    let first = &tabs.lines().find(|line| line.contains("Home")).unwrap()[..6];
    browse(&world, ALICE, json!({"action": "close"})).await;
    assert_has(
        &browse(&world, ALICE, json!({"action": "focus", "target_id": first})).await,
        "Home",
    );
    assert_has(&world.shell(ALICE, "ls ~/../browser").await, "Permission denied");

    world.restart().await;
    visit(&world, ALICE, &home).await;
    assert_eq!(
        site.visits().iter().rfind(|visit| visit.path == "/home").unwrap().headers["cookie"],
        "who=PLUM"
    );
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn a_page_reaches_neither_a_forbidden_server_nor_a_file() {
    let (site, forbidden) = (FakeSite::start().await, FakeSite::start().await);
    let world = world_with(&site, "").await;
    for url in [&forbidden.url, &site.redirect("/hop", &forbidden.url)] {
        assert_has(&visit(&world, ALICE, url).await, "private or local address");
    }
    let config = format!("file://{}", world.parlor.path("config.toml").display());
    assert_has(&visit(&world, ALICE, &config).await, "not an http");
    let page = "<img src=URL><iframe src=URL></iframe><iframe src=CONFIG></iframe><link rel=prefetch href=URL>\
        <script>fetch('URL'); navigator.sendBeacon('URL'); open('URL'); new Worker(`data:,fetch('URL')`);\
        new WebSocket('URL'.replace('http', 'ws')).onerror = () => document.body.append('no socket')</script>";
    assert_has(
        &visit(
            &world,
            ALICE,
            &site.html("/", page.replace("URL", &forbidden.url).replace("CONFIG", &config)),
        )
        .await,
        "no socket",
    );
    browse(&world, ALICE, json!({"action": "evaluate", "js": format!("location = '{config}'")}))
        .await;
    assert_lacks(&browse(&world, ALICE, json!({"action": "snapshot"})).await, "owners");
    assert!(forbidden.visits().is_empty());
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn a_hung_page_is_an_error_and_an_idle_browser_ends() {
    let site = FakeSite::start().await;
    let world = world_with(&site, "limits.helper_idle_seconds = 2").await;
    assert_has(
        &visit(&world, ALICE, &site.html("/loop", "<script>for (;;);</script>")).await,
        "does not respond",
    );
    assert_has(&visit(&world, ALICE, &site.html("/", "<p>alive")).await, "alive");
    eventually("the browser to end", || (!world.has_children()).then_some(())).await;
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn awkward_pages_do_not_fail_in_silence() {
    let site = FakeSite::start().await;
    let world = world_with(&site, "").await;
    site.html("/other", "<p>elsewhere<button onclick=window.close()>Done</button>");
    let page = "<input id=day type=date><a id=out href=/other target=_blank>out</a><button id=under style='position:fixed;bottom:0'>Save</button>\
        <div style='position:fixed;bottom:0;width:100%;height:99px'></div><script>for (n = 0; n < 30; n++) fetch('/hang?' + n)</script>";
    visit(&world, ALICE, &site.html("/", page)).await;
    let rows = site.html("/rows", format!("<table>{}<tr><td>last", "<tr><td><td>".repeat(5000)));
    assert_has(&visit(&world, ALICE, &rows).await, "Too large for refs");
    visit(&world, ALICE, &site.html("/", page.split("<script>").next().unwrap())).await;
    for (action, element, text, expected) in [
        ("type", "#day", "2024-03-01", "2024-03-01"),
        ("type", "#day", "March", "does not take that"),
        ("click", "#under", "", "Something covers it"),
        ("evaluate", "", "await Promise.resolve('a' + 1)", "a1"),
        ("click", "#out", "", "elsewhere"),
        ("click", "button", "", "button \"Save\""),
    ] {
        assert_has(
            &browse(&world, ALICE, json!({"action": action, "ref": element, "text": text})).await,
            expected,
        );
    }
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn only_an_owner_in_private_gets_the_attached_browser() {
    let (site, forbidden, profile) =
        (FakeSite::start().await, FakeSite::start().await, tempfile::tempdir().unwrap());
    let mut chromium = Command::new("chromium");
    chromium.args([
        "--headless",
        "--remote-debugging-port=0",
        "--disable-background-networking",
        "--disable-component-update",
        "--no-proxy-server",
    ]);
    chromium.args([
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        &format!("--user-data-dir={}", profile.path().display()),
    ]);
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    let _running = Running(
        chromium
            .arg(site.html("/mail", "<title>Mail</title>PLUM"))
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    let port = || {
        Some(
            std::fs::read_to_string(profile.path().join("DevToolsActivePort"))
                .ok()?
                .split_once('\n')?
                .0
                .to_owned(),
        )
    };
    let world = world_with(
        &site,
        &format!("browser.attach = 'http://127.0.0.1:{}'", eventually("the port", port).await),
    )
    .await;
    eventually("the page", || site.visits().pop()).await;

    for (user, group) in [(ALICE, None), (OWNER, Some(1))] {
        assert_lacks(
            &world.tool_in(user, group, "browser", json!({"action": "tabs"})).await,
            "/mail",
        );
    }
    let tabs = browse(&world, OWNER, json!({"action": "tabs"})).await;
    assert_has(
        &browse(&world, OWNER, json!({"action": "focus", "target_id": &tabs[..6]})).await,
        "PLUM",
    );
    assert_has(
        &visit(&world, OWNER, &site.redirect("/hop", &forbidden.url)).await,
        "private or local address",
    );
    assert!(forbidden.visits().is_empty());
}

#[tokio::test]
async fn with_no_browser_the_model_is_told() {
    let world = World::with(Setup { top: "browser.program = '/nowhere/chromium'", ..USUAL }).await;
    assert_has(&browse(&world, ALICE, json!({"action": "tabs"})).await, "No browser is installed");
}
