//! Decides the system calls that the filter hands over.
//!
//! A call that names a process goes ahead if that process is the command's own. A call that changes
//! a file is never let through, since the command could swap the path after the check: the broker
//! opens the file, sees where it really is, and makes the change itself.

use std::{
    ffi::{CStr, OsStr, OsString},
    fs::{self, File},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::FileExt},
    },
    path::{Path, PathBuf},
};

use libc::{AT_FDCWD, AT_SYMLINK_NOFOLLOW, c_int, c_long, seccomp_notif, seccomp_notif_resp};
use rustix::{
    fs::{AtFlags, CWD, FileType, Mode, OFlags, RenameFlags, Timespec, Timestamps, UTIME_NOW},
    io::{Errno, Result},
};

use super::family;

type Entry = (OwnedFd, OsString);

enum Decision {
    Proceed,
    Done,
}

#[expect(unsafe_code)]
pub fn serve(requests: &OwnedFd, writable: &[PathBuf]) {
    loop {
        // SAFETY: it holds only integers, and the kernel wants it zeroed.
        let mut request: seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this ioctl fills in one `seccomp_notif`.
        if unsafe {
            libc::ioctl(requests.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut request)
        } < 0
        {
            // ENOENT: the caller was interrupted first.
            match std::io::Error::last_os_error().raw_os_error() {
                Some(libc::EINTR | libc::ENOENT) => continue,
                _ => return,
            }
        }
        let call = Call { process: request.pid, arguments: request.data.args, writable };
        let (error, flags) = match call.decide(request.data.nr.into()) {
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

struct Call<'a> {
    process: u32,
    arguments: [u64; 6],
    writable: &'a [PathBuf],
}

impl Call<'_> {
    fn decide(&self, number: c_long) -> Result<Decision> {
        let [first, second, third, fourth, fifth, _] = self.arguments;
        let descriptor = first as c_int;
        match number {
            #[cfg(target_arch = "x86_64")]
            libc::SYS_chmod => chmod(&self.open(AT_FDCWD, Some(first), 0)?, second)?,
            libc::SYS_fchmod => chmod(&self.open(descriptor, None, 0)?, second)?,
            libc::SYS_fchmodat => chmod(&self.open(descriptor, Some(second), 0)?, third)?,
            libc::SYS_utimensat => {
                let file =
                    self.open(descriptor, Some(second).filter(|path| *path != 0), fourth as c_int)?;
                rustix::fs::utimensat(file, "", &self.timestamps(third)?, AtFlags::EMPTY_PATH)?;
            }
            libc::SYS_truncate => {
                let file = self.open(AT_FDCWD, Some(first), 0)?;
                let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
                rustix::fs::ftruncate(
                    rustix::fs::open(by_descriptor(&file), flags, Mode::empty())?,
                    second,
                )?;
            }
            #[cfg(target_arch = "x86_64")]
            libc::SYS_rename => {
                rename(self.entry(AT_FDCWD, first)?, self.entry(AT_FDCWD, second)?, 0)?
            }
            libc::SYS_renameat | libc::SYS_renameat2 => {
                let flags = if number == libc::SYS_renameat2 { fifth } else { 0 };
                rename(
                    self.entry(descriptor, second)?,
                    self.entry(third as c_int, fourth)?,
                    flags,
                )?;
            }
            #[cfg(target_arch = "x86_64")]
            libc::SYS_link => link(
                &self.open(AT_FDCWD, Some(first), AT_SYMLINK_NOFOLLOW)?,
                self.entry(AT_FDCWD, second)?,
            )?,
            libc::SYS_linkat => {
                let follows = fifth as c_int & libc::AT_SYMLINK_FOLLOW != 0;
                let file = self.open(
                    descriptor,
                    Some(second),
                    if follows { 0 } else { AT_SYMLINK_NOFOLLOW },
                )?;
                link(&file, self.entry(third as c_int, fourth)?)?;
            }
            // Every other call that comes here names a process first.
            _ => return family::check_target(first as c_int).map(|()| Decision::Proceed),
        }
        Ok(Decision::Done)
    }

    /// The file that the caller means, if it lies in a writable folder.
    fn open(&self, descriptor: c_int, path_address: Option<u64>, flags: c_int) -> Result<OwnedFd> {
        let written = path_address.map(|address| self.path_at(address)).transpose()?;
        self.open_path(descriptor, &written.unwrap_or_default(), flags)
    }

    /// The writable folder that holds what the caller means, and the name in it.
    fn entry(&self, descriptor: c_int, path_address: u64) -> Result<Entry> {
        let written = self.path_at(path_address)?;
        let (folder, name) = written.parent().zip(written.file_name()).ok_or(Errno::INVAL)?;
        Ok((self.open_path(descriptor, folder, 0)?, name.to_owned()))
    }

    fn open_path(&self, descriptor: c_int, written: &Path, flags: c_int) -> Result<OwnedFd> {
        let caller = PathBuf::from(format!("/proc/{}", self.process));
        let start = caller.join(if descriptor == AT_FDCWD {
            "cwd".into()
        } else {
            format!("fd/{descriptor}")
        });

        let no_follow =
            if flags & AT_SYMLINK_NOFOLLOW == 0 { OFlags::empty() } else { OFlags::NOFOLLOW };
        let (path, follow) = match written.strip_prefix("/proc/self") {
            _ if written.as_os_str().is_empty() => (start, OFlags::empty()),
            // How libc changes the mode of a file without following a link.
            Ok(of_caller) => (caller.join(of_caller), no_follow),
            Err(_) => (start.join(written), no_follow),
        };

        let file = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC | follow, Mode::empty())?;
        let location = fs::read_link(by_descriptor(&file)).map_err(|_| Errno::PERM)?;
        self.writable.iter().any(|dir| location.starts_with(dir)).then_some(file).ok_or(Errno::PERM)
    }

    fn path_at(&self, address: u64) -> Result<PathBuf> {
        let mut buffer = [0; libc::PATH_MAX as usize];
        let path = CStr::from_bytes_until_nul(self.read(address, &mut buffer)?)
            .map_err(|_| Errno::NAMETOOLONG)?;
        Ok(Path::new(OsStr::from_bytes(path.to_bytes())).to_owned())
    }

    fn timestamps(&self, address: u64) -> Result<Timestamps> {
        let mut fields = [0, UTIME_NOW, 0, UTIME_NOW];
        if address != 0 {
            let mut buffer = [0; 32];
            let (words, _) = self.read(address, &mut buffer)?.as_chunks();
            fields =
                <[[u8; 8]; 4]>::try_from(words).map_err(|_| Errno::FAULT)?.map(i64::from_ne_bytes);
        }
        let time = |index: usize| Timespec { tv_sec: fields[index], tv_nsec: fields[index + 1] };
        Ok(Timestamps { last_access: time(0), last_modification: time(2) })
    }

    /// As much of the caller's memory at `address` as is mapped and fits.
    fn read<'b>(&self, address: u64, buffer: &'b mut [u8]) -> Result<&'b [u8]> {
        let memory = File::open(format!("/proc/{}/mem", self.process)).map_err(|_| Errno::PERM)?;
        let count = memory.read_at(buffer, address).map_err(|_| Errno::FAULT)?;
        Ok(&buffer[..count])
    }
}

fn by_descriptor(file: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

fn rename((from, old): Entry, (to, new): Entry, flags: u64) -> Result<()> {
    rustix::fs::renameat_with(from, old, to, new, RenameFlags::from_bits_retain(flags as u32))
}

fn link(file: &OwnedFd, (folder, name): Entry) -> Result<()> {
    rustix::fs::linkat(CWD, by_descriptor(file), folder, name, AtFlags::SYMLINK_FOLLOW)
}

fn chmod(file: &OwnedFd, mode: u64) -> Result<()> {
    let forbidden = match FileType::from_raw_mode(rustix::fs::fstat(file)?.st_mode) {
        FileType::Symlink => return Err(Errno::OPNOTSUPP),
        FileType::Directory => Mode::empty(),
        _ => Mode::SUID | Mode::SGID,
    };
    rustix::fs::chmod(by_descriptor(file), Mode::from_raw_mode(mode as u32) - forbidden)
}
