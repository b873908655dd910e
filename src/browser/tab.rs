//! What can be done in one tab.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use parlor_channel::text::shorten;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use url::Url;

use super::{
    protocol::{Broken, PATIENCE, Remote},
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
/// Above this many elements, a page's accessibility tree would take too much of our memory.
const MAX_ELEMENTS: u64 = 8000;
const MAX_RESULT_BYTES: usize = 1 << 20;

/// Returns whether the text is still to be typed. Pickers take none.
const PREPARE_FOR_TEXT: &str = "function (text) {
    if (!/date|time|month|week|color|range/.test(this.type)) {
        this.select ? this.select() : getSelection().selectAllChildren(this);
        return true;
    }
    this.value = text;
    if (this.value !== text) throw 'It does not take that. A date is written as 2024-03-01.';
    for (const name of ['input', 'change']) this.dispatchEvent(new Event(name, { bubbles: true }));
}";
const CHOOSE: &str = "function (wanted) {
    if (!this.options) throw 'It is no plain list. Click it, and then the option.';
    const option = [...this.options].find(option => option.label === wanted || option.value === wanted);
    if (!option) throw 'It has no such option.';
    option.selected = true;
    for (const name of ['input', 'change']) this.dispatchEvent(new Event(name, { bubbles: true }));
}";
const ENSURE_UNCOVERED: &str = "function ([x, y]) {
    const top = this.getRootNode().elementFromPoint(x, y);
    if (top && !this.contains(top) && !top.contains(this) && !top.closest('label'))
        throw `Something covers it: ${top.outerHTML.slice(0, 120)}`;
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

    /// A string comes as it is, and any other result as JSON. It stays unparsed, as it may be huge.
    pub async fn evaluate(&self, expression: &str) -> Result<String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Evaluated {
            result: Returned,
            #[serde(default)]
            exception_details: Value,
        }
        #[derive(Deserialize)]
        struct Returned {
            value: Option<Box<RawValue>>,
        }

        let params = json!({"expression": expression, "returnByValue": true, "awaitPromise": true, "replMode": expression.contains("await ")});
        let Evaluated { result, exception_details } =
            self.remote.call_within(PATIENCE, "Runtime.evaluate", params).await?;
        ensure_none_thrown(&exception_details)?;
        let json = result.value.as_ref().map_or("undefined", |value| value.get());
        Ok(shorten(
            &serde_json::from_str(json).unwrap_or_else(|_| json.to_owned()),
            MAX_RESULT_BYTES,
        )
        .into_owned())
    }

    pub async fn snapshot(&self) -> Result<String> {
        let heading = self.evaluate("document.title + '\\n' + location.href").await?;
        let content =
            if self.evaluate("document.getElementsByTagName('*').length").await?.parse::<u64>()?
                > MAX_ELEMENTS
            {
                let text = self.evaluate("document.body.innerText.slice(0, 1e6)").await?;
                format!("[Too large for refs. Give a CSS selector as the ref.]\n{text}")
            } else {
                self.remote
                    .call_within::<Tree>(LOADING, "Accessibility.getFullAXTree", json!({}))
                    .await?
                    .text()
            };
        Ok(format!("{heading}\n\n{content}"))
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
            Gesture::Click(count) => self.click(&object, count).await?,
            Gesture::Fill(text) => {
                on_it("DOM.focus").await?;
                if self.run_on(&object, PREPARE_FOR_TEXT, json!(text)).await? == true {
                    self.remote.call("Input.insertText", json!({"text": text})).await?;
                }
            }
            Gesture::Select(option) => drop(self.run_on(&object, CHOOSE, json!(option)).await?),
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

    async fn run_on(&self, object: &Value, function: &str, argument: Value) -> Result<Value> {
        let params = json!({"objectId": object, "functionDeclaration": function, "arguments": [{"value": argument}]});
        let mut answer = self.remote.call("Runtime.callFunctionOn", params).await?;
        ensure_none_thrown(&answer["exceptionDetails"]).and(Ok(answer["result"]["value"].take()))
    }

    async fn click(&self, object: &Value, count: u8) -> Result<()> {
        let corners = &self.remote.call("DOM.getContentQuads", json!({"objectId": object})).await?
            ["quads"][0];
        let middle =
            |axis: usize| Some((corners[axis].as_f64()? + corners[axis + 4].as_f64()?) / 2.0);
        let (x, y) = middle(0).zip(middle(1)).context("The element is not visible.")?;
        self.run_on(object, ENSURE_UNCOVERED, json!([x, y])).await?;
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

fn ensure_none_thrown(details: &Value) -> Result<()> {
    let thrown = &details["exception"];
    thrown["description"]
        .as_str()
        .or(thrown["value"].as_str())
        .map_or(Ok(()), |error| bail!("{error}"))
}
