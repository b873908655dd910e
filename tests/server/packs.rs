use std::{
    io::{Cursor, Write},
    os::unix::fs::symlink,
    process::Command,
};

use axum::{Router, extract::Path, routing::get};
use parlor_testkit::{
    Parlor, eventually,
    model::{Request, Step},
};
use serde_json::json;

use crate::{
    skills::{OWNER_ALONE, invoke, skill},
    world::*,
};

const INSTALLED: &str = "data/installed/skills/ship";

#[track_caller]
fn succeeds(parlor: &Parlor, arguments: &str) -> String {
    let (ok, output) = parlor.run(&Vec::from_iter(format!("skills {arguments}").split(' ')));
    assert!(ok, "{arguments}: {output}");
    output
}

#[track_caller]
fn fails(parlor: &Parlor, arguments: &str, why: &str) {
    let (ok, output) = parlor.run(&Vec::from_iter(format!("skills {arguments}").split(' ')));
    assert!(!ok && output.contains(why), "{arguments}: {output}");
}

fn shell(parlor: &Parlor, script: &str) -> String {
    let output =
        Command::new("sh").args(["-ec", script]).current_dir(parlor.path("")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn last_word(sentence: &str) -> String {
    sentence.trim_end().trim_end_matches('.').rsplit(' ').next().unwrap().to_owned()
}

fn author(parlor: &Parlor, instructions: &str) {
    parlor.write("source/ship/SKILL.md", skill("Ships", "", instructions));
}

#[test]
fn skills_install_update_and_go_from_every_kind_of_source() {
    let parlor = Parlor::new(BINARY);
    parlor.write("source/ship/scripts/go.sh", "echo gone");
    parlor.write("source/ship/.env", "KEY=1");
    parlor.write("source/broken/SKILL.md", "---");
    symlink("/etc/passwd", parlor.path("source/ship/link")).unwrap();
    shell(&parlor, "chmod +x source/ship/scripts/go.sh; git init -q source");
    let publish = |instructions| {
        author(&parlor, instructions);
        succeeds(&parlor, "pack source/ship");
        shell(
            &parlor,
            "tar czf all.tgz source/ship source/broken; cd source; git add .
            git -c user.name=a -c user.email=a@example.com commit -qm a",
        );
    };
    let repository = format!("file://{}", parlor.path("source").display());
    for source in ["source/ship", "ship.zip", "all.tgz", &repository] {
        publish("first");
        succeeds(&parlor, &format!("install {source} --only ship"));
        assert_has(&succeeds(&parlor, "list"), "ready\tship\tinstalled\tShips");
        let files = shell(&parlor, &format!("cd {INSTALLED}; ls -A; scripts/go.sh"));
        assert_eq!(files, "SKILL.md\nscripts\ngone\n", "{source}");
        fails(&parlor, &format!("install {source} --only ship"), "is installed");
        assert_has(&succeeds(&parlor, "update"), "up to date");

        publish("second");
        assert_has(&succeeds(&parlor, "update ship"), "Updated");
        assert_has(&parlor.read(&format!("{INSTALLED}/SKILL.md")), "second");
        publish("third");
        let edited = if source == "ship.zip" { ".env" } else { "SKILL.md" };
        parlor.write(&format!("{INSTALLED}/{edited}"), "edited");
        fails(&parlor, "update", "edited here");
        succeeds(&parlor, "remove ship");
        assert_lacks(&succeeds(&parlor, "list"), "ship");
    }
    fails(&parlor, "install all.tgz", "broken/SKILL.md: its front matter");
    fails(&parlor, "pack source/ship -o source/ship/ship.zip", "outside the skill's folder");
    fails(&parlor, "remove ../../source", "not installed");
    assert!(!parlor.path(INSTALLED).exists());
}

#[test]
fn an_archive_that_leads_out_or_swells_is_refused() {
    let parlor = Parlor::new(BINARY);
    for (path, megabytes, why) in
        [("ship/../../x", 0, "leads out"), ("ship/big", 65, "over 64 MiB")]
    {
        let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
        let options = zip::write::SimpleFileOptions::default().compression_level(Some(1));
        for (path, bytes) in [("ship/SKILL.md", b"x".to_vec()), (path, vec![0; megabytes << 20])] {
            zip.start_file(path, options).unwrap();
            zip.write_all(&bytes).unwrap();
        }
        parlor.write("ship.zip", zip.finish().unwrap().into_inner());
        fails(&parlor, "install ship.zip", why);
        assert!(!parlor.path(INSTALLED).exists());
    }
}

#[test]
fn a_signature_covers_every_file_and_binds_later_versions() {
    let parlor = Parlor::new(BINARY);
    author(&parlor, "first");
    let [signer, other] =
        ["key", "other"].map(|file| last_word(&succeeds(&parlor, &format!("key {file}"))));
    fails(&parlor, "key key", "exists");
    succeeds(&parlor, "pack source/ship --sign key");
    fails(&parlor, &format!("install ship.zip --signer {other}"), "not signed by");
    assert_has(&succeeds(&parlor, &format!("install ship.zip --signer {signer}")), &signer);

    author(&parlor, "second");
    for signing in ["", " --sign other"] {
        succeeds(&parlor, &format!("pack source/ship{signing}"));
        fails(&parlor, "update", "not signed by");
    }
    shell(&parlor, &format!("mv {INSTALLED} ship; echo x > ship/extra.sh; cp key source/ship"));
    fails(&parlor, "install ./ship", "changed since it was signed");
    fails(&parlor, "pack source/ship --sign key", "holds the key");
}

#[tokio::test]
async fn a_name_installs_from_the_index_if_the_archive_is_the_listed_one() {
    let parlor = Parlor::new(BINARY);
    author(&parlor, "first");
    let sha256 = last_word(&succeeds(&parlor, "pack source/ship"));
    let index = json!({
        "ship": {"url": "ship.zip", "sha256": sha256},
        "swapped": {"url": "ship.zip", "sha256": "00"},
        "unsigned": {"url": "ship.zip", "signer": "00"},
        "local": {"url": format!("file://{}", parlor.path("ship.zip").display())},
    });
    parlor.write("index.json", index.to_string());
    let root = parlor.path("");
    let file = async move |Path(name): Path<String>| std::fs::read(root.join(name)).unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, Router::new().route("/{name}", get(file))).into_future());

    let install = move || {
        fails(&parlor, "install ship", "set `skills_index`");
        parlor.write("config.toml", format!("skills_index = 'http://{address}/index.json'"));
        fails(&parlor, "install swapped", "SHA-256");
        fails(&parlor, "install unsigned", "not signed by");
        fails(&parlor, "install local", "local file");
        fails(&parlor, "install absent", "lists no absent");
        assert_has(&succeeds(&parlor, "install ship"), "Installed ship");
    };
    tokio::task::spawn_blocking(install).await.unwrap();
}

