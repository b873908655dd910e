//! Landlock: which files a command can open.

use std::{
    fmt,
    io::{self, IsTerminal},
    num::NonZeroU8,
    path::PathBuf,
};

use anyhow::{Result, ensure};
use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset,
    RulesetAttr, RulesetCreatedAttr, RulesetStatus, Scope,
};
use serde::{Deserialize, Serialize};

use super::Confinement;

/// The last two are the command's own terminal. Where it has a socket, they are not granted.
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/proc/self/fd/1"];
/// Later levels add nothing that is used here.
const HIGHEST_LEVEL: u8 = 9;

/// A level of Landlock (its ABI version) that this kernel has.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Landlock(u8);

impl Landlock {
    pub fn probe(at_most: Option<NonZeroU8>) -> Option<Self> {
        let supports = |level: &Self| level.ruleset().is_ok();
        (1..=at_most.map_or(HIGHEST_LEVEL, |level| level.get().min(HIGHEST_LEVEL)))
            .rev()
            .map(Self)
            .find(supports)
    }

    /// Below this, Landlock refuses every rename or link from one folder into another.
    pub fn allows_moves(self) -> bool {
        self.0 >= 2
    }

    pub fn covers_truncation(self) -> bool {
        self.0 >= 3
    }

    pub fn covers_signals(self) -> bool {
        self.0 >= 6
    }

    pub fn covers_unix_sockets(self) -> bool {
        self.0 >= 9
    }

    fn abi(self) -> ABI {
        ABI::from(i32::from(self.0))
    }

    /// Denies all that this level can. It fails where the kernel cannot enforce every part.
    fn ruleset(self) -> Result<Ruleset> {
        let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let ruleset = strict.handle_access(AccessFs::from_all(self.abi()))?;
        Ok(if self.covers_signals() {
            ruleset.scope(Scope::from_all(self.abi()))?
        } else {
            ruleset
        })
    }
}

impl fmt::Display for Landlock {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Landlock level {}", self.0)
    }
}

/// Binds the calling thread and its future children.
pub fn restrict(confinement: &Confinement) -> Result<()> {
    let abi = confinement.landlock.abi();
    let read = AccessFs::Execute | AccessFs::ReadFile | AccessFs::ReadDir;
    let write = AccessFs::from_all(abi) & !(AccessFs::MakeChar | AccessFs::MakeBlock);
    let grants: [(&[PathBuf], BitFlags<AccessFs>); 4] = [
        (&confinement.listable, AccessFs::ReadDir.into()),
        (&confinement.access.readable, read),
        (&confinement.access.writable, write),
        (&DEVICES.map(PathBuf::from)[..if io::stdout().is_terminal() { 5 } else { 3 }], write),
    ];

    let mut ruleset = confinement.landlock.ruleset()?.create()?;
    for (paths, access) in grants {
        // A path that cannot be opened is simply not granted.
        for path in paths.iter().flat_map(PathFd::new) {
            let is_dir =
                rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(&path)?.st_mode).is_dir();
            let access = if is_dir { access } else { access & AccessFs::from_file(abi) };
            if !access.is_empty() {
                ruleset = ruleset.add_rule(PathBeneath::new(path, access))?;
            }
        }
    }
    ensure!(ruleset.restrict_self()?.ruleset == RulesetStatus::FullyEnforced, "not fully enforced");
    Ok(())
}
