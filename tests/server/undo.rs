//! Undo, redo, diffs and the trash.

use std::{fs, os::unix::fs::PermissionsExt};

use parlor_testkit::{
    FakePlatform, eventually,
    model::{Gate, Step},
};
use serde_json::json;

use crate::world::*;

/// Every path with its kind, mode, target and checksum.
const STATE: &str =
    "find . -mindepth 1 -printf '%p %y %m %l\\n' | sort; find . -type f -exec cksum {} + | sort";

fn file(world: &World, name: &str) -> String {
    world.parlor.read(&format!("workspace/{name}"))
}

#[tokio::test]
async fn every_kind_of_change_is_undone_and_redone_exactly() {
    for (top, project) in [("", ""), ("landlock_level = 1", ""), ("", "sandbox = 'off'")] {
        let mut world = World::with(Setup { top, project, ..USUAL }).await;
        for name in [
            "appended",
            "edited",
            "removed",
            "emptied",
            "mode",
            "kind",
            "linked",
            "old/a",
            "old/in/报告",
            "tree/b",
            "docs/d",
            "by tool",
        ] {
            world.parlor.write(&format!("workspace/{name}"), name);
        }
        std::os::unix::fs::symlink("linked", world.parlor.path("workspace/link")).unwrap();
        let before = world.shell(ALICE, STATE).await;
        let changes = "set -e; echo x >> appended; sed -i s/e/E/ edited; rm removed; perl -e 'truncate \"emptied\", 0'; chmod 700 mode
            rm kind; mkdir kind; echo x > kind/in; echo x > link; ln -sf edited link; ln edited hard; mv old new; find tree -delete
            mkdir -p \"$TMPDIR/made/deep\"; echo x > \"$TMPDIR/made/deep/c\"; mv \"$TMPDIR/made\" .; touch blank; mv docs documents; ln -s documents docs; (cd new; echo y > ./in/../a)";
        let steps = [
            Step::run(changes).and_call("write", json!({"path": "a/b/c", "content": "x"})),
            Step::call("edit", json!({"path": "by tool", "old_string": "by", "new_string": "BY"}))
                .and_run("echo z >> appended"),
        ];
        world.ask(ALICE, &world.scripted(steps)).await;
        let after = world.shell(ALICE, STATE).await;
        assert_has(&after, "./blank");

        world.restart().await;
        assert_lacks(&world.ask(ALICE, "/undo").await, "Left alone");
        assert_eq!(world.shell(ALICE, STATE).await, before);
        assert_eq!(world.model.last_request().mentions("Undid task"), 1, "the agent is told");
        assert_lacks(&world.ask(ALICE, "/redo").await, "Left alone");
        assert_eq!(world.shell(ALICE, STATE).await, after);
    }
}

#[tokio::test]
async fn the_tools_walk_back_and_forth_through_ones_own_tasks() {
    let world = World::usual().await;
    for number in 1..=3 {
        world.shell(ALICE, &format!("echo {number} > a")).await;
    }
    world.shell(ALICE, "cat a; touch scratch; rm scratch; mkdir -p .").await;
    for (tool, expected) in [("undo_task", "2\n"), ("undo_task", "1\n"), ("redo_task", "2\n")] {
        assert_has(&world.tool(ALICE, tool, json!({})).await, "Put back: `a`");
        assert_eq!(file(&world, "a"), expected);
    }
    let list = world.tool(ALICE, "list_tasks", json!({})).await;
    assert_eq!((list.lines().count(), list.matches("undone").count()), (3, 1));
    let newest: u64 = list.split(' ').next().unwrap().parse().unwrap();
    world.tool(ALICE, "redo_task", json!({"task_id": newest})).await;
    assert_eq!(file(&world, "a"), "3\n");
    assert_has(&world.ask(ALICE, "/redo").await, "no such undone task");
}

