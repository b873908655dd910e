//! Skills: instructions in Markdown, of which the prompt holds only a line each.

mod archive;
mod format;
mod gating;
mod listing;
mod rendering;
mod shelf;

pub use self::{
    archive::{Archive, Digests},
    format::Front,
    rendering::render,
    shelf::{Library, Origin, Shelf, Skill},
};
