//! Decides the system calls that the filter hands over.
//!
//! A call that names a process goes ahead if that process is the command's own. A call that changes
//! a file is never let through, since the command could swap the path after the check: the broker
//! opens the file, sees where it really is, and makes the change itself.

use std::os::fd::{AsRawFd, OwnedFd};

use libc::{c_int, seccomp_notif, seccomp_notif_resp};
use parking_lot::Mutex;
use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::{AtFlags, CWD, FileType, Mode, OFlags, RenameFlags},
    io::{Errno, Result},
};

use super::{
    Confinement,
    call::{Call, Held, Name, by_descriptor},
    children,
    witness::{self, Witness},
};

enum Decision {
    Proceed,
    Done,
}

#[expect(unsafe_code)]
pub fn serve(
    requests: &OwnedFd,
    confinement: Option<&Confinement>,
    witness: &Mutex<Option<Witness>>,
) {
    // SAFETY: this ioctl takes a number. From Linux 6.6, it hands the CPU straight to us and back.
    unsafe { libc::ioctl(requests.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, 1_u64) };
    loop {
        // SAFETY: it holds only integers, and the kernel wants it zeroed.
        let mut request: seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this ioctl fills in one `seccomp_notif`.
        if unsafe {
            libc::ioctl(requests.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut request)
        } < 0
        {
            // ENOENT: the caller was interrupted first, or no process is left to call.
            match std::io::Error::last_os_error().raw_os_error() {
                Some(libc::EINTR | libc::ENOENT) if !has_hung_up(requests) => continue,
                _ => return,
            }
        }
        let call = Call {
            number: request.data.nr.into(),
            process: request.pid,
            arguments: request.data.args,
        };
        let decision = match (
            witness.lock().as_mut().and_then(|witness| witness.observe(&call, confinement)),
            confinement,
        ) {
            (Some(true), _) => Ok(Decision::Done),
            (_, Some(confinement)) => Judge { call, confinement }.decide(),
            (_, None) => Ok(Decision::Proceed),
        };
        let (error, flags) = match decision {
            Ok(Decision::Proceed) => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Ok(Decision::Done) => (0, 0),
            Err(errno) => (-errno.raw_os_error(), 0),
        };
        let mut response = seccomp_notif_resp { id: request.id, val: 0, error, flags };
        // SAFETY: this ioctl reads one `seccomp_notif_resp`. It fails only if the caller is gone.
        unsafe {
            libc::ioctl(requests.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut response)
        };
    }
}

fn has_hung_up(requests: &OwnedFd) -> bool {
    let mut polled = [PollFd::new(requests, PollFlags::IN)];
    poll(&mut polled, None).is_ok() && polled[0].revents().contains(PollFlags::HUP)
}

struct Judge<'a> {
    call: Call,
    confinement: &'a Confinement,
}

impl Judge<'_> {
    fn decide(&self) -> Result<Decision> {
        let ([first, second, third, fourth, fifth, _], landlock) =
            (self.call.arguments, self.confinement.landlock);
        let has = |flags: u64, flag: c_int| flags as c_int & flag != 0;
        match self.call.number {
            #[cfg(target_arch = "x86_64")]
            libc::SYS_chmod => chmod(&self.open(Name::path(0), true)?, second)?,
            libc::SYS_fchmod => chmod(&self.open(Name::DESCRIPTOR, true)?, second)?,
            libc::SYS_fchmodat => chmod(&self.open(Name::at(0), true)?, third)?,
            libc::SYS_utimensat => {
                let file = self.open(Name::at(0), !has(fourth, libc::AT_SYMLINK_NOFOLLOW))?;
                rustix::fs::utimensat(
                    file,
                    "",
                    &self.call.timestamps(third)?,
                    AtFlags::EMPTY_PATH,
                )?;
            }
            libc::SYS_truncate if !landlock.covers_truncation() => {
                let (file, flags) = (
                    self.open(Name::path(0), true)?,
                    OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC,
                );
                rustix::fs::ftruncate(
                    rustix::fs::open(by_descriptor(&file), flags, Mode::empty())?,
                    second,
                )?;
            }
            #[cfg(target_arch = "x86_64")]
            libc::SYS_rename if !landlock.allows_moves() => {
                self.rename(Name::path(0), Name::path(1), 0)?
            }
            libc::SYS_renameat if !landlock.allows_moves() => {
                self.rename(Name::at(0), Name::at(2), 0)?
            }
            libc::SYS_renameat2 if !landlock.allows_moves() => {
                self.rename(Name::at(0), Name::at(2), fifth)?
            }
            #[cfg(target_arch = "x86_64")]
            libc::SYS_link if !landlock.allows_moves() => {
                self.link(Name::path(0), false, Name::path(1))?
            }
            libc::SYS_linkat if !landlock.allows_moves() => {
                self.link(Name::at(0), has(fifth, libc::AT_SYMLINK_FOLLOW), Name::at(2))?
            }
            // Landlock judges these.
            number if witness::CALLS.iter().any(|(witnessed, _)| *witnessed == number) => {
                return Ok(Decision::Proceed);
            }
            // Every other call that comes here names a process first.
            _ => return children::check_target(first as c_int).map(|()| Decision::Proceed),
        }
        Ok(Decision::Done)
    }

    fn open(&self, name: Name, follows_link: bool) -> Result<OwnedFd> {
        self.if_writable(self.call.open(name, follows_link)?)
    }

    fn if_writable(&self, Held { file, location }: Held) -> Result<OwnedFd> {
        self.confinement.lets_write(&location).then_some(file).ok_or(Errno::PERM)
    }

    fn rename(&self, from: Name, to: Name, flags: u64) -> Result<()> {
        let ((from, old), (to, new)) = (self.call.entry(from)?, self.call.entry(to)?);
        rustix::fs::renameat_with(
            self.if_writable(from)?,
            old,
            self.if_writable(to)?,
            new,
            RenameFlags::from_bits_retain(flags as u32),
        )
    }

    fn link(&self, from: Name, follows_link: bool, to: Name) -> Result<()> {
        let (file, (folder, name)) = (self.open(from, follows_link)?, self.call.entry(to)?);
        rustix::fs::linkat(
            CWD,
            by_descriptor(&file),
            self.if_writable(folder)?,
            name,
            AtFlags::SYMLINK_FOLLOW,
        )
    }
}

fn chmod(file: &OwnedFd, mode: u64) -> Result<()> {
    let forbidden = match FileType::from_raw_mode(rustix::fs::fstat(file)?.st_mode) {
        FileType::Symlink => return Err(Errno::OPNOTSUPP),
        FileType::Directory => Mode::empty(),
        _ => Mode::SUID | Mode::SGID,
    };
    rustix::fs::chmod(by_descriptor(file), Mode::from_raw_mode(mode as u32) - forbidden)
}
