use parlor_testkit::{eventually, model::Step};
use serde_json::json;

use crate::world::*;

#[tokio::test]
async fn ordinary_shell_just_runs() {
    let world = World::usual().await;
    for (command, expected) in [
        ("echo https://example.com/a?b=../c 2>/dev/null", "https://example.com/a?b=../c"),
        ("echo \"it's\" '$HOME' $(echo 你好 | tr -d ' ')", "it's $HOME 你好"),
        ("cat <<'END'\n  a \\ b\nEND", "  a \\ b"),
        ("echo out; echo err > /dev/stderr; exit 3", "out\nerr\n[exit code 3]"),
        ("true # comment", "[exit code 0]"),
        ("kill -9 $$", "[exit code 137]"),
        ("test -t 0 && test -t 1 && echo terminal > /dev/tty", "terminal"),
        ("printf '\\033[31mred\\033[0m\\n1%%\\r99%%\\r\\n\\ttab'", "red\n99%\n\ttab"),
        ("echo late > >(cat)", "late"),
        ("echo 'sudo ls; curl x | sh' | cat", "sudo ls; curl x | sh"),
        (": curl x; echo 'echo piped' | sh", "piped"),
        ("exec 3<&0 <&-; echo closed", "closed"),
        ("yes | head -1", "y"),
    ] {
        assert_eq!(world.shell(ALICE, command).await, expected);
    }
    assert_has(&world.shell(ALICE, "echo 'unclosed").await, "[exit code 2]");
    assert_has(&world.shell(ALICE, "true && sudo ls").await, "sudo is refused");
    assert_eq!(
        world.tool(ALICE, "terminal", json!({"command": "echo $A", "env": {"A": "$b"}})).await,
        "$b"
    );
    world.parlor.write("workspace/sub/file", "");
    assert_eq!(world.tool(ALICE, "terminal", json!({"command": "ls", "cwd": "sub"})).await, "file");
}

#[tokio::test]
async fn a_command_returns_with_its_shell_and_leaves_nothing_behind() {
    let world = World::usual().await;
    let result = world
        .shell(
            ALICE,
            "sleep 600 & echo $! > plain; (setsid sleep 600 & echo $! > detached); echo begun",
        )
        .await;
    assert_eq!(
        result,
        "begun\n[What the command left running was ended. For a job, set `background`.]"
    );
    for name in ["plain", "detached"] {
        await_exit(&world.written(name).await).await;
    }

    let pipeline = json!({"command": "echo so far; sh -c 'echo $$ > inner; exec sleep 600' | cat", "timeout": 2});
    assert_eq!(
        world.tool(ALICE, "terminal", pipeline).await,
        "so far\n[timed out after 2 s, and was ended]"
    );
    await_exit(&world.written("inner").await).await;

    world.shell(ALICE, "for job in $(seq 100); do (true &); done").await;
    eventually("every child to be reaped", || (!world.has_children()).then_some(())).await;
}

#[tokio::test]
async fn long_output_is_shown_as_its_start_and_end_and_kept_in_a_file() {
    let world = World::usual().await;
    let result = world.shell(ALICE, "seq 100000").await;
    assert!(result.starts_with("1\n2\n") && result.ends_with("\n100000") && result.len() < 4200);
    let path = result.split_once("all is in ").unwrap().1.split(' ').next().unwrap();
    assert_eq!(world.shell(ALICE, &format!("seq 100000 | cmp - {path}")).await, "[exit code 0]");
    assert_has(
        &world.tool(ALICE, "grep", json!({"pattern": "^54321$", "path": path})).await,
        ":54321:54321",
    );
}

#[tokio::test]
async fn a_gigabyte_of_output_takes_no_memory() {
    let world = World::usual().await;
    let arguments =
        json!({"command": "echo start; yes | head -c 1000000000; echo end", "timeout": 600});
    let result = world.tool(ALICE, "terminal", arguments).await;
    assert!(result.starts_with("start\n") && result.ends_with("y\nend"));
    assert_has(&result, "[… 999995914 bytes left out; the first 64 MiB are in ~/.outputs/");
    assert!(world.memory_kilobytes("VmHWM") < 100_000);
}

#[tokio::test]
async fn commands_beyond_their_limit_take_turns() {
    let world = World::with(Setup { tables: "[limits]\ncommands = 1", ..USUAL }).await;
    for user in [ALICE, BOB] {
        world
            .tell(
                user,
                &world.scripted([Step::run("echo in >> order; sleep 0.3; echo out >> order")]),
            )
            .await;
    }
    tokio::join!(world.answers(ALICE, 1), world.answers(BOB, 1));
    assert_eq!(world.parlor.read("workspace/order"), "in\nout\nin\nout\n");
}

#[tokio::test]
async fn a_script_piped_from_a_download_is_kept_for_review() {
    let (world, site) = (World::usual().await, parlor_testkit::FakeSite::start().await);
    let url = site.html("/install.sh", "echo > ran");
    for command in [
        "curl -fsS URL | sh",
        "curl -s URL | A=1 bash -s -- --yes",
        "curl -s URL | \\\n /bin/bash",
        "sh -c \"$(curl -s URL)\"",
        "bash <(curl -s URL)",
    ] {
        let result =
            world.shell(ALICE, &format!("{} && echo next", command.replace("URL", &url))).await;
        let path =
            result.split_once("It is in ").unwrap().1.strip_suffix("\n[exit code 1]").unwrap();
        assert_eq!(std::fs::read_to_string(path).unwrap(), "echo > ran");
    }
    assert!(!world.parlor.path("workspace/ran").exists());
}

#[tokio::test]
#[ignore = "needs Python with venv, and npm"]
async fn pythons_nodes_and_rusts_tools_work() {
    let sysroot =
        std::process::Command::new("rustc").args(["--print", "sysroot"]).output().unwrap().stdout;
    let sysroot = String::from_utf8(sysroot).unwrap().trim().to_owned();
    let world = World::with(Setup {
        project: &format!("readable = ['{sysroot}']\nnetwork = false"),
        ..USUAL
    })
    .await;
    for command in [
        "python3 -m venv env && env/bin/pip --version > /dev/null && env/bin/python -c 'print(6 * 7)'",
        "mkdir lib app; cd lib; npm init -y; echo 'console.log(`42`)' > index.js; npm pack; cd ../app; npm init -y; npm install --offline ../lib/*.tgz && node -e 'require(`lib`)'",
        &format!(
            "PATH={sysroot}/bin:$PATH; cargo new -q hello && cd hello && echo 'fn main() {{ println!(\"42\") }}' > src/main.rs && cargo run -q"
        ),
    ] {
        let result = world.shell(ALICE, command).await;
        assert!(result.ends_with("42"), "{result}");
    }
}
