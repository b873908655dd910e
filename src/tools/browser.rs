use anyhow::{Context, Result};
use parlor_channel::File;
use serde::Deserialize;
use serde_json::Value;

use super::{Content, Invocation, Manner, Tool, web};
use crate::{
    browser::{Element, Gesture, Order, Seen},
    level::Level,
    store::Outcome,
    web::parse_url,
};

const SHOWN_CHARACTERS: usize = 8000;

pub const TOOL: Tool = Tool {
    name: "browser",
    aliases: &[],
    description: "Drive a browser. navigate and act return a snapshot, whose refs name elements.",
    parameters: r#"{"type":"object","properties":{
        "action":{"type":"string","enum":["navigate","open","snapshot","act","screenshot","tabs","focus","close"]},
        "kind":{"type":"string","enum":["click","type","press","select","scroll","evaluate"]},
        "url":{"type":"string"},
        "ref":{"type":"string","description":"Or a CSS selector"},
        "text":{"type":"string","description":"Or the key, option or JS"},
        "target_id":{"type":"string"}
    },"required":["action"]}"#,
    needs: Level::All,
    manner: Manner::Acts,
    run: |call| Box::pin(run(call)),
};

#[derive(Deserialize)]
struct Arguments {
    action: String,
    kind: Option<String>,
    url: Option<String>,
    #[serde(rename = "ref")]
    reference: Option<Value>,
    selector: Option<String>,
    text: Option<String>,
    key: Option<String>,
    js: Option<String>,
    target_id: Option<String>,
}

async fn run(call: Invocation<'_>) -> Result<Outcome> {
    web::ensure_open(call)?;
    let (order, caller) = (order(call.arguments()?)?, call.caller);
    let content = match call
        .toolbox
        .browsers
        .perform(&caller.audience_dir.join("browser"), caller.owners_own, order)
        .await?
    {
        Seen::Text(text) => Content::Opening(text, SHOWN_CHARACTERS),
        Seen::Jpeg(bytes) => {
            web::keep_picture(call, File { name: "screenshot.jpg".into(), bytes: bytes.into() })
                .await?
        }
    };
    Ok(content.present(caller))
}

fn order(
    Arguments { action, kind, url, reference, selector, text, key, js, target_id }: Arguments,
) -> Result<Order> {
    let verb = if action == "act" {
        kind.context("Wrong arguments: `act` needs a `kind`.")?
    } else {
        action
    };
    let needs = |name: &str| format!("Wrong arguments: `{verb}` needs `{name}`.");
    let element = reference
        .map(|reference| reference.as_str().map_or(reference.to_string(), str::to_owned))
        .or(selector);
    let element = element.map(|name| {
        name.trim_start_matches("ref=").parse().map_or(Element::Selector(name), Element::Node)
    });
    let on_element = |gesture| {
        element
            .clone()
            .map(|element| Order::Act(Some(element), gesture))
            .with_context(|| needs("ref"))
    };
    let text = js.or(key).or(text).with_context(|| needs("text"));
    Ok(match verb.as_str() {
        "navigate" | "open" => Order::Visit {
            url: parse_url(&url.with_context(|| needs("url"))?)?,
            in_new_tab: verb == "open",
        },
        "snapshot" => Order::Snapshot,
        "screenshot" => Order::Screenshot,
        "tabs" | "status" => Order::Tabs,
        "focus" => Order::Focus(target_id.with_context(|| needs("target_id"))?),
        "close" => Order::Close(target_id),
        "evaluate" => Order::Evaluate(text?),
        "click" => on_element(Gesture::Click(1))?,
        "dblclick" => on_element(Gesture::Click(2))?,
        "hover" => on_element(Gesture::Click(0))?,
        "type" | "fill" => on_element(Gesture::Fill(text?))?,
        "select" => on_element(Gesture::Select(text?))?,
        "press" => Order::Act(element, Gesture::Press(text?)),
        "scroll" => {
            Order::Act(element, Gesture::Scroll { up: text.is_ok_and(|text| text == "up") })
        }
        "wait" => Order::Act(None, Gesture::Wait),
        _ => {
            anyhow::bail!("Wrong arguments: there is no `{verb}`. browser takes {}", TOOL.schema())
        }
    })
}
