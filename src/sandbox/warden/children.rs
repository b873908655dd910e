//! Waiting for the command's processes, holding them to their limits, and ending them.

use std::{fs, io, thread, time::Duration};

use rustix::{
    io::Errno,
    process::{self, Pid, Signal, WaitOptions},
};

use super::plan::{Allowance, Report};
use crate::sandbox::family::{self, Member};

/// For stragglers that are about to end anyway, such as the far side of `>(…)`.
const GRACE_MILLISECONDS: u32 = 30;
const PATIENCE_MILLISECONDS: u32 = 2000;
const CHECK_EVERY: Duration = Duration::from_millis(50);
const THREADS_PER_PROCESS: usize = 32;

fn us() -> i32 {
    process::getpid().as_raw_pid()
}

/// Whether a target, as `kill` takes it, is within the command: a process or thread, the caller's
/// own group (0), or another group (negative). `Err` says what to tell the caller otherwise.
pub fn check_target(target: i32) -> Result<(), Errno> {
    match (target, Member::find(target)) {
        (0, _) => Ok(()),
        (_, Some(member)) if member.descends_from(us(), Member::find) => Ok(()),
        (_, Some(_)) => Err(Errno::PERM),
        // A group lies within one session, and the command's sessions hold nobody else.
        (..=-2, _) if family::members(us()).iter().any(|member| -member.group == target) => Ok(()),
        _ => Err(Errno::SRCH),
    }
}

pub fn kill_all() {
    for Member { id, group, .. } in family::members(us()) {
        // Killing by group catches a child that was born after the listing.
        let _ = Pid::from_raw(group).map(|group| process::kill_process_group(group, Signal::KILL));
        let _ = Pid::from_raw(id).map(|id| process::kill_process(id, Signal::KILL));
    }
}

/// Resource limits will not do: the one on address space breaks Node, and the one on processes
/// counts all of a user's.
pub fn enforce(allowance: Allowance) {
    let (mut members, mut newest_process) = (Vec::new(), None);
    let excess = loop {
        thread::sleep(CHECK_EVERY);
        // Listing is the costly part, and is needless while no process has been born.
        let newest = fs::read_to_string("/proc/loadavg")
            .ok()
            .and_then(|load| load.rsplit(' ').next().map(str::to_owned));
        if newest.is_none() || newest != newest_process {
            (members, newest_process) = (family::members(us()), newest);
        }
        if members.iter().map(|member| member.threads.div_ceil(THREADS_PER_PROCESS)).sum::<usize>()
            > allowance.processes
        {
            break format!("it started over {} processes", allowance.processes);
        }
        let exceeds = |measure: fn(&Member) -> Option<u64>| {
            members.iter().filter_map(measure).sum::<u64>() > allowance.megabytes << 10
        };
        if exceeds(resident) && exceeds(proportional) {
            break format!("it used over {} MB of memory", allowance.megabytes);
        }
    };
    Report::Exceeded(excess).send();
    kill_all();
}

/// Quick to read, but it counts the pages that a fork shares once for each process.
fn resident(member: &Member) -> Option<u64> {
    member.kilobytes("status", &["RssAnon", "RssShmem", "VmSwap"])
}

fn proportional(member: &Member) -> Option<u64> {
    member
        .kilobytes("smaps_rollup", &["Pss_Anon", "Pss_Shmem", "SwapPss"])
        .or_else(|| resident(member))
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
