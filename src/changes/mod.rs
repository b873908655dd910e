//! What each task changed in the workspace, and how to take that back.
//!
//! Nothing is ever scanned. Just before a tool or a command first touches a path, a [`Keeper`] saves
//! what is there, and when the work ends, a [`Recording`] saves what it left. So the cost follows the
//! changes and not the workspace's size, and each change has a known author. All of it blocks.

mod diff;
mod keeper;
mod recording;
mod reversal;
mod task;
mod trash;
mod version;

pub use self::{
    diff::unified_diff,
    keeper::Keeper,
    recording::{Claims, Recording},
    reversal::{Direction, Fate},
    task::{Heading, Task, Tasks},
    trash::{Batch, Discarded, Taken, Trash},
    version::{MAX_FILE_BYTES, Version},
};
