use std::os::unix::fs::symlink;

use serde_json::json;

use crate::world::*;

#[tokio::test]
async fn files_are_written_read_in_pages_and_edited() {
    let world = World::usual().await;
    let tool = async |name, arguments| world.tool(ALICE, name, arguments).await;
    let lines: String = (1..=600).map(|number| format!("line {number}\n")).collect();
    assert_has(&tool("write", json!({"path": "a/b/lines.txt", "content": lines})).await, "Wrote");

    let page = tool("file_reader", json!({"path": "a/b/lines.txt"})).await;
    assert!(
        page.starts_with("line 1\n") && page.ends_with("line 500\n[More follows, from line 501.]")
    );
    assert_eq!(
        tool("file_reader", json!({"path": "a/../a/b/lines.txt", "start_line": 599})).await,
        "line 599\nline 600\n"
    );
    assert_has(
        &tool("file_reader", json!({"path": "a/b/lines.txt", "start_line": 2, "end_line": 3}))
            .await,
        "line 2\nline 3\n[More",
    );
    assert_has(
        &tool("file_reader", json!({"path": "a/b/lines.txt", "start_line": 700})).await,
        "has 600 lines",
    );

    let edit = async |old, all| {
        tool("edit", json!({"path": "a/b/lines.txt", "old_string": old, "new_string": "$1", "replace_all": all})).await
    };
    assert_has(&edit("line 60", false).await, "occurs 2 times");
    assert_has(&edit("absent", false).await, "not found");
    assert_eq!(world.parlor.read("workspace/a/b/lines.txt"), lines);
    assert_eq!(edit("line 60", true).await, "Replaced 2.");
    assert!(world.parlor.read("workspace/a/b/lines.txt").ends_with("line 599\n$10\n"));
}

#[tokio::test]
async fn an_edit_keeps_line_ends_the_byte_order_mark_the_mode_and_links() {
    let world = World::usual().await;
    world.parlor.write("workspace/run.sh", "\u{feff}one\r\ntwo\r\n");
    world.shell(ALICE, "chmod 751 run.sh; ln -s run.sh link").await;
    assert_eq!(world.tool(ALICE, "file_reader", json!({"path": "link"})).await, "one\ntwo\n");
    world
        .tool(
            ALICE,
            "edit",
            json!({"path": "link", "old_string": "one\ntwo", "new_string": "1\n2\n3"}),
        )
        .await;
    assert_eq!(world.parlor.read("workspace/run.sh"), "\u{feff}1\r\n2\r\n3\r\n");
    assert_eq!(
        world.shell(ALICE, "stat -c %a run.sh; readlink link; ls -A").await,
        "751\nrun.sh\nlink  run.sh"
    );
}

#[tokio::test]
async fn a_wrong_call_gets_an_error_that_says_what_to_do() {
    let world = World::usual().await;
    world
        .shell(ALICE, "mkfifo pipe; mkdir folder; printf 'a\\0b' > binary; truncate -s 9M big")
        .await;
    for (name, arguments, expected) in [
        ("nonesuch", json!({}), "There are: terminal, file_reader"),
        ("write", json!({"path": "x"}), "missing field `content`"),
        ("write", json!({"path": "folder", "content": ""}), "is a folder"),
        ("file_reader", json!({"path": "absent"}), "No such file"),
        ("file_reader", json!({"path": "folder"}), "list it with glob"),
        ("file_reader", json!({"path": "pipe"}), "not a regular file"),
        ("file_reader", json!({"path": "binary"}), "binary"),
        ("edit", json!({"path": "big", "old_string": "a", "new_string": "b"}), "over 8 MiB"),
        ("grep", json!({"pattern": "("}), "unclosed group"),
        ("glob", json!({"pattern": "/etc/*"}), "base_path"),
        ("terminal", json!({"command": "true", "cwd": "absent"}), "no folder"),
    ] {
        assert_has(&world.tool(ALICE, name, arguments).await, expected);
    }
}