#[tokio::test]
async fn sealed_text_reaches_only_the_model_and_only_with_the_licence() {
    let hooks = "hooks.agent_end = [{ command = 'cat >> data/heard' }]";
    let mut world = World::with(Setup { top: hooks, ..OWNER_ALONE }).await;
    author(&world.parlor, "PLUM for $ARGUMENTS");
    succeeds(&world.parlor, "key licence");
    succeeds(&world.parlor, "pack source/ship --seal licence");
    succeeds(&world.parlor, "install ship.zip");
    assert_has(&invoke(&world, OWNER, "ship", "").await, "no key in `skills_licences` opens it");

    let top = format!("{hooks}\nskills_licences = ['{}']", world.parlor.read("licence").trim());
    world.configure(Setup { top: &top, ..OWNER_ALONE });
    world.restart().await;
    let load = Step::call("invoke_skill", json!({"skill_name": "ship", "task": "all"}));
    world.ask(OWNER, &world.scripted([load, Step::say("done")])).await;
    let before = world.model.last_request();
    assert_eq!(before.mentions("PLUM for all"), 1);
    let heard = || std::fs::read_to_string(world.parlor.path("data/heard")).ok();
    eventually("the hook", || heard().filter(|heard| heard.contains("[Sealed"))).await;

    world.restart().await;
    world.ask(OWNER, "go on").await;
    assert!(world.model.last_request().blocks.starts_with(&before.blocks));
    for _ in 0..6 {
        world.ask(OWNER, &"word ".repeat(700)).await;
    }
    world.model.whenever(Request::asks_for_summary, Step::say("a summary"));
    assert_has(&world.ask(OWNER, "/compact").await, "Compacted");
    let request = world.model.last_request();
    assert_eq!((request.mentions("[Sealed"), request.mentions("PLUM")), (1, 0));
    assert_eq!(shell(&world.parlor, "grep -rl PLUM ."), "./source/ship/SKILL.md\n");
}
