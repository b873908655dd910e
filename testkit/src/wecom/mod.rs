//! WeCom's self-built app, and its robot by webhook and by long connection.

mod app;
mod robot;
mod socket;

use aes::cipher::{BlockModeDecrypt, BlockModeEncrypt, KeyIvInit, block_padding::NoPadding};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use sha1::{Digest, Sha1};

pub use self::{
    app::{FakeWeComApp, SECRET},
    robot::FakeWeComRobot,
    socket::{BOT_ID, BOT_SECRET, FakeWeComSocket},
};

use crate::{
    Journal, Shown,
    loopback::{items, text},
};

const TOKEN: &str = "dummyWeComToken";
const KEY: [u8; 32] = *b"a dummy key of thirty-two bytes.";
const NONCE: &str = "1372623149";

/// A robot's message, which is the same by either transport.
fn robot_message(id: &str, user: u32, group: Option<u32>, words: &str) -> Value {
    let mut message = json!({"msgid": id, "aibotid": BOT_ID, "chattype": "single", "from": {"userid": robot_user(user)}, "msgtype": "text", "text": {"content": words}});
    if let Some(group) = group {
        (message["chattype"], message["chatid"]) = (json!("group"), json!(robot_group(group)));
        message["text"]["content"] = json!(format!("@Team Helper {words}"));
    }
    message
}

fn as_press(mut message: Value, command: &str) -> Value {
    message["msgtype"] = json!("event");
    message["event"] =
        json!({"eventtype": "template_card_event", "template_card_event": {"event_key": command}});
    message
}

fn robot_user(user: u32) -> String {
    format!("User{user}")
}

fn robot_group(group: u32) -> String {
    format!("wrGroup{group}")
}

fn chat_of(message: &Value) -> &str {
    message["chatid"].as_str().unwrap_or(text(&message["from"]["userid"]))
}

fn show_robots_answer(journal: &Journal, chat: &str, content: &str) {
    if content.is_empty() || content.len() > 20_480 || content.contains("<@") {
        journal.violation("an answer was empty, too long, or notified people");
    }
    journal.show(chat, None, content);
}

/// A stream replaces its text until it is finished. One that ends empty leaves nothing.
fn show_stream(journal: &Journal, chat: &str, stream: &Value) {
    let (id, content) = (text(&stream["id"]), text(&stream["content"]));
    if content.len() > 20_480 || content.contains("<@") {
        journal.violation("an answer was too long, or notified people");
    }
    let shown = Shown {
        id: id.into(),
        chat: chat.into(),
        text: content.into(),
        growing: stream["finish"] == false,
        ..Shown::default()
    };
    if content.is_empty() {
        journal.delete(id);
    } else if !journal.edit(id, shown.clone()) {
        journal.post(shown);
    }
}

/// Shows a card or a file, and says whether the body held one.
fn show_extra(journal: &Journal, chat: &str, body: &Value) -> bool {
    let (card, kind) = (&body["template_card"], text(&body["msgtype"]));
    if kind == "template_card"
        && card["card_type"] == "button_interaction"
        && card["task_id"].is_string()
    {
        let buttons = items(&card["button_list"])
            .iter()
            .map(|button| text(&button["key"]).to_owned())
            .collect();
        journal.post(Shown {
            chat: chat.into(),
            text: text(&card["main_title"]["title"]).into(),
            buttons,
            ..Shown::default()
        });
        return true;
    }
    journal.stocked(text(&body[kind]["media_id"])).map(|file| journal.show_file(file)).is_some()
}

/// A robot's message with a file, which is served encrypted from `url`.
async fn attach(journal: &Journal, message: &mut Value, url: &str, name: &str, bytes: &[u8]) {
    // A large file takes so long that pings would go unanswered.
    let plain = bytes.to_vec();
    let key = journal.stock(name, &tokio::task::spawn_blocking(|| encrypt(plain)).await.unwrap());
    (message["msgtype"], message["file"]) =
        (json!("file"), json!({"url": format!("{url}/media/{key}")}));
}

fn encrypt(mut plain: Vec<u8>) -> Vec<u8> {
    let padding = 32 - plain.len() % 32;
    plain.extend(vec![padding as u8; padding]);
    let cipher = cbc::Encryptor::<aes::Aes256>::new_from_slices(&KEY, &KEY[..16]).unwrap();
    cipher.encrypt_padded_vec::<NoPadding>(&plain)
}

fn callback_keys() -> String {
    format!(
        "token = \"{TOKEN}\"\nencoding_aes_key = \"{}\"\n",
        STANDARD.encode(KEY).trim_end_matches('=')
    )
}

fn sign(timestamp: &str, encrypted: &str) -> String {
    let sorted = std::collections::BTreeSet::from([TOKEN, timestamp, NONCE, encrypted]);
    hex::encode(Sha1::digest(String::from_iter(sorted)))
}

/// The ciphertext, and the query string that vouches for it.
fn seal(message: &str, receive_id: &str) -> (String, String) {
    let mut plain = vec![9; 16];
    plain.extend(u32::try_from(message.len()).unwrap().to_be_bytes());
    plain.extend(message.bytes().chain(receive_id.bytes()));
    let encrypted = STANDARD.encode(encrypt(plain));
    let query = format!(
        "msg_signature={}&timestamp=1790000000&nonce={NONCE}",
        sign("1790000000", &encrypted)
    );
    (encrypted, query)
}

/// For a robot, whose receive id is empty.
fn unseal(encrypted: &str) -> String {
    let cipher = cbc::Decryptor::<aes::Aes256>::new_from_slices(&KEY, &KEY[..16]).unwrap();
    let plain =
        cipher.decrypt_padded_vec::<NoPadding>(&STANDARD.decode(encrypted).unwrap()).unwrap();
    let length = u32::from_be_bytes(plain[16..20].try_into().unwrap()) as usize;
    assert_eq!(
        (plain.len() % 32, 20 + length + usize::from(*plain.last().unwrap())),
        (0, plain.len())
    );
    String::from_utf8(plain[20..20 + length].to_vec()).unwrap()
}
