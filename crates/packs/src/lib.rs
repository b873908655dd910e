//! Skill packs: a skill's files as they travel, who signed them, and sealed text.

mod key;
mod pack;
mod reading;

pub use self::{
    key::{Key, is_sealed},
    pack::{Pack, sha256},
    reading::MAX_BYTES,
};
