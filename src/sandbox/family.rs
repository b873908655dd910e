//! A command's processes. Its warden is a subreaper, so each stays the warden's descendant, however
//! it detaches itself.

use std::{collections::HashMap, fs, path::Path};

#[derive(Clone, Copy)]
pub struct Member {
    pub id: i32,
    pub group: i32,
    pub threads: usize,
    parent: i32,
}

impl Member {
    pub fn find(id: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
        // The fields follow the program's name, which may hold anything.
        let fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
        let fields: Vec<_> = fields.split_whitespace().collect();
        let number = |position: usize| fields.get(position)?.parse::<i32>().ok();
        Some(Self { id, parent: number(1)?, group: number(2)?, threads: number(17)? as usize })
    }

    pub fn descends_from(self, warden: i32, find: impl Fn(i32) -> Option<Self>) -> bool {
        let line = std::iter::successors(Some(self), |child| find(child.parent));
        // Ids are reused, so a racing snapshot could hold a cycle.
        line.take(1 << 16).any(|child| child.parent == warden)
    }

    /// The sum of these lines of one of its files in `/proc`.
    pub fn kilobytes(self, file: &str, names: &[&str]) -> Option<u64> {
        let bytes = fs::read(format!("/proc/{}/{file}", self.id)).ok()?;
        let amount = |line: &str| {
            let (_, value) = line.split_once(':').filter(|(name, _)| names.contains(name))?;
            value.split_whitespace().next()?.parse::<u64>().ok()
        };
        Some(String::from_utf8_lossy(&bytes).lines().filter_map(amount).sum())
    }

    /// Whether it is blocked in reading its terminal.
    pub fn awaits_input(self) -> bool {
        let source = || {
            let call = fs::read_to_string(format!("/proc/{}/syscall", self.id)).ok()?;
            let (number, arguments) = call.split_once(" 0x")?;
            let descriptor = u32::from_str_radix(arguments.split(' ').next()?, 16).ok()?;
            [libc::SYS_read, libc::SYS_readv].contains(&number.parse().ok()?).then_some(())?;
            fs::read_link(format!("/proc/{}/fd/{descriptor}", self.id)).ok()
        };
        source().is_some_and(|path| path.starts_with("/dev/pts") || path == Path::new("/dev/tty"))
    }
}

pub fn members(warden: i32) -> Vec<Member> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let all: HashMap<_, _> = ids.filter_map(|id| Some((id, Member::find(id)?))).collect();
    all.values()
        .copied()
        .filter(|member| member.descends_from(warden, |id| all.get(&id).copied()))
        .collect()
}
