//! What can be done in one tab.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use url::Url;

use super::{
    protocol::{Broken, Remote},
    snapshot::Tree,
};

/// A little more than a request may take.
const LOADING: Duration = Duration::from_secs(25);
const KEYS: [(&str, u8); 13] = [
    ("Backspace", 8),
    ("Tab", 9),
    ("Enter", 13),
    ("Escape", 27),
    ("PageUp", 33),
    ("PageDown", 34),
    ("End", 35),
    ("Home", 36),
    ("ArrowLeft", 37),
    ("ArrowUp", 38),
    ("ArrowRight", 39),
    ("ArrowDown", 40),
    ("Delete", 46),
];
const SELECT_ALL: &str =
    "function () { this.select ? this.select() : getSelection().selectAllChildren(this) }";
const CHOOSE: &str = "function (wanted) {
    const option = [...this.options].find(option => option.label === wanted || option.value === wanted);
    if (!option) throw 'It has no such option.';
    option.selected = true;
    for (const name of ['input', 'change']) this.dispatchEvent(new Event(name, { bubbles: true }));
}";

pub struct Tab {
    pub id: String,
    pub remote: Remote,
}

#[derive(Clone)]
pub enum Element {
    /// By its reference in a snapshot.
    Node(u64),
    Selector(String),
}

pub enum Gesture {
    /// With 0, the pointer only moves there.
    Click(u8),
    Fill(String),
    Select(String),
    Press(String),
    Scroll {
        up: bool,
    },
    Wait,
}

impl Tab {
    pub async fn navigate(&self, url: &Url) -> Result<()> {
        let answer: Value =
            self.remote.call_within(LOADING, "Page.navigate", json!({"url": url})).await?;
        answer["errorText"].as_str().map_or(Ok(()), |error| bail!("Cannot open it: {error}"))
    }

    pub async fn evaluate(&self, expression: &str) -> Result<Value> {
        let params = json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        Ok(script_result(self.remote.call("Runtime.evaluate", params).await?)?["value"].take())
    }

    pub async fn snapshot(&self) -> Result<String> {
        let heading = self.evaluate("document.title + '\\n' + location.href").await?;
        let tree: Tree =
            self.remote.call_within(LOADING, "Accessibility.getFullAXTree", json!({})).await?;
        Ok(format!("{}\n\n{}", heading.as_str().unwrap_or_default(), tree.text()))
    }

    pub async fn screenshot(&self) -> Result<Vec<u8>> {
        let shot = self.remote.call("Page.captureScreenshot", json!({"format": "jpeg"})).await?;
        Ok(STANDARD.decode(shot["data"].as_str().unwrap_or_default())?)
    }

    pub async fn act(&self, element: Option<Element>, gesture: Gesture) -> Result<()> {
        let object = match element {
            Some(element) => self.find(element).await?,
            None => Value::Null,
        };
        let on_it = async |method| self.remote.call(method, json!({"objectId": object})).await;
        if !object.is_null() {
            on_it("DOM.scrollIntoViewIfNeeded").await?;
        }
        match gesture {
            Gesture::Click(count) => {
                self.click(&on_it("DOM.getContentQuads").await?["quads"][0], count).await?
            }
            Gesture::Fill(text) => {
                on_it("DOM.focus").await?;
                self.run_on(&object, SELECT_ALL, "").await?;
                self.remote.call("Input.insertText", json!({"text": text})).await?;
            }
            Gesture::Select(option) => self.run_on(&object, CHOOSE, &option).await?,
            Gesture::Press(key) => {
                if !object.is_null() {
                    on_it("DOM.focus").await?;
                }
                self.press(&key).await?;
            }
            Gesture::Scroll { up } if object.is_null() => drop(
                self.evaluate(&format!(
                    "scrollBy(0, innerHeight * {})",
                    if up { -0.9 } else { 0.9 }
                ))
                .await?,
            ),
            Gesture::Scroll { .. } => {}
            Gesture::Wait => tokio::time::sleep(Duration::from_secs(2)).await,
        }
        Ok(())
    }

    /// Returns the id of its object.
    async fn find(&self, element: Element) -> Result<Value> {
        let (method, params, field) = match element {
            Element::Node(id) => ("DOM.resolveNode", json!({"backendNodeId": id}), "object"),
            Element::Selector(selector) => (
                "Runtime.evaluate",
                json!({"expression": format!("document.querySelector({})", json!(selector))}),
                "result",
            ),
        };
        let mut found = match self.remote.call(method, params).await {
            Err(error) if error.is::<Broken>() => return Err(error),
            found => found.unwrap_or_default(),
        };
        ensure!(
            found[field]["subtype"] == "node",
            "There is no such element now. Take a new snapshot."
        );
        Ok(found[field]["objectId"].take())
    }

    async fn run_on(&self, object: &Value, function: &str, argument: &str) -> Result<()> {
        let params = json!({"objectId": object, "functionDeclaration": function, "arguments": [{"value": argument}]});
        script_result(self.remote.call("Runtime.callFunctionOn", params).await?).map(drop)
    }

    async fn click(&self, corners: &Value, count: u8) -> Result<()> {
        let middle =
            |axis: usize| Some((corners[axis].as_f64()? + corners[axis + 4].as_f64()?) / 2.0);
        let (x, y) = middle(0).zip(middle(1)).context("The element is not visible.")?;
        let presses = (1..=count)
            .flat_map(|count| [("mousePressed", "left", count), ("mouseReleased", "left", count)]);
        for (kind, button, count) in [("mouseMoved", "none", 0)].into_iter().chain(presses) {
            self.remote
                .call(
                    "Input.dispatchMouseEvent",
                    json!({"type": kind, "x": x, "y": y, "button": button, "clickCount": count}),
                )
                .await?;
        }
        Ok(())
    }

    async fn press(&self, key: &str) -> Result<()> {
        let (key, code, text) = match KEYS.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)) {
            Some(&(name, code)) => (name, code, if name == "Enter" { "\r" } else { "" }),
            None if key.chars().count() == 1 => (key, 0, key),
            None => {
                bail!("Press one character, or one of: {}.", KEYS.map(|(name, _)| name).join(", "))
            }
        };
        for kind in ["keyDown", "keyUp"] {
            self.remote
                .call(
                    "Input.dispatchKeyEvent",
                    json!({"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text}),
                )
                .await?;
        }
        Ok(())
    }
}

fn script_result(mut answer: Value) -> Result<Value> {
    let thrown = &answer["exceptionDetails"]["exception"];
    match thrown["description"].as_str().or(thrown["value"].as_str()) {
        Some(error) => bail!("{error}"),
        None => Ok(answer["result"].take()),
    }
}
