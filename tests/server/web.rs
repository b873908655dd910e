//! Every target is a server of the test's own. The address rule itself has unit tests.

use parlor_testkit::{FakeProxy, FakeSite};
use serde_json::{Value, json};

use crate::{documents::INVOICE, images::small_png, world::*};

async fn world_with(site: &FakeSite) -> World {
    World::with(Setup {
        top: &format!("web.allow = ['{}']", site.host()),
        access: "allow = ['*', '<2>']",
        ..USUAL
    })
    .await
}

async fn fetch(world: &World, url: &str) -> String {
    world.tool(ALICE, "web_fetch", json!({"url": url})).await
}

#[tokio::test]
async fn a_page_comes_as_readable_markdown() {
    let site = FakeSite::start().await;
    let world = world_with(&site).await;
    let prose = "<p>The borrow checker, as most people find, is strict at first and a friend later on, and here is why that is so, in some detail and at some length, for all to read.</p>";
    let article = format!(
        "<title>On Rust</title><script>var TRACKER</script><nav><a href=/login>LOGIN</a></nav><article><h2>Intro</h2>{}<p>See <a href='../more?a=1'>more</a>, or v1.2 (new) of my_crate.</p><pre><code>let x = 1;</code></pre></article>",
        prose.repeat(8)
    );
    site.html("/blog/post", article);
    let url = site.redirect("/old", "/blog/post");
    let text = world.tool(STRANGER, "web_fetch", json!({"url": url})).await;
    for expected in [
        "# On Rust",
        "## Intro",
        &format!("[more]({}/more?a=1), or v1.2 (new) of my_crate.", site.url),
        "```\nlet x = 1;",
    ] {
        assert_has(&text, expected);
    }
    assert!(!text.contains("TRACKER") && !text.contains("LOGIN"), "{text}");

    let start = world.tool(ALICE, "web_fetch", json!({"url": url, "max_length": 9})).await;
    let path = start
        .strip_prefix("# On Rust\n[… All")
        .unwrap()
        .rsplit(' ')
        .next()
        .unwrap()
        .trim_end_matches(']');
    assert_has(&world.tool(ALICE, "file_reader", json!({"path": path})).await, "let x = 1;");
}

#[tokio::test]
async fn other_kinds_of_content_and_of_failure() {
    let site = FakeSite::start().await;
    let world = world_with(&site).await;
    let typed = |path, kind, body: &[u8]| site.put(path, 200, &[("content-type", kind)], body);
    for (url, expected) in [
        (site.html("/meta", b"<meta charset=GBK><p>\xc4\xe3\xba\xc3"), "你好"),
        (typed("/header", "text/plain; charset=\"gb2312\"", b"\xc4\xe3\xba\xc3"), "你好"),
        (site.html("/marks", "<base href=/a/><dl><dt>n<dd>10<sup>6</sup> <s>1</s>2 <a href=b title=x>c</a><pre>\\_</pre></dl>"), "n\n\n10^6 ~~1~~2 [c](http://"),
        (site.html("/main", format!("<nav>x</nav><main><h4 class=code-header>fn push</h4>{}</main>", "<p>Adds one, at the end.".repeat(40))), "#### fn push"),
        (site.put("/packed", 200, &[("content-encoding", "gzip")], b"\x1f\x8b\x08\0\0\0\0\0\0\x03\xcb\xc8\x04\0\xac\x2a\x93\xd8\x02\0\0\0"), "hi"),
        (site.put("/api", 422, &[], "no such field"), "422 Unprocessable Entity no such field"),
        (typed("/json", "application/json", b"{\"a\": \"<b>\"}"), "{\"a\": \"<b>\"}"),
        (typed("/pdf", "application/octet-stream", INVOICE), "Invoice 42"),
        (typed("/logo.png", "image/png", &small_png()), "logo.png"),
        (typed("/binary", "video/mp4", b"\0\0\0"), "no text"),
        (
            site.html("/app", "<div id=app></div><script>render()</script>"),
            "may need scripts to show any. Go on with browser, then web_search.",
        ),
        (format!("{}/missing", site.url), "HTTP 404"),
        (site.redirect("/loop", "/loop"), "redirects too often"),
        (site.html("/huge", vec![b'x'; 11 << 20]), "over 10 MiB"),
        (site.redirect("/file", "file:///nothing"), "not http"),
        ("file:///nothing".into(), "not an http"),
    ] {
        assert_has(&fetch(&world, &url).await, expected);
    }
    assert_eq!(world.model.requests().iter().map(|request| request.images().len()).max(), Some(1));
}

