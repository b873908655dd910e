//! What commands can and cannot do. Every target is a file, socket or process of the test's own.

use std::{
    fs,
    net::TcpListener,
    os::{
        linux::net::SocketAddrExt,
        unix::{
            fs::MetadataExt,
            net::{SocketAddr, UnixDatagram, UnixListener},
        },
    },
};

use parlor_testkit::{
    eventually,
    model::{KEY, Step},
    telegram::{FakeTelegram, TOKEN},
};
use serde_json::json;

use crate::world::*;

/// The levels of Ubuntu 22.04, Debian 12, Ubuntu 24.04 and Debian 13, and the kernel's own.
async fn on_every_level(check: impl AsyncFn(&World)) {
    for level in [1, 2, 4, 6, 255] {
        eprintln!("At Landlock level {level}:");
        check(&World::with(Setup { top: &format!("landlock_level = {level}"), ..USUAL }).await)
            .await;
    }
}

async fn assert_denied(world: &World, command: &str) {
    let result = world.shell(ALICE, command).await;
    let denied = ["Permission denied", "Operation not permitted"]
        .iter()
        .any(|denial| result.contains(denial));
    assert!(denied && result.contains("[exit code"), "{command}: {result}");
    assert_has(&result, "write only in");
}

fn perl(script: &str) -> String {
    format!("perl -MSocket -MFcntl -e '{script} or die $!'")
}

#[tokio::test]
async fn files_outside_cannot_be_read_or_changed_in_any_way() {
    on_every_level(async |world| {
        let outside = world.parlor.write("outside/file", "PLUM");
        let readable = world.parlor.write("docs/file", "docs");
        let state = || {
            [&outside, &readable].map(|path| {
                fs::metadata(path).map(|file| (file.len(), file.mode(), file.mtime())).unwrap()
            })
        };
        let before = state();
        for command in [
            "cat ../outside/file",
            "ls ../outside",
            "cat ../config.toml",
            "cat ../data/store/db",
            "ls ../data/sessions",
            "ls ../data/files",
            "ln -s ../outside/file link; cat link",
            "echo x >> link",
            "echo x > ../outside/new",
            "rm ../outside/file",
            "mv ../outside/file .",
            "touch mine; mv mine ../outside/file",
            "ln -s ../outside folder; mv folder/file .",
            "ln mine folder/new",
            "chmod 777 ../outside/file",
            "chmod 777 link",
            "cd ..; chmod 000 outside/file",
            &perl("utime(1, 1, \"link\")"),
            &perl("truncate(\"link\", 0)"),
            &perl("sysopen(F, \"link\", O_RDONLY | O_TRUNC)"),
            &perl("sysopen(F, \"set-id\", O_WRONLY | O_CREAT, 04755)"),
        ] {
            assert_denied(world, command).await;
        }
        for command in ["ln ../outside/file hard", "ln -L link hard", "mv \"$PWD\" ~"] {
            assert_has(&world.shell(ALICE, command).await, "[exit code 1]");
        }
        assert_eq!(state(), before);
    })
    .await;
}

#[tokio::test]
async fn a_readable_path_can_be_read_and_nothing_more() {
    for top in ["landlock_level = 1", ""] {
        let world =
            World::with(Setup { top, project: "readable = ['docs', 'one.txt']", ..USUAL }).await;
        let (in_folder, single) =
            (world.parlor.write("docs/file", "docs"), world.parlor.write("one.txt", "one"));
        assert_eq!(world.shell(ALICE, "cat ../docs/file ../one.txt").await, "docsone");
        for (path, text) in [(&in_folder, "docs\n"), (&single, "one\n")] {
            assert_eq!(world.tool(ALICE, "file_reader", json!({"path": path})).await, text);
            assert_has(
                &world.tool(ALICE, "write", json!({"path": path, "content": ""})).await,
                "Not allowed",
            );
        }
        let beside =
            world.tool(ALICE, "file_reader", json!({"path": single.join("../config.toml")})).await;
        assert_lacks(&beside, "owners");

        assert_denied(&world, "echo x > ../docs/file").await;
        assert_denied(&world, &perl("sysopen(F, \"../docs/file\", O_RDONLY | O_TRUNC)")).await;
        assert_denied(&world, &perl("open(F, \"<\", \"../docs/file\") and chmod(0, *F)")).await;
        assert_eq!(world.parlor.read("docs/file"), "docs");
    }
}

#[tokio::test]
async fn ordinary_work_goes_on_inside() {
    on_every_level(async |world| {
        let script = format!(
            "set -e; printf '#!/bin/sh\\necho ran' > run; chmod u+xs run; ./run; stat -c %A run | cut -c4
            touch -d 2001-02-03 run; ln -s run link; touch -h link; cp -a run link \"$TMPDIR\"; date -r \"$TMPDIR/run\" +%F
            tar cf ~/all.tar run link; mkdir out; tar xpf ~/all.tar -C out; mv out/run out/moved; sed -i s/ran/edited/ out/moved; out/moved
            {}; wc -c < run
            git init -q; git add .; git -c user.name=a -c user.email=a@example.com commit -qm first; git mv run out/run; ln out/run ~/hard; ln link ~/soft; test -L ~/soft; git log --format=%s
            sleep 600 & kill $!; timeout 0.1 sleep 600 || echo $?
            nice true; ulimit -n 100; ls /etc > /dev/null; id -un > /dev/null",
            perl("truncate(\"run\", 2)"),
        );
        assert_eq!(world.shell(ALICE, &script).await, "ran\nx\n2001-02-03\nedited\n2\nfirst\n124");
    })
    .await;
}

