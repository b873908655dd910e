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

use crate::{Journal, loopback::text};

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
    let padding = 32 - plain.len() % 32;
    plain.extend(vec![padding as u8; padding]);
    let cipher = cbc::Encryptor::<aes::Aes256>::new_from_slices(&KEY, &KEY[..16]).unwrap();
    let encrypted = STANDARD.encode(cipher.encrypt_padded_vec::<NoPadding>(&plain));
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
