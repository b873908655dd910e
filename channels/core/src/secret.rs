use std::{collections::BTreeSet, fmt, sync::Arc};

use parking_lot::RwLock;
use serde::{Deserialize, Deserializer, de::Error};
use subtle::ConstantTimeEq;

/// Shorter values would match ordinary words.
const SHORTEST_REDACTED: usize = 8;

static KNOWN: RwLock<BTreeSet<Arc<str>>> = RwLock::new(BTreeSet::new());

/// A credential. It does not print, and once it exists [`redact`] removes it from any text.
#[derive(Clone)]
pub struct Secret(Arc<str>);

impl Secret {
    pub fn new(value: &str) -> Self {
        let value = Arc::<str>::from(value);
        if value.len() >= SHORTEST_REDACTED {
            KNOWN.write().insert(value.clone());
        }
        Self(value)
    }

    /// For one that lives on as plain text, so that [`redact`] knows it too.
    pub fn register(value: &str) {
        Self::new(value);
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    pub fn matches(&self, offered: &str) -> bool {
        constant_time_eq(&self.0, offered)
    }
}

pub fn constant_time_eq(expected: &str, offered: &str) -> bool {
    expected.as_bytes().ct_eq(offered.as_bytes()).into()
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("[secret]")
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Pasted keys often bring a space or a line end along.
        match String::deserialize(deserializer)?.trim() {
            "" => Err(D::Error::custom("must not be empty")),
            value => Ok(Self::new(value)),
        }
    }
}

/// Masks every [`Secret`] in text that is bound for a log, a chat or the model.
pub fn redact(mut text: String) -> String {
    // In reverse order a secret comes before any other that is a prefix of it.
    for secret in KNOWN.read().iter().rev() {
        if text.contains(&**secret) {
            text = text.replace(&**secret, "[secret]");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_masked_whole_and_short_words_are_left() {
        for value in ["dummy-key", "dummy-key-longer", "test"] {
            Secret::new(value);
        }
        let text = "你的WiFi密码dummy-key-longer, a test of dummy-key".to_owned();
        assert_eq!(redact(text), "你的WiFi密码[secret], a test of [secret]");
    }
}