#[tokio::test]
async fn a_file_that_someone_else_changed_is_left_alone_and_named() {
    let world = World::usual().await;
    let gate = Gate::default();
    let steps = [
        Step::run("touch mine later by-hand between; true"),
        Step::run("echo alice >> between").behind(&gate),
    ];
    world.tell(ALICE, &world.scripted(steps)).await;
    eventually("the second request", || (world.model.requests().len() == 2).then_some(())).await;
    world.shell(BOB, "echo bob >> between").await;
    gate.open();
    world.answers(ALICE, 1).await;
    world.shell(BOB, "echo bob > later").await;
    world.parlor.write("workspace/by-hand", "edited");

    assert_has(&world.ask(ALICE, "/undo").await, "changed them too: between, by-hand, later");
    assert_eq!(
        ["between", "by-hand", "later"].map(|name| file(&world, name)),
        ["bob\nalice\n", "edited", "bob\n"]
    );
    assert!(!world.parlor.path("workspace/mine").exists());
}

#[tokio::test]
async fn overlapping_commands_keep_their_own_changes_apart_and_share_none() {
    let world = World::usual().await;
    let alices = "echo alice >> both; echo > alice; until [ -e bob ]; do sleep 0.02; done; echo alice >> both";
    world.tell(ALICE, &world.scripted([Step::run(alices)])).await;
    world.written("alice").await;
    world.shell(BOB, "echo bob >> both; echo > bob").await;
    world.answers(ALICE, 1).await;

    for (user, own, others_remains) in [(ALICE, "alice", true), (BOB, "bob", false)] {
        assert_has(&world.ask(user, "/undo").await, "changed them too: both");
        assert_eq!(
            [own, "bob"].map(|name| world.parlor.path("workspace").join(name).exists()),
            [false, others_remains]
        );
    }
    assert_eq!(file(&world, "both"), "alice\nbob\nalice\n");
}

#[tokio::test]
async fn a_stopped_command_can_be_undone() {
    let world = World::usual().await;
    world.parlor.write("workspace/a", "precious");
    world.tell(ALICE, &world.scripted([Step::run("echo ruined > a; sleep 600")])).await;
    world.written("a").await;
    world.ask(ALICE, "/stop").await;
    assert_has(&world.ask(ALICE, "/undo").await, "Put back: a");
    assert_eq!(file(&world, "a"), "precious");
}

#[tokio::test]
async fn ignored_and_large_files_are_not_covered() {
    let world = World::usual().await;
    world.parlor.write("workspace/sub/.gitignore", "\u{feff}build/\r\n*.log\r\n");
    world.parlor.write("workspace/large", vec![b'x'; 9 << 20]);
    world.shell(ALICE, "echo >> large; cd sub; mkdir build node_modules; touch build/a a.log node_modules/a kept").await;
    let report = world.ask(ALICE, "/undo").await;
    assert!(report.contains("trash: sub/kept\n") && report.ends_with("trash): large"), "{report}");
    assert_eq!(world.shell(ALICE, "find sub -type f | wc -l").await, "4");
}

#[tokio::test]
async fn tasks_diffs_and_trash_stay_within_their_audience_and_level() {
    let world = World::with(Setup { access: "allow = ['*', '<2>', '<3>']", ..USUAL }).await;
    world.parlor.write("workspace/PLUM", "PLUM");
    world.shell(ALICE, "rm PLUM").await;
    let number =
        world.tool(ALICE, "list_tasks", json!({})).await.split(' ').next().unwrap().to_owned();
    for (user, group) in [(BOB, None), (ALICE, Some(1))] {
        for command in ["/diff", "/undo", &format!("/diff {number}"), &format!("/undo {number}")] {
            assert_has(&world.ask_in(user, group, command).await, "no such task");
        }
        for tool in ["list_tasks", "trash_manager"] {
            assert_lacks(
                &world.tool_in(user, group, tool, json!({"action": "list"})).await,
                "PLUM",
            );
        }
    }
    assert_has(&world.shell(ALICE, "ls ~/../trash ~/../tasks").await, "[exit code 2]");

    world.tool_in(ALICE, Some(1), "write", json!({"path": "a", "content": "x"})).await;
    assert_has(&world.ask_in(BOB, Some(1), "/undo").await, "no such task");
    assert_has(&world.ask_in(STRANGER, Some(1), "/diff").await, "takes tool level");
}

