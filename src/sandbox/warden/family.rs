//! The command's processes. The warden is a subreaper, so each stays its descendant, however it
//! detaches itself.

use std::{collections::HashMap, fs, io, thread, time::Duration};

use rustix::{
    io::Errno,
    process::{self, Pid, Signal, WaitOptions},
};

/// For stragglers that are about to end anyway, such as the far side of `>(…)`.
const GRACE_MILLISECONDS: u32 = 30;
const PATIENCE_MILLISECONDS: u32 = 2000;

#[derive(Clone, Copy)]
struct Status {
    parent: i32,
    group: i32,
}

fn status(id: i32) -> Option<Status> {
    let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
    // The fields follow the program's name, which may hold anything.
    let fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
    let mut numbers = fields.split_whitespace().skip(1).map(|field| field.parse().ok());
    Some(Status { parent: numbers.next()??, group: numbers.next()?? })
}

fn descends_from_us(id: i32, status: impl Fn(i32) -> Option<Status>) -> bool {
    let us = process::getpid().as_raw_pid();
    let parents = std::iter::successors(status(id), |child| status(child.parent));
    // Ids are reused, so a racing snapshot could hold a cycle.
    parents.take(1 << 16).any(|child| child.parent == us)
}

fn members() -> Vec<(i32, Status)> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let all: HashMap<_, _> = ids.filter_map(|id| Some((id, status(id)?))).collect();
    let ours = all.iter().filter(|(id, _)| descends_from_us(**id, |id| all.get(&id).copied()));
    ours.map(|(id, status)| (*id, *status)).collect()
}

/// Whether a target, as `kill` takes it, is within the command: a process or thread, the caller's
/// own group (0), or another group (negative). `Err` says what to tell the caller otherwise.
pub fn check_target(target: i32) -> Result<(), Errno> {
    match target {
        0 => Ok(()),
        1.. if descends_from_us(target, status) => Ok(()),
        1.. if status(target).is_some() => Err(Errno::PERM),
        // A group lies within one session, and the command's sessions hold nobody else.
        ..=-2 if members().iter().any(|(_, status)| -status.group == target) => Ok(()),
        _ => Err(Errno::SRCH),
    }
}

pub fn kill_all() {
    for (id, status) in members() {
        // Killing by group catches a child that was born after the listing.
        let _ = Pid::from_raw(status.group)
            .map(|group| process::kill_process_group(group, Signal::KILL));
        let _ = Pid::from_raw(id).map(|id| process::kill_process(id, Signal::KILL));
    }
}

/// Reaps orphans until the shell ends, and returns its exit code.
pub fn wait_for(shell: Pid) -> io::Result<u8> {
    loop {
        match process::wait(WaitOptions::empty()) {
            Ok(Some((id, status))) if id == shell => {
                let by_signal = status.terminating_signal().map(|signal| 128 + signal);
                return Ok(status.exit_status().or(by_signal).unwrap_or_default() as u8);
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

/// Ends and reaps whatever outlived the shell, and says whether anything had to be killed.
pub fn clear_away() -> bool {
    let mut waited = 0;
    while waited < PATIENCE_MILLISECONDS {
        match process::wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => continue,
            Ok(None) if waited >= GRACE_MILLISECONDS => kill_all(),
            Ok(None) => {}
            Err(_) => break,
        }
        thread::sleep(Duration::from_millis(1));
        waited += 1;
    }
    waited > GRACE_MILLISECONDS
}