#[tokio::test]
async fn a_server_that_is_not_listed_sees_no_request_by_any_spelling_or_hop() {
    let (site, forbidden, proxy) =
        (FakeSite::start().await, FakeSite::start().await, FakeProxy::start().await);
    let port = forbidden.host().rsplit(':').next().unwrap();
    let through_proxy = format!("web.proxy = 'socks5://{}'", proxy.address);
    for (proxy_key, name) in [("", "127.0.0.1"), (&through_proxy, "public.test")] {
        let world = World::with(Setup {
            top: &format!("{proxy_key}\nweb.allow = ['{}']\nweb.fake_ip = true", site.host()),
            ..USUAL
        })
        .await;
        for host in [
            "127.0.0.1",
            "localhost",
            "2130706433",
            "0x7f.1",
            "[::ffff:127.0.0.1]",
            &format!("{}@127.0.0.1", site.host()),
        ] {
            let direct = format!("http://{host}:{port}/");
            for url in [&direct, &site.redirect("/hop", &direct).replace("127.0.0.1", name)] {
                assert_has(&fetch(&world, url).await, "private or local address");
            }
        }
    }
    assert_eq!((forbidden.visits().len(), site.visits().len()), (0, 12));
}

#[tokio::test]
async fn a_project_can_turn_the_web_off() {
    let site = FakeSite::start().await;
    let top = format!(
        "web.allow = ['127.0.0.0/8']\nweb.search = [{{provider = 'searxng', base_url = '{}'}}]",
        site.url
    );
    let world = World::with(Setup { top: &top, project: "web = false", ..USUAL }).await;
    for tool in ["web_fetch", "web_search", "browser"] {
        assert_has(
            &world
                .tool(ALICE, tool, json!({"url": site.url, "query": "a", "action": "navigate"}))
                .await,
            "web is off",
        );
    }
    assert!(site.visits().is_empty());
}

#[tokio::test]
async fn each_search_engine_is_asked_in_its_own_way() {
    const QUERY: &str = "rust & 你好";
    let duckduckgo = "<div class='result result--ad'><a class=result__a href='https://ad.example'>Ad</a></div>\
        <div class=result><a class=result__a href='//duckduckgo.com/l/?uddg=https%3A%2F%2Fa.example%2F&amp;rut=1'>A &amp; B</a><a class=result__snippet>The <b>gist</b></a></div>";
    let bing = "<?xml version='1.0' encoding='utf-8'?><rss><channel><title>Bing</title><item><title>A &amp; B</title><link>https://a.example/</link><description>The gist</description><pubDate>x</pubDate></item></channel></rss>";
    let hit = |key: &str| json!([{"title": "A & B", "url": "https://a.example/", key: "The gist", "score": 1}]);
    for (provider, path, body, header) in [
        ("duckduckgo", "/html/", duckduckgo.to_owned(), None),
        ("bing", "/search", bing.to_owned(), None),
        ("searxng", "/search", json!({"results": hit("content")}).to_string(), None),
        (
            "brave",
            "/res/v1/web/search",
            json!({"web": {"results": hit("description")}}).to_string(),
            Some(("x-subscription-token", "dummy-search")),
        ),
        (
            "tavily",
            "/search",
            json!({"results": hit("content")}).to_string(),
            Some(("authorization", "Bearer dummy-search")),
        ),
    ] {
        let (blocked, site) = (FakeSite::start().await, FakeSite::start().await);
        blocked.put("/html/", 202, &[], "<form id=challenge-form></form>");
        let tables = format!(
            "[[web.search]]\nprovider = 'duckduckgo'\nbase_url = '{}'\n[[web.search]]\nprovider = '{provider}'\nbase_url = '{}'\napi_key = 'dummy-search'",
            blocked.url, site.url
        );
        let world = World::with(Setup { tables: &tables, ..USUAL }).await;
        let search = || world.tool(ALICE, "web_search", json!({"query": QUERY}));
        assert_has(
            &search().await,
            "No search engine answered. DuckDuckGo: it asks for proof of a human.",
        );
        site.html(path, body);
        assert_eq!(search().await, "A & B\nhttps://a.example/\nThe gist");

        let visit = site.visits().remove(1);
        match provider {
            "tavily" => {
                assert_eq!(serde_json::from_str::<Value>(&visit.body).unwrap()["query"], QUERY)
            }
            _ => assert_eq!(visit.query["q"], QUERY),
        }
        assert!(header.is_none_or(|(name, value)| visit.headers[name] == value));
    }
}
