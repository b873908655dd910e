//! Decides whether a webhook request came from Feishu.

use aes::{
    Aes256,
    cipher::{BlockModeDecrypt, KeyIvInit, block_padding::Pkcs7},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use parlor_channel::{Callback, Secret, constant_time_eq};
use serde_json::Value;
use sha2::{Digest, Sha256};

pub struct Verifier {
    pub token: Secret,
    pub encrypt_key: Option<Secret>,
}

#[derive(Debug, PartialEq)]
pub enum Verified {
    Challenge(String),
    Event(Value),
}

impl Verifier {
    /// The set-up challenge comes encrypted but unsigned, so anyone can reach the decryptor: all
    /// failures must look alike. The timestamp's age is not checked, as retries come hours later.
    pub fn verify(&self, callback: &Callback) -> Option<Verified> {
        let mut payload: Value = serde_json::from_slice(&callback.body).ok()?;
        if let Some(key) = &self.encrypt_key {
            let plain = decrypt(key.expose(), payload["encrypt"].as_str()?)?;
            payload = serde_json::from_slice(&plain).ok()?;
        }
        let token = payload["header"]["token"].as_str().or(payload["token"].as_str())?;
        if !self.token.matches(token) {
            return None;
        }
        if payload["type"] == "url_verification" {
            return Some(Verified::Challenge(payload["challenge"].as_str()?.to_owned()));
        }
        let signed = self.encrypt_key.as_ref().is_none_or(|key| is_signed(callback, key));
        signed.then_some(Verified::Event(payload))
    }
}

/// A plain hash, not an HMAC.
fn is_signed(callback: &Callback, key: &Secret) -> bool {
    let header = |name| callback.header(name).unwrap_or_default();
    let digest = Sha256::new()
        .chain_update(header("x-lark-request-timestamp"))
        .chain_update(header("x-lark-request-nonce"))
        .chain_update(key.expose())
        .chain_update(&callback.body)
        .finalize();
    constant_time_eq(&hex::encode(digest), header("x-lark-signature"))
}

fn decrypt(key: &str, encrypted: &str) -> Option<Vec<u8>> {
    let bytes = STANDARD.decode(encrypted).ok()?;
    let (iv, blocks) = bytes.split_first_chunk::<16>()?;
    let cipher = cbc::Decryptor::<Aes256>::new(&Sha256::digest(key), iv.into());
    cipher.decrypt_padded_vec::<Pkcs7>(blocks).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The webhook vectors are posted to the real server by its tests.
    #[test]
    fn every_decryption_vector_has_its_expected_reading() {
        let vectors: Value = serde_json::from_str(include_str!("../vectors.json")).unwrap();
        for case in vectors["decrypt"].as_array().unwrap() {
            let text = |key: &str| case[key].as_str().unwrap();
            let expected = (case["expect"] == "ok").then(|| text("plaintext").as_bytes().to_vec());
            assert_eq!(decrypt(text("encrypt_key"), text("encrypt")), expected, "{}", case["name"]);
        }
    }
}
