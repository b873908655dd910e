//! CardKit. Calls are named `card`, `stream`, `settings` and `unbutton`.

use serde_json::{Value, json};

use super::{FakeFeishu, Refusal};
use crate::{
    Shown,
    loopback::{items, text},
};

pub struct Card {
    pub json: Value,
    /// Once it has been sent.
    pub message_id: Option<String>,
    sequence: i64,
}

/// A card's text, the commands of its buttons, and whether it is streaming.
pub fn appearance(card: &Value) -> Result<Shown, Refusal> {
    let elements = items(&card["body"]["elements"]);
    let shown: String = elements.iter().map(|element| text(&element["content"])).collect();
    if card["schema"] != "2.0" || shown.matches("\n|-").count() > 3 {
        return Err((230_099, "ErrCode: 11310; card table number over limit"));
    }
    let buttons =
        elements.iter().filter_map(|element| element["behaviors"][0]["value"]["command"].as_str());
    let growing = card["config"]["streaming_mode"] == true;
    Ok(Shown {
        text: shown,
        buttons: buttons.map(Into::into).collect(),
        growing,
        ..Shown::default()
    })
}

impl FakeFeishu {
    pub(super) fn create_card(&self, body: &Value) -> Result<Value, Refusal> {
        let json =
            serde_json::from_str(text(&body["data"])).ok().filter(|_| body["type"] == "card_json");
        let (id, json) = (self.journal.serial().to_string(), json.ok_or((200_220, "a bad card"))?);
        self.state.lock().cards.insert(id.clone(), Card { json, message_id: None, sequence: 0 });
        Ok(json!({"code": 0, "data": {"card_id": id}}))
    }

    pub(super) fn change_card(&self, call: &str, id: &str, body: &Value) -> Result<Value, Refusal> {
        let mut tenant = self.state.lock();
        let card = tenant.cards.get_mut(id).ok_or((200_740, "no such card"))?;
        let sequence = body["sequence"]
            .as_i64()
            .filter(|next| (card.sequence + 1..=i32::MAX.into()).contains(next));
        card.sequence = sequence.ok_or((300_317, "the sequence must rise"))?;
        let mut json = card.json.clone();
        match call {
            "stream" if json["config"]["streaming_mode"] != true => {
                return Ok(json!({"code": 300_309, "msg": "streaming mode is closed"}));
            }
            "stream" => json["body"]["elements"][0]["content"] = body["content"].clone(),
            "settings" => {
                json["config"] = serde_json::from_str::<Value>(text(&body["settings"]))
                    .unwrap_or_default()["config"]
                    .take()
            }
            _ => json["body"]["elements"] = json!([json["body"]["elements"][0]]),
        }
        match appearance(&json) {
            Ok(shown) => self.journal.edit(card.message_id.as_deref().unwrap_or_default(), shown),
            Err((code, msg)) => return Ok(json!({"code": code, "msg": msg})),
        };
        card.json = json;
        Ok(json!({"code": 0, "data": {}}))
    }
}
