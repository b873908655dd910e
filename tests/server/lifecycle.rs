//! The operator's hooks.

use parlor_testkit::{FakeSite, eventually, model::Api, telegram::FakeTelegram};
use serde_json::{Value, json};

use crate::{memory::asks_for_notes, world::*};

#[tokio::test]
async fn a_hook_rewrites_or_blocks_a_call_and_one_that_fails_blocks_it_too() {
    let mut world = World::prepare(
        FakeTelegram::polling().await,
        Setup {
            top: "hooks.before_tool_call = [{command = 'sh policy', timeout_seconds = 3}]",
            ..USUAL
        },
    )
    .await;
    let policy = r#"case $(cat) in
        *'"command":"touch blocked"'*) echo '{"block": true, "blockReason": "Not on Fridays."}';;
        *rewrite*) echo '{"params": {"command": "echo rewritten"}}';;
        *crash*) echo PLUM >&2; exit 1;;
        *garble*) echo maybe;;
        *hang*) sleep 600;;
    esac"#;
    world.parlor.write("policy", policy);
    world.start().await;
    assert_eq!(world.shell(ALICE, "echo plain").await, "plain");
    assert_eq!(world.shell(ALICE, "rewrite").await, "rewritten");
    assert_has(world.audit().last().unwrap()["arguments"].as_str().unwrap(), "echo rewritten");
    assert_has(
        &world.tool(ALICE, "Bash", json!({"cmd": "touch blocked"})).await,
        "Not on Fridays.",
    );
    for word in ["crash", "garble", "hang"] {
        assert_eq!(
            world.shell(ALICE, &format!("touch {word}")).await,
            "Not run: the operator's check of this call failed."
        );
    }
    assert_eq!(std::fs::read_dir(world.parlor.path("workspace")).unwrap().count(), 0);
    assert_has(&world.parlor.log(), "a hook failed: PLUM");
}

#[tokio::test]
async fn hooks_choose_the_model_add_to_the_prompt_and_hear_the_rest() {
    let (site, mut world) =
        (FakeSite::start().await, World::prepare(FakeTelegram::polling().await, USUAL).await);
    let hook = |moment: &str, answer: Value| {
        let url = site.html(&format!("/{moment}"), answer.to_string());
        format!(
            "hooks.{moment} = [{{url = '{}/missing'}}, {{url = '{url}', token = 'dummy-hook'}}]\n",
            site.url
        )
    };
    let top = [
        hook("before_model_resolve", json!({"modelOverride": "lite"})),
        hook(
            "before_prompt_build",
            json!({"prependContext": "On call: Bob", "appendSystemContext": "Be terse."}),
        ),
        hook("after_tool_call", json!({})),
        hook("agent_end", json!({})),
    ];
    world.configure(Setup {
        top: &top.concat(),
        tables: &format!("[models.lite]\n{}model = 'small'", world.model.keys(Api::Anthropic)),
        ..USUAL
    });
    world.start().await;
    world.shell(ALICE, "echo hi").await;
    let first = world.model.last_request();
    assert!(
        first.body["model"] == "small"
            && first.system.ends_with("Be terse.")
            && first.mentions("On call: Bob") == 1
    );

    let heard = async |path: &str| {
        let visit =
            eventually(path, || site.visits().into_iter().find(|visit| visit.path == path)).await;
        assert_eq!(visit.headers["authorization"], "Bearer dummy-hook");
        serde_json::from_str::<Value>(&visit.body).unwrap()
    };
    let call = heard("/after_tool_call").await;
    assert_eq!(
        json!([call["toolName"], call["params"], call["result"], call["senderId"]]),
        json!(["terminal", {"command": "echo hi"}, "hi", "telegram:2"])
    );
    let end = heard("/agent_end").await;
    assert_eq!(
        json!([
            end["hook"],
            end["success"],
            end["messages"].as_array().unwrap().last().unwrap()["content"]
        ]),
        json!(["agent_end", true, "done"])
    );

    world.ask(ALICE, "again").await;
    let second = world.model.last_request();
    assert!(second.system == first.system && second.blocks.starts_with(&first.blocks));

    for _ in 0..10 {
        world.ask(ALICE, "more").await;
    }
    world.ask(ALICE, "/new").await;
    let notes =
        eventually("notes", || world.model.requests().into_iter().find(asks_for_notes)).await;
    assert_eq!(notes.body["model"], "small");
}

#[tokio::test]
async fn a_hook_that_the_agent_could_rewrite_is_refused() {
    let world = World::prepare(
        FakeTelegram::polling().await,
        Setup { top: "hooks.agent_end = [{command = 'python3 workspace/end.py'}]", ..USUAL },
    )
    .await;
    assert_has(&world.parlor.run(&["check"]).1, "workspace/end.py is in a workspace");
}
