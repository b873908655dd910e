//! The signing and encryption that both kinds of callback use.

use aes::{
    Aes256,
    cipher::{BlockModeDecrypt, BlockModeEncrypt, KeyIvInit, block_padding::NoPadding},
};
use base64::{
    Engine, alphabet,
    engine::{
        GeneralPurpose,
        general_purpose::{NO_PAD, STANDARD},
    },
};
use parlor_channel::{Ack, BadConfig, Callback, Refusal, Secret, constant_time_eq};
use sha1::{Digest, Sha1};

/// WeCom pads to twice AES's block size, which stock PKCS#7 code refuses.
const PAD_TO: usize = 32;
/// The key is 43 random letters and digits, so its spare bits are seldom zero.
const KEY_BASE64: GeneralPurpose =
    GeneralPurpose::new(&alphabet::STANDARD, NO_PAD.with_decode_allow_trailing_bits(true));

#[derive(Clone, Copy)]
pub struct Key([u8; 32]);

impl Key {
    pub fn from_base64(text: &str) -> Option<Self> {
        KEY_BASE64.decode(text.trim_end_matches('=')).ok()?.try_into().ok().map(Self)
    }

    pub fn decrypt(self, encrypted: &[u8]) -> Option<Vec<u8>> {
        let cipher = cbc::Decryptor::<Aes256>::new(&self.0.into(), &self.iv().into());
        let mut plain = cipher.decrypt_padded_vec::<NoPadding>(encrypted).ok()?;
        let pad = *plain.last().filter(|pad| (1..=PAD_TO).contains(&usize::from(**pad)))?;
        plain.truncate(plain.strip_suffix(vec![pad; pad.into()].as_slice())?.len());
        Some(plain)
    }

    fn iv(self) -> [u8; 16] {
        std::array::from_fn(|index| self.0[index])
    }
}

pub struct Crypto {
    token: Secret,
    pub key: Key,
    /// The corp id for an app, and empty for a robot.
    receive_id: String,
}

impl Crypto {
    pub fn new(token: Secret, aes_key: &Secret, receive_id: &str) -> Result<Self, BadConfig> {
        let key = Key::from_base64(aes_key.expose())
            .ok_or_else(|| BadConfig::new("encoding_aes_key", "must be 43 letters and digits"))?;
        Ok(Self { token, key, receive_id: receive_id.to_owned() })
    }

    /// Answers the GET with which WeCom checks a newly saved URL.
    pub fn echo(&self, callback: &Callback) -> Result<Ack, Refusal> {
        // An unescaped `+` has become a space, which base64 never holds.
        let echo = callback.parameter("echostr").map(|echo| echo.replace(' ', "+"));
        self.open(callback, echo.as_deref()).map(Ack::Text)
    }

    /// The signature covers `encrypted` alone, so nothing else in the body may be trusted.
    pub fn open(&self, callback: &Callback, encrypted: Option<&str>) -> Result<String, Refusal> {
        let parameter = |name| callback.parameter(name).unwrap_or_default();
        let signed = |encrypted: &&str| {
            let expected = self.sign(&parameter("timestamp"), &parameter("nonce"), encrypted);
            constant_time_eq(&expected, &parameter("msg_signature"))
        };
        encrypted.filter(signed).and_then(|text| self.decrypt(text)).ok_or(Refusal::Unauthentic)
    }

    pub fn sign(&self, timestamp: &str, nonce: &str, encrypted: &str) -> String {
        let mut fields = [self.token.expose(), timestamp, nonce, encrypted];
        fields.sort_unstable();
        hex::encode(Sha1::digest(fields.concat()))
    }

    pub fn encrypt(&self, message: &str, random: [u8; 16]) -> String {
        let length = (message.len() as u32).to_be_bytes();
        let mut plain =
            [&random, &length[..], message.as_bytes(), self.receive_id.as_bytes()].concat();
        let pad = PAD_TO - plain.len() % PAD_TO;
        plain.resize(plain.len() + pad, pad as u8);
        let cipher = cbc::Encryptor::<Aes256>::new(&self.key.0.into(), &self.key.iv().into());
        STANDARD.encode(cipher.encrypt_padded_vec::<NoPadding>(&plain))
    }

    fn decrypt(&self, encrypted: &str) -> Option<String> {
        let plain = self.key.decrypt(&STANDARD.decode(encrypted).ok()?)?;
        let (length, rest) = plain.get(16..)?.split_first_chunk()?;
        let (message, receive_id) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        (receive_id == self.receive_id.as_bytes())
            .then(|| String::from_utf8(message.into()).ok())?
    }
}

/// The callback vectors are posted to the real server by its tests.
#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::vectors;

    fn text(value: &Value) -> &str {
        value.as_str().unwrap()
    }

    #[test]
    fn every_media_vector_is_decrypted_or_refused() {
        for case in vectors()["media"].as_array().unwrap() {
            let key = Key::from_base64(text(&case["aeskey"])).unwrap();
            let plain = key.decrypt(&STANDARD.decode(text(&case["ciphertext_base64"])).unwrap());
            assert_eq!(
                plain.map(hex::encode).as_deref(),
                case["plaintext_hex"].as_str(),
                "{}",
                case["name"]
            );
        }
    }

    fn crypto(token: &str, key: &Value, receive_id: &str) -> Crypto {
        Crypto::new(Secret::new(token), &Secret::new(text(key)), receive_id).unwrap()
    }

    fn encrypt(crypto: &Crypto, case: &Value) -> String {
        let random = hex::decode(text(&case["random_hex"])).unwrap();
        crypto.encrypt(text(&case["plaintext"]), random.try_into().unwrap())
    }

    fn sign(crypto: &Crypto, case: &Value) -> String {
        crypto.sign(text(&case["timestamp"]), text(&case["nonce"]), text(&case["encrypt"]))
    }

    #[test]
    fn every_signature_vector_is_reproduced() {
        let vectors = vectors();
        for case in vectors["signature"].as_array().unwrap() {
            let crypto =
                crypto(text(&case["token"]), &vectors["cipher"][0]["encoding_aes_key"], "");
            assert_eq!(sign(&crypto, case), case["signature"], "{}", case["name"]);
        }
    }

    #[test]
    fn every_cipher_vector_has_its_expected_reading() {
        for case in vectors()["cipher"].as_array().unwrap() {
            let crypto = crypto("", &case["encoding_aes_key"], text(&case["receive_id"]));
            let expected = (case["expect"] == "ok").then(|| text(&case["plaintext"]));
            assert_eq!(
                crypto.decrypt(text(&case["encrypt"])).as_deref(),
                expected,
                "{}",
                case["name"]
            );
            if expected.is_some() {
                assert_eq!(encrypt(&crypto, case), case["encrypt"], "{}", case["name"]);
            }
        }
    }

    #[test]
    fn passive_replies_are_reproduced() {
        let vectors = vectors();
        for (kind, cases, id) in
            [("app", "app", "corp_id"), ("robot", "robot_webhook", "receive_id")]
        {
            let (config, case) = (&vectors["config"][kind], &vectors[cases]["passive_reply"]);
            let crypto =
                crypto(text(&config["token"]), &config["encoding_aes_key"], text(&config[id]));
            assert_eq!(encrypt(&crypto, case), case["encrypt"]);
            assert_eq!(sign(&crypto, case), case["signature"]);
        }
    }
}