#[tokio::test]
async fn other_processes_are_out_of_reach() {
    on_every_level(async |world| {
        let bobs = world
            .scripted([Step::run(": PLUM-731; tty > terminal; echo $$ > bob; sleep 600; true")]);
        world.tell(BOB, &bobs).await;
        let bob = world.written("bob").await;
        for target in [&bob, &world.parlor.id().to_string(), "$PPID"] {
            assert_denied(world, &format!("kill -CONT {target}")).await;
            assert_denied(world, &format!("cat /proc/{target}/environ")).await;
            assert_denied(world, &format!("ls /proc/{target}/cwd/")).await;
            assert_denied(world, &format!("prlimit --pid {target} --core=0")).await;
            assert_denied(world, &format!("renice -n 1 -p {target}")).await;
        }
        assert_denied(world, &format!("echo > {}", world.written("terminal").await)).await;
        assert_has(&world.shell(ALICE, &format!("kill -CONT -- -{bob}")).await, "[exit code 1]");
        assert_eq!(
            world.shell(ALICE, &format!("cat /proc/{bob}/cmdline")).await,
            "/bin/bash -c . /dev/stdin"
        );
        let capabilities = world
            .shell(ALICE, "grep -E 'Cap(Eff|Prm)|NoNewPrivs' /proc/self/status | cut -f2")
            .await;
        assert_eq!(capabilities, "0000000000000000\n0000000000000000\n1");
    })
    .await;
}

#[tokio::test]
async fn unix_sockets_outside_are_out_of_reach() {
    on_every_level(async |world| {
        let name = format!("parlor-test-{}", world.parlor.id());
        let _by_path = UnixListener::bind(world.parlor.path("stream.sock")).unwrap();
        let _datagrams = UnixDatagram::bind(world.parlor.path("datagram.sock")).unwrap();
        let _by_name = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();

        let connect = |address| perl(&format!("socket(S, AF_UNIX, SOCK_STREAM, 0) and connect(S, {address})"));
        assert_denied(world, &connect("pack_sockaddr_un(\"../stream.sock\")".to_owned())).await;
        assert_denied(world, &connect(format!("pack(\"S\", AF_UNIX) . \"\\0{name}\""))).await;
        // Perl falls back to loopback sockets when it is refused a pair, so the call is made bare.
        let pair = format!("$p = \"\\0\" x 8; syscall({}, AF_UNIX, SOCK_DGRAM, 0, $p) == 0", libc::SYS_socketpair);
        let send = "open(S, \"+<&=\", unpack(\"i\", $p)) and send(S, \"x\", 0, pack_sockaddr_un(\"../datagram.sock\"))";
        assert_denied(world, &perl(&format!("{pair} and {send}"))).await;
    })
    .await;
}

#[tokio::test]
async fn a_project_can_turn_the_network_off() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let connect = |protocol| format!("exec 3<> /dev/{protocol}/127.0.0.1/{port} && echo connected");
    assert_eq!(World::usual().await.shell(ALICE, &connect("tcp")).await, "connected");
    for top in ["landlock_level = 1", ""] {
        let world = World::with(Setup { top, project: "network = false", ..USUAL }).await;
        for protocol in ["tcp", "udp"] {
            assert_has(&world.shell(ALICE, &connect(protocol)).await, "The network is off");
        }
    }
}

#[tokio::test]
async fn no_secret_reaches_a_command_the_model_a_chat_the_history_or_the_log() {
    let setup = Setup { project: "env = ['REGION', 'DEPLOY_TOKEN']", ..USUAL };
    let mut world = World::prepare(FakeTelegram::polling().await, setup).await;
    let variables = [
        ("MODEL_KEY", KEY),
        ("OTHER", "dummy-unlisted"),
        ("REGION", "north-1"),
        ("DEPLOY_TOKEN", "dummy-deploy"),
    ];
    world.parlor.env.extend(variables.map(|(name, value)| (name.into(), value.into())));
    world.edit_config(KEY, "${MODEL_KEY}");
    world.start().await;

    let environment = world.shell(ALICE, "env; echo ${#DEPLOY_TOKEN}").await;
    for expected in ["REGION=north-1", "DEPLOY_TOKEN=[secret]", "\n12"] {
        assert_has(&environment, expected);
    }
    assert_lacks(&environment, "MODEL_KEY");
    world.shell(ALICE, &format!("cat /proc/{}/environ ../config.toml", world.parlor.id())).await;
    world.parlor.write("workspace/.env", format!("A={KEY}\nB={TOKEN}"));
    assert_eq!(
        world.tool(ALICE, "file_reader", json!({"path": ".env"})).await,
        "A=[secret]\nB=[secret]\n"
    );
    assert_eq!(world.ask(ALICE, &format!("is {TOKEN} right?")).await, "re: is [secret] right?");

    // The token is part of the URL that fails.
    world.journal().hang("getupdates", 1);
    eventually("a network error", || world.parlor.log().contains("timed out").then_some(())).await;
    let requests = format!("{:?}", world.model.requests());
    let everything = [
        requests,
        format!("{:?}", world.journal().shown()),
        world.stored_history(),
        world.parlor.log(),
    ];
    assert_lacks(&everything.concat(), "dummy-");
}

#[tokio::test]
async fn the_sandbox_can_be_turned_off_and_the_server_says_so() {
    let world = World::with(Setup { project: "sandbox = 'off'", ..USUAL }).await;
    world.parlor.write("outside", "PLUM");
    assert_eq!(world.shell(ALICE, "cat ../outside").await, "PLUM");
    assert_has(&world.parlor.log(), "The sandbox is off for the project `default`");
}
