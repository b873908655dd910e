use parlor_testkit::{
    Parlor,
    model::{Api, Step},
    telegram::FakeTelegram,
};
use serde_json::json;

use crate::world::*;

/// With nobody else who may write, a change to a skill waits for no owner.
pub const OWNER_ALONE: Setup<'static> =
    Setup { access: "owners = ['<1>']\nallow = ['*']", ..USUAL };

pub fn skill(description: &str, more: &str, body: &str) -> String {
    format!("---\ndescription: {description}\n{more}\n---\n{body}\n")
}

pub async fn invoke(world: &World, user: u32, name: &str, task: &str) -> String {
    world.tool(user, "invoke_skill", json!({"skill_name": name, "task": task})).await
}

#[test]
fn every_form_loads_and_a_broken_skill_harms_no_other() {
    let parlor = Parlor::new(BINARY);
    let gated = |requires: &str| {
        skill("x", &format!("metadata:\n  {{\n    \"openclaw\": {{ {requires}, }},\n  }}"), "x")
    };
    let cases = [
        (
            "bom/SKILL.md",
            "\u{feff}---\r\nname: bom\r\ndescription: With a mark\r\n---\r\nx".to_owned(),
            "ready\tbom\tglobal\tWith a mark",
        ),
        (
            "colon/SKILL.md",
            skill("Use when: asked", "argument-hint: [a] [b]", "x"),
            "colon\tglobal\tUse when: asked",
        ),
        (
            "a/b/folded/skill.md",
            skill(">\n  Two\n  lines", "name: Not A Name", "x"),
            "ready\tfolded\tglobal\tTwo lines",
        ),
        ("bare/SKILL.md", "# Title\n\nThe first line.".into(), "bare\tglobal\tThe first line."),
        (
            "flat.md",
            "# a comment\nname: code_review\ndescription: 代码审查\ninstructions: |\n  x".into(),
            "code_review\tglobal\t代码审查",
        ),
        ("beta/SKILL.md", skill("[Beta] does things", "", "x"), "beta\tglobal\t[Beta] does"),
        ("twin/SKILL.md", skill("x", "name: beta", "x"), "beta/SKILL.md has the same name"),
        ("review/SKILL.md", skill("Ours", "", "x"), "review\tglobal\tOurs"),
        (
            "has/SKILL.md",
            gated(r#""requires": { "bins": ["sh"], "anyBins": ["nope", "sh"], }"#),
            "ready\thas",
        ),
        (
            "always/SKILL.md",
            gated(r#""always": true, "requires": { "bins": ["nope"] }"#),
            "ready\talways",
        ),
        (
            "bin/SKILL.md",
            gated(r#""requires": { "bins": ["nope"], }"#),
            "off\tbin\tglobal\tit needs the program nope",
        ),
        ("os/SKILL.md", gated(r#""os": ["darwin"]"#), "off\tos\tglobal\tit is for darwin"),
        (
            "env/SKILL.md",
            skill("a: b", "metadata: {\"clawdbot\": {\"requires\": {\"env\": [\"TZ\"]}}}", "x"),
            "needs TZ in the project's `env`",
        ),
        (
            "hopeless/SKILL.md",
            "---\nname: [unclosed\n---\nx".into(),
            "hopeless/SKILL.md\tits front matter is not YAML, at `name: [unclosed`",
        ),
        (
            "open/SKILL.md",
            "---\nname: open\nx".into(),
            "open/SKILL.md\tits front matter has no closing",
        ),
    ];
    for (path, text, _) in &cases {
        parlor.write(&format!("data/skills/{path}"), text);
    }
    parlor.write("data/skills/README.md", "About these skills");
    let (_, listing) = parlor.run(&["skills", "list"]);
    cases.iter().for_each(|(.., expected)| assert_has(&listing, expected));
    assert!(!listing.contains("README") && !listing.contains("review\tbundled"), "{listing}");

    assert_eq!(
        ["data/skills/bom", "data/skills/hopeless", "data/skills/a/b/folded/.."]
            .map(|folder| parlor.run(&["skills", "validate", folder]).0),
        [true, false, true]
    );
    let bundled = concat!(env!("CARGO_MANIFEST_DIR"), "/skills");
    assert_eq!(
        parlor.run(&["skills", "validate", bundled]).1.lines().count(),
        Parlor::new(BINARY).run(&["skills", "list"]).1.lines().count(),
        "each is embedded"
    );
}

#[tokio::test]
async fn a_skill_loads_on_use_with_its_arguments_and_files() {
    let world = World::with(OWNER_ALONE).await;
    let body = "Ship $ARGUMENTS[1] of $0 ($ARGUMENTS) for $25 with `awk '{print $1}'` and {baseDir}/scripts/go.sh. !`touch ran`";
    world.parlor.write("data/skills/ship-it/SKILL.md", skill("Ships", "", body));
    let script = world.parlor.write("data/skills/ship-it/scripts/go.sh", "echo shipped");
    let loaded = invoke(&world, OWNER, "Ship_It", "app $0").await;
    assert_has(
        &loaded,
        &format!(
            "Ship $0 of app (app $0) for $25 with `awk '{{print $1}}'` and {}. !`touch ran`",
            script.display()
        ),
    );
    assert_has(&loaded, "It also holds: scripts/go.sh]");
    assert_eq!(
        world.shell(OWNER, &format!("sh {0}; echo >> {0}", script.display())).await.lines().next(),
        Some("shipped")
    );
    assert_eq!(world.parlor.read("data/skills/ship-it/scripts/go.sh"), "echo shipped");

    world.parlor.write("workspace/.clacky/skills/ship-it/SKILL.md", skill("Ships", "", "PLUM"));
    assert_eq!(invoke(&world, OWNER, "ship-it", "").await, "PLUM");
    assert_has(&invoke(&world, STRANGER, "ship-it", "").await, "Not allowed");
    assert_has(&invoke(&world, STRANGER, "parlor-help", "").await, "`/whoami`");
}

#[tokio::test]
async fn a_command_starts_a_skill_with_no_call_to_choose_it() {
    let world = World::with(OWNER_ALONE).await;
    world.parlor.write(
        "workspace/skills/deploy/SKILL.md",
        skill("Deploys", "disable-model-invocation: true", "Deploy $ARGUMENTS"),
    );
    world
        .parlor
        .write("workspace/skills/inner/SKILL.md", skill("Helps", "user-invocable: false", "PLUM"));
    world.parlor.write("workspace/skills/bad/SKILL.md", "---");
    for command in ["/deploy v2", "/skill deploy v2"] {
        let earlier = world.model.requests().len();
        assert_eq!(world.ask(OWNER, command).await, "done");
        assert_eq!(
            (world.model.requests().len() - earlier, world.model.last_request().results()),
            (1, vec!["Deploy v2"])
        );
    }
    assert_lacks(&world.model.last_request().system, "Deploys");
    assert_has(&invoke(&world, OWNER, "deploy", "").await, "Only a person");
    assert_eq!(world.ask(OWNER, "/inner").await, "re: /inner");
    let list = world.ask(OWNER, "/skills").await;
    assert!(
        list.contains("/deploy")
            && !list.contains("/inner")
            && list.contains("bad/SKILL.md is broken"),
        "{list}"
    );
}

#[tokio::test]
async fn a_new_or_edited_skill_is_announced_once_and_the_prompt_stays() {
    let world = World::with(OWNER_ALONE).await;
    world.ask(OWNER, "hello").await;
    for (changes, description) in [(1, "First"), (2, "Second")] {
        world.parlor.write("workspace/skills/new/SKILL.md", skill(description, "", description));
        for _ in 0..2 {
            let before = world.model.last_request();
            assert_eq!(invoke(&world, OWNER, "new", "").await, description);
            let request = world.model.last_request();
            assert!(request.system == before.system && request.blocks.starts_with(&before.blocks));
            assert_eq!(request.mentions("New or changed skills"), changes);
        }
    }
}

#[tokio::test]
async fn a_members_change_to_a_skill_waits_for_an_owner() {
    let mut world = World::prepare(FakeTelegram::polling().await, USUAL).await;
    world.parlor.write("workspace/skills/a/SKILL.md", skill("A", "", "as first found"));
    world.start().await;
    for name in ["a", "b"] {
        world.tool(ALICE, "write", json!({"path": format!("skills/{name}/SKILL.md"), "content": skill("A", "", "PLUM")})).await;
    }
    world.restart().await;
    assert_eq!(invoke(&world, BOB, "a", "").await, "as first found");
    assert_lacks(&invoke(&world, BOB, "b", "").await, "PLUM");
    let review = world.ask(OWNER, "/rules").await;
    assert_has(&review, "-as first found\n+PLUM");
    world.ask(OWNER, &review[review.find("/rules ").unwrap()..][..19]).await;
    assert_eq!(invoke(&world, BOB, "b", "").await, "PLUM");
}

#[tokio::test]
async fn five_hundred_skills_take_a_bounded_list_and_can_be_searched() {
    let world = World::usual().await;
    for number in 0..500 {
        world.parlor.write(
            &format!("data/skills/s{number:03}/SKILL.md"),
            skill(&format!("topic{number} {}", "word ".repeat(100)), "", "x"),
        );
    }
    assert_has(&invoke(&world, ALICE, "topic499", "").await, "- s499: topic499");
    let system = world.model.last_request().system;
    assert!(
        system.split_once("# Skills").unwrap().1.len() < 6200
            && system.contains("- review:")
            && system.contains("more: to search")
    );
}

#[tokio::test]
async fn a_fork_extends_the_cached_prefix_is_narrowed_and_returns_only_its_result() {
    let mut world = World::prepare(FakeTelegram::polling().await, USUAL).await;
    let lite = format!("[models.lite]\n{}model = 'small'", world.model.keys(Api::Anthropic));
    world.configure(Setup { tables: &lite, ..USUAL });
    for (name, more) in [("look", ""), ("cheap", "model: lite")] {
        world.parlor.write(
            &format!("data/skills/{name}/SKILL.md"),
            skill(
                "x",
                &format!("fork_agent: true\nforbidden_tools: [safe_shell]\n{more}"),
                "INSTRUCTIONS",
            ),
        );
    }
    world.start().await;
    for name in ["look", "cheap"] {
        world.ask(ALICE, "/new").await;
        let steps = [
            Step::call("invoke_skill", json!({"skill_name": name})).and_run("echo parent"),
            Step::say("Thinking aloud")
                .and_run("touch ran")
                .and_call("invoke_skill", json!({"skill_name": "look"})),
            Step::say("RESULT"),
        ];
        let earlier = world.model.requests().len();
        assert_eq!(world.ask(ALICE, &world.scripted(steps)).await, "done");
        let [parent, child, child_again, parent_again] = &world.model.requests()[earlier..] else {
            panic!("not four calls")
        };
        assert!(
            child.blocks.starts_with(&parent.blocks)
                && child.system == parent.system
                && child.body["tools"] == parent.body["tools"]
        );
        assert_eq!(child.body["model"] == "small", name == "cheap");
        assert_eq!(child_again.mentions("this skill may not use terminal"), 1);
        assert_eq!(
            (parent_again.results(), parent_again.mentions("INSTRUCTIONS")),
            (vec!["RESULT", "parent"], 0)
        );
    }
    assert_eq!(world.ledger().len(), 8);
    assert!(!world.parlor.path("workspace/ran").exists());
}

#[tokio::test]
async fn a_dispatching_skill_runs_its_tool_with_no_model_and_no_further_rights() {
    let world = World::with(OWNER_ALONE).await;
    let front = "command-dispatch: tool\ncommand-tool: exec\ncommand-arg-mode: raw";
    world.parlor.write("data/skills/sh/SKILL.md", skill("Runs", front, "x"));
    assert_has(&world.ask(OWNER, "/sh echo $((6 * 7))").await, "42");
    assert_has(&world.ask(STRANGER, "/sh echo $((6 * 7))").await, "Not allowed");
    assert_has(&world.ask(OWNER, "/sh git push --force").await, "/approve");
    assert!(world.model.requests().is_empty());
    assert_eq!(world.ask(OWNER, "next").await, "re: next");
}

#[tokio::test]
async fn a_skill_can_hold_the_memorys_index() {
    let world = World::with(OWNER_ALONE).await;
    world
        .parlor
        .write("data/skills/known/SKILL.md", skill("x", "", "<%= memories_meta %> <%= 1 %>"));
    invoke(&world, OWNER, "remember", "tea: green").await;
    assert_eq!(invoke(&world, OWNER, "known", "").await, "- tea: green <%= 1 %>");
}

#[tokio::test]
async fn a_price_is_no_placeholder() {
    let world = World::with(OWNER_ALONE).await;
    world.parlor.write("data/skills/fees/SKILL.md", skill("x", "", "$0.50, or $1 each"));
    assert_eq!(invoke(&world, OWNER, "fees", "a b").await, "$0.50, or $1 each");
}

#[tokio::test]
async fn a_fork_keeps_a_narrower_skill_out_and_hands_its_question_back() {
    let world = World::with(OWNER_ALONE).await;
    world.parlor.write("data/skills/outer/SKILL.md", skill("x", "context: fork", "x"));
    let narrow = "context: fork\nforbidden_tools: [write]";
    world.parlor.write("data/skills/inner/SKILL.md", skill("x", narrow, "PLUM"));
    let load = |name| Step::call("invoke_skill", json!({"skill_name": name}));
    let question = Step::call("request_user_feedback", json!({"question": "Which PEAR?"}));
    let asked = world.ask(OWNER, &world.scripted([load("outer"), load("inner"), question])).await;
    assert_has(&asked, "Which PEAR?");
    assert_eq!(world.model.last_request().mentions("only the main agent"), 1);

    world.ask(OWNER, "the ripe one").await;
    assert_eq!(world.model.last_request().mentions("Which PEAR?"), 1);
}
