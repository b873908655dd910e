//! Skills: instructions in Markdown, of which the prompt holds only a line each.

mod archive;
mod format;
mod gating;
mod installing;
mod library;
mod listing;
mod rendering;
mod sealing;
mod shelf;
mod source;

pub use self::{
    archive::{Archive, Digests, Version},
    format::Front,
    installing::{Installer, name_of},
    library::Library,
    rendering::{Occasion, render},
    sealing::seal,
    shelf::{Origin, Shelf, Skill},
    source::Source,
};