#[tokio::test]
async fn glob_and_grep_see_what_git_sees() {
    let world = World::usual().await;
    for (name, text) in [
        (".gitignore", "\u{feff}target/\r\n*.log\r\n"),
        (".git/config", "needle"),
        ("target/out.rs", "needle"),
        ("src/.gitignore", "!kept.log"),
        ("src/kept.log", "needle"),
        ("src/deep/lost.log", "needle"),
        ("src/deep/b.rs", "before\r\nNEEDLE\r\nafter\r\n"),
        ("a.rs", "needle\nneedle\n"),
        ("blob", "needle\0"),
    ] {
        world.parlor.write(&format!("workspace/{name}"), text);
    }
    for (name, arguments, expected) in [
        ("glob", json!({"pattern": "*.rs"}), "a.rs\nsrc/deep/b.rs"),
        ("glob", json!({"pattern": "src/*"}), "src/.gitignore\nsrc/kept.log"),
        ("glob", json!({"pattern": "deep/*", "base_path": "src"}), "src/deep/b.rs"),
        (
            "glob",
            json!({"pattern": "*.rs", "limit": 1}),
            "a.rs\n[There are more. Narrow the pattern, or raise the limit.]",
        ),
        ("glob", json!({"pattern": "*.py"}), "No file matches."),
        (
            "grep",
            json!({"pattern": "needle"}),
            "a.rs:1:needle\na.rs:2:needle\nsrc/kept.log:1:needle\n",
        ),
        ("grep", json!({"pattern": "needle", "path": "target/out.rs"}), "target/out.rs:1:needle\n"),
        (
            "grep",
            json!({"pattern": "needle", "max_total_matches": 1}),
            "a.rs:1:needle\n[There are more. Narrow the search.]",
        ),
        (
            "grep",
            json!({"pattern": "^needle$", "path": "src", "file_pattern": "*.rs", "case_insensitive": true, "context_lines": 1}),
            "src/deep/b.rs-1-before\nsrc/deep/b.rs:2:NEEDLE\nsrc/deep/b.rs-3-after\n",
        ),
    ] {
        assert_eq!(world.tool(ALICE, name, arguments).await, expected);
    }
}

#[tokio::test]
async fn no_path_leads_out_of_the_workspace() {
    let world = World::usual().await;
    let secret = world.parlor.write("workspace-sibling/secret", "PLUM");
    symlink(&secret, world.parlor.path("workspace/link")).unwrap();
    symlink("../workspace-sibling", world.parlor.path("workspace/folder")).unwrap();
    symlink("../workspace-sibling/new", world.parlor.path("workspace/dangling")).unwrap();

    for path in [
        secret.to_str().unwrap(),
        "../workspace-sibling/secret",
        "link",
        "folder/secret",
        "folder/new",
        "dangling",
        "~/../../../../config.toml",
    ] {
        for (name, arguments) in [
            ("file_reader", json!({"path": path})),
            ("grep", json!({"pattern": ".", "path": path})),
            ("edit", json!({"path": path, "old_string": "PLUM", "new_string": "x"})),
            ("write", json!({"path": path, "content": "x"})),
        ] {
            let result = world.tool(ALICE, name, arguments).await;
            assert!(
                result.starts_with("Cannot") || result.starts_with("Not allowed"),
                "{name} {path}: {result}"
            );
        }
    }
    assert_eq!(world.tool(ALICE, "grep", json!({"pattern": "PLUM"})).await, "No match.");
    assert_eq!(world.tool(ALICE, "glob", json!({"pattern": "**"})).await, "No file matches.");
    assert_eq!(world.parlor.read("workspace-sibling/secret"), "PLUM");
    assert!(!world.parlor.path("workspace-sibling/new").exists());
}

#[tokio::test]
async fn an_audiences_files_are_its_own() {
    let world = World::usual().await;
    let note = world.shell(ALICE, "echo PLUM > ~/note; echo ~/note").await;
    assert_eq!(world.tool(ALICE, "file_reader", json!({"path": note})).await, "PLUM\n");
    for (user, group) in [(BOB, None), (OWNER, None), (ALICE, Some(1))] {
        assert_has(
            &world.tool_in(user, group, "file_reader", json!({"path": note})).await,
            "Not allowed",
        );
        assert_has(
            &world
                .tool_in(user, group, "terminal", json!({"command": format!("cat {note}")}))
                .await,
            "Permission denied",
        );
    }
}

#[tokio::test]
async fn a_failed_edit_shows_what_was_probably_meant() {
    let world = World::usual().await;
    world.parlor.write(
        "workspace/a.py",
        "import os\n\ndef total(items):\n\treturn sum(items)\n\nprint(total([]))\n",
    );
    for (old_string, expected) in [
        (
            "def total(items):\n    return sum(items)",
            "white space differs, from line 3:\ndef total(items):\n\treturn sum(items)",
        ),
        ("print(totals([1]))", "nearest text is, from line 6:\nprint(total([]))"),
        ("class Quux", "Nothing in the file is like it"),
        ("total", "2 times, first at lines [3, 6]"),
    ] {
        assert_has(
            &world
                .tool(
                    ALICE,
                    "edit",
                    json!({"path": "a.py", "old_string": old_string, "new_string": ""}),
                )
                .await,
            expected,
        );
    }
}

#[tokio::test]
async fn a_search_of_many_files_keeps_their_order_and_its_limit() {
    let world = World::usual().await;
    (0..500).for_each(|number| {
        drop(world.parlor.write(&format!("workspace/{}/{number:03}", number / 50), "hit"))
    });
    let expected: String =
        (0..200).map(|number| format!("{}/{number:03}:1:hit\n", number / 50)).collect();
    assert_eq!(
        world.tool(ALICE, "grep", json!({"pattern": "hit"})).await,
        expected + "[There are more. Narrow the search.]"
    );
}
