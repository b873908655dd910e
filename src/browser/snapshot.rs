//! A page as its accessibility tree, with little but its text and what can be acted on.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

/// These get a reference.
const CONTROLS: [&str; 20] = [
    "Date",
    "InputTime",
    "menuitemcheckbox",
    "menuitemradio",
    "option",
    "treeitem",
    "button",
    "checkbox",
    "combobox",
    "DisclosureTriangle",
    "link",
    "listbox",
    "menuitem",
    "radio",
    "searchbox",
    "slider",
    "spinbutton",
    "switch",
    "tab",
    "textbox",
];
const DESCRIBED: [&str; 4] = ["heading", "image", "dialog", "Iframe"];
/// These end a line of text.
const BLOCKS: [&str; 9] = [
    "term",
    "definition",
    "paragraph",
    "generic",
    "listitem",
    "row",
    "LayoutTableRow",
    "LineBreak",
    "blockquote",
];
const STATES: [&str; 4] = ["checked", "selected", "expanded", "disabled"];

#[derive(Deserialize)]
pub struct Tree {
    nodes: Vec<Node>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Node {
    node_id: String,
    ignored: bool,
    role: Described,
    name: Described,
    value: Described,
    properties: Vec<Property>,
    child_ids: Vec<String>,
    #[serde(rename = "backendDOMNodeId")]
    reference: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Described {
    value: Value,
}

#[derive(Deserialize)]
struct Property {
    name: String,
    value: Described,
}

impl Described {
    fn text(&self) -> &str {
        self.value.as_str().unwrap_or_default()
    }
}

impl Tree {
    pub fn text(&self) -> String {
        let mut unvisited: HashMap<_, _> =
            self.nodes.iter().map(|node| (&node.node_id, node)).collect();
        // Each with the words that already stand for it. `None` ends a block.
        let (mut text, mut waiting) =
            (String::new(), Vec::from_iter(self.nodes.first().map(|root| Some((root, "")))));
        while let Some(next) = waiting.pop() {
            let Some((node, mut said)) = next else {
                text.push('\n');
                continue;
            };
            match node.role.text() {
                _ if node.ignored => {}
                "StaticText"
                    if !said.contains(node.name.text().trim()) || node.name.text() == " " =>
                {
                    text += node.name.text()
                }
                "superscript" => text.push('^'),
                "cell" | "columnheader" | "rowheader" | "LayoutTableCell" => text += " | ",
                role if CONTROLS.contains(&role)
                    || DESCRIBED.contains(&role)
                    || node.has("editable", "richtext") && node.has("focusable", true) =>
                {
                    text += &node.describe(!DESCRIBED.contains(&role));
                    said = if node.value.text().is_empty() {
                        node.name.text()
                    } else {
                        node.value.text()
                    };
                }
                role if BLOCKS.contains(&role) => waiting.extend([None]),
                _ => {}
            }
            waiting.extend(
                node.child_ids
                    .iter()
                    .rev()
                    .filter_map(|id| unvisited.remove(id))
                    .map(|child| Some((child, said))),
            );
        }
        text.lines().map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
    }
}

impl Node {
    fn has<T: Copy>(&self, name: &str, value: T) -> bool
    where
        Value: PartialEq<T>,
    {
        self.properties
            .iter()
            .any(|property| property.name == name && property.value.value == value)
    }

    fn describe(&self, is_control: bool) -> String {
        let mut words = vec![self.role.text().to_owned(), format!("{:?}", self.name.text().trim())];
        words.extend((!self.value.value.is_null()).then(|| format!("= {}", self.value.value)));
        words.extend(
            STATES
                .into_iter()
                .filter(|state| self.has(state, true) || self.has(state, "true"))
                .map(str::to_owned),
        );
        words.extend(is_control.then(|| format!("ref={}", self.reference)));
        match self.role.text() {
            "link" | "image" => format!("[{}]", words.join(" ")),
            _ => format!("\n[{}]\n", words.join(" ")),
        }
    }
}