#[tokio::test]
async fn rm_moves_workspace_files_to_the_trash() {
    let world = World::usual().await;
    for name in [".gitignore", ".env", "docs/a", "docs/b/报告", "piped", "other"] {
        world.parlor.write(&format!("workspace/{name}"), format!("{name}\n.env"));
    }
    fs::set_permissions(world.parlor.path("workspace/docs/a"), PermissionsExt::from_mode(0o750))
        .unwrap();
    let command = "touch ~/own; rm -rf .env docs ~/own; echo piped | xargs /bin/rm; perl -e 'unlink \"other\"'; rm missing; ls -A";
    assert_eq!(
        world.shell(ALICE, command).await,
        "rm: cannot remove 'missing': No such file or directory\n.gitignore"
    );

    let trash = async |arguments| world.tool(ALICE, "trash_manager", arguments).await;
    let list = trash(json!({"action": "list"})).await;
    assert!(
        list.lines().map(|line| line.split(' ').next().unwrap()).eq([
            ".env",
            "docs/a",
            "docs/b/报告",
            "piped"
        ]),
        "{list}"
    );
    world.parlor.write("workspace/piped", "newer");
    assert_has(
        &trash(json!({"action": "restore", "file_path": "piped"})).await,
        "in the way of `piped`",
    );
    assert_eq!(trash(json!({"action": "restore", "file_path": "./docs/"})).await, "Restored 2.");
    assert_eq!(
        world.shell(ALICE, "stat -c %a docs/a; cat piped docs/b/*").await,
        "750\nnewerdocs/b/报告\n.env"
    );
    assert_has(
        &trash(json!({"action": "restore", "file_path": "../config.toml"})).await,
        "not in the trash",
    );
    assert_has(&trash(json!({"action": "empty", "days_old": 1})).await, "Deleted 0");
    assert_has(&trash(json!({"action": "empty"})).await, "Deleted 2");
    assert_has(&world.shell(ALICE, "truncate -s 1G huge; rm huge; ls huge").await, "gone for good");
}

#[tokio::test]
async fn a_repository_is_cloned_fixed_shown_and_put_back() {
    let world = World::usual().await;
    let origin = "git init -q ~/origin; cd ~/origin; echo 'add() { echo $(($1 - $2)); }' > lib.sh
        echo '. ./lib.sh; [ $(add 2 3) = 5 ] && echo PASS || { echo FAIL; exit 1; }' > test.sh
        git add .; git -c user.name=a -c user.email=a@example.com commit -qm first";
    world.shell(ALICE, origin).await;
    world.shell(ALICE, "git clone -q ~/origin app").await;
    let test = || Step::call("terminal", json!({"command": "sh test.sh", "cwd": "app"}));
    let steps = [
        test(),
        Step::call(
            "edit",
            json!({"path": "app/lib.sh", "old_string": "$1 - $2", "new_string": "$1 + $2"}),
        ),
        test().and_run("git -C app diff > ~/fix.diff"),
        Step::say("Fixed: [diff](file://~/fix.diff)"),
    ];
    world.ask(ALICE, &world.scripted(steps)).await;
    let request = world.model.last_request();
    assert_eq!(request.results()[..3], ["FAIL\n[exit code 1]", "Replaced 1.", "PASS"]);
    let sent = eventually("the diff", || world.platform.journal().files().pop()).await;
    for diff in [String::from_utf8(sent.bytes).unwrap(), world.ask(ALICE, "/diff").await] {
        assert_has(&diff, "-add() { echo $(($1 - $2)); }\n+add() { echo $(($1 + $2)); }");
    }

    assert_has(&world.ask(ALICE, "/undo").await, "Put back: app/lib.sh");
    assert_eq!(
        world.shell(ALICE, "cd app; git status --short; sh test.sh").await,
        "FAIL\n[exit code 1]"
    );

    world.shell(ALICE, "seq 5000 > long").await;
    world.ask(ALICE, "/diff").await;
    let sent = eventually("the long diff", || world.journal().files().get(1).cloned()).await;
    assert!(
        sent.bytes.starts_with(b"--- /dev/null\n+++ b/long\n") && sent.bytes.ends_with(b"+5000\n")
    );
}

