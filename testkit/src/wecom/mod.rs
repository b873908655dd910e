//! WeCom's self-built app, and its robot in webhook mode.

mod app;
mod robot;

use aes::cipher::{BlockModeDecrypt, BlockModeEncrypt, KeyIvInit, block_padding::NoPadding};
use base64::{Engine, engine::general_purpose::STANDARD};
use sha1::{Digest, Sha1};

pub use self::{
    app::{FakeWeComApp, SECRET},
    robot::FakeWeComRobot,
};

const TOKEN: &str = "dummyWeComToken";
const KEY: [u8; 32] = *b"a dummy key of thirty-two bytes.";
const NONCE: &str = "1372623149";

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
