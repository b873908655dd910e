//! Names that we make up: digests, and random codes.

use sha2::{Digest, Sha256};

/// 96 bits in 24 hexadecimal digits: safe as a file name, and short enough for any platform's key.
pub fn digest(parts: &[&str]) -> String {
    let hash = parts.iter().fold(Sha256::new(), |hash, part| {
        hash.chain_update((part.len() as u64).to_be_bytes()).chain_update(part)
    });
    hex::encode(&hash.finalize()[..12])
}

/// Five bits a character, with none that looks like another.
pub fn random_code(length: usize) -> anyhow::Result<String> {
    const ALPHABET: &[u8; 32] = b"ABCDEFGHJKLMNPQRSTUVWXYZ23456789";
    let mut bytes = vec![0; length];
    getrandom::fill(&mut bytes).map_err(anyhow::Error::msg)?;
    Ok(bytes.iter().map(|byte| char::from(ALPHABET[usize::from(byte % 32)])).collect())
}