#[tokio::test]
async fn undoing_a_move_never_removes_the_only_copy() {
    let world = World::usual().await;
    world.parlor.write("workspace/.gitignore", ".env");
    for name in [".env", "a", "small", "app/.env", "app/.git/HEAD", "app/a"] {
        world.parlor.write(&format!("workspace/{name}"), name);
    }
    world.parlor.write("workspace/large", vec![b'x'; 9 << 20]);
    for (command, expected) in [
        ("mv .env saved", "Put back: .env"),
        ("head -c 9M /dev/zero > small", "Put back: small"),
        ("mv large moved", "Put back: large"),
        ("mv app service", "app/.git"),
        ("gzip large", "could not be put back: large.gz"),
        ("echo own > ~/own; mv ~/own .", "Moved to the trash: own"),
    ] {
        world.shell(ALICE, command).await;
        assert_has(&world.ask(ALICE, "/undo").await, expected);
    }
    world.tool(ALICE, "trash", json!({"action": "restore", "file_path": "own"})).await;
    assert_eq!([".env", "small", "own"].map(|name| file(&world, name)), [".env", "small", "own\n"]);

    assert_eq!(world.shell(ALICE, "test ! -e service && ls -A app | wc -l").await, "3");

    world.shell(ALICE, "mv a b").await;
    world.shell(BOB, "echo bob > a").await;
    let refusal = world.ask(ALICE, "/undo").await;
    assert_eq!(file(&world, "b"), "a");
    world.ask(BOB, "/undo").await;
    let number = refusal.strip_prefix("No file of task ").unwrap().split(' ').next().unwrap();
    world.ask(ALICE, &format!("/undo {number}")).await;
    assert_eq!(["a", "b"].map(|name| file(&world, name)), ["a", ""]);
}

#[tokio::test]
async fn what_is_typed_into_a_job_belongs_to_the_task_that_types() {
    let world = World::usual().await;
    let id = crate::jobs::session_in(&world.shell(ALICE, "echo first > a; sh").await);
    assert_has(&world.ask(ALICE, "/undo").await, "still running");
    world.shell(ALICE, "echo good > b").await;
    world.tool(ALICE, "terminal", json!({"session_id": id, "input": "echo oops > a; exit"})).await;
    world.ask(ALICE, "/undo").await;
    assert_eq!(["a", "b"].map(|name| file(&world, name)), ["first\n", "good\n"]);
}

#[tokio::test]
async fn tasks_that_change_nothing_take_no_room_and_a_repository_comes_back_whole() {
    let world = World::usual().await;
    world.shell(ALICE, "git init -q repo; echo x > a").await;
    for _ in 0..51 {
        world.shell(ALICE, ": >> a").await;
    }
    assert_eq!(world.tool(ALICE, "list_tasks", json!({})).await.matches("`a`").count(), 1);

    world.shell(ALICE, "rm -rf repo").await;
    world.tool(ALICE, "trash", json!({"action": "restore", "file_path": "repo"})).await;
    assert_eq!(world.shell(ALICE, "git -C repo rev-parse --git-dir").await, ".git");
    assert_has(&world.tool(ALICE, "trash", json!({"action": "list"})).await, "Nothing");
}
