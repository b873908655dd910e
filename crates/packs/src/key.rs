//! A key is 32 random bytes, written in hexadecimal. An author keeps one as an Ed25519 seed to sign
//! with, and hands out another as a licence, which opens text sealed with ChaCha20-Poly1305.

use std::str::FromStr;

use anyhow::{Context, Error, Result, anyhow};
use base64::{Engine, prelude::BASE64_STANDARD};
use ring::{
    aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    rand::{SecureRandom, SystemRandom},
    signature::{Ed25519KeyPair, KeyPair},
};

const SEAL: &str = "parlor-sealed-1:";

#[derive(Clone, PartialEq)]
pub struct Key([u8; 32]);

impl FromStr for Key {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let digits = text.trim_start_matches('\u{feff}').trim();
        hex::FromHex::from_hex(digits).map(Self).ok().context("a key is 64 hexadecimal digits")
    }
}

impl Key {
    pub fn generate() -> Result<Self> {
        random().map(Self)
    }

    pub fn expose(&self) -> String {
        hex::encode(self.0)
    }

    /// The public half, by which others know what this key has signed.
    pub fn signer(&self) -> Result<String> {
        Ok(hex::encode(self.pair()?.public_key()))
    }

    pub fn seal(&self, text: &str) -> Result<String> {
        let (nonce, mut bytes) = (random()?, Vec::from(text));
        self.cipher()?
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut bytes)
            .map_err(Error::msg)?;
        Ok(format!("{SEAL}{}", BASE64_STANDARD.encode([&nonce[..], &bytes].concat())))
    }

    /// `None` if another key sealed it, or it has been changed.
    pub fn open(&self, sealed: &str) -> Option<String> {
        let mut bytes = BASE64_STANDARD.decode(sealed.strip_prefix(SEAL)?).ok()?;
        let (nonce, rest) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let text = self.cipher().ok()?.open_in_place(nonce, Aad::empty(), rest).ok()?;
        String::from_utf8(text.to_vec()).ok()
    }

    pub(crate) fn pair(&self) -> Result<Ed25519KeyPair> {
        Ed25519KeyPair::from_seed_unchecked(&self.0).map_err(Error::msg)
    }

    fn cipher(&self) -> Result<LessSafeKey> {
        UnboundKey::new(&CHACHA20_POLY1305, &self.0).map(LessSafeKey::new).map_err(Error::msg)
    }
}

pub fn is_sealed(text: &str) -> bool {
    text.starts_with(SEAL)
}

fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map_err(|_| anyhow!("the system gives no randomness"))?;
    Ok(bytes)
}
