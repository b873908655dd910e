//! A system call that waits for the broker, and what its arguments point to.

use std::{
    ffi::{CStr, OsStr, OsString},
    fs::{self, File},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::FileExt},
    },
    path::{Path, PathBuf},
};

use libc::{AT_FDCWD, c_int, c_long};
use rustix::{
    fs::{Mode, OFlags, Timespec, Timestamps, UTIME_NOW},
    io::{Errno, Result},
};

pub struct Call {
    pub number: c_long,
    pub process: u32,
    pub arguments: [u64; 6],
}

/// Which arguments name a file: a descriptor (or else the current folder), and a path from there.
#[derive(Clone, Copy)]
pub struct Name {
    descriptor: Option<usize>,
    path: Option<usize>,
}

impl Name {
    pub const DESCRIPTOR: Self = Self { descriptor: Some(0), path: None };

    pub const fn path(position: usize) -> Self {
        Self { descriptor: None, path: Some(position) }
    }

    /// As the calls that end in `at` take it.
    pub const fn at(position: usize) -> Self {
        Self { descriptor: Some(position), path: Some(position + 1) }
    }
}

/// Something that we hold open, so that it cannot be swapped, and where it really is.
pub struct Held {
    pub file: OwnedFd,
    pub location: PathBuf,
}

impl Call {
    pub fn open(&self, name: Name, follows_link: bool) -> Result<Held> {
        self.open_path(name, &self.written(name)?, follows_link)
    }

    /// The folder that holds what the caller means, and the name in it.
    pub fn entry(&self, name: Name) -> Result<(Held, OsString)> {
        let written = self.written(name)?;
        let (folder, file) = written.parent().zip(written.file_name()).ok_or(Errno::INVAL)?;
        Ok((self.open_path(name, folder, true)?, file.to_owned()))
    }

    pub fn is_by(&self, program: &str) -> bool {
        fs::read_to_string(format!("/proc/{}/comm", self.process))
            .is_ok_and(|name| name.trim_end() == program)
    }

    fn open_path(&self, name: Name, written: &Path, follows_link: bool) -> Result<Held> {
        let caller = PathBuf::from(format!("/proc/{}", self.process));
        let start = caller.join(
            match name.descriptor.map_or(AT_FDCWD, |position| self.arguments[position] as c_int) {
                AT_FDCWD => "cwd".into(),
                descriptor => format!("fd/{descriptor}"),
            },
        );

        let no_follow = if follows_link { OFlags::empty() } else { OFlags::NOFOLLOW };
        let (path, follow) = match written.strip_prefix("/proc/self") {
            _ if written.as_os_str().is_empty() => (start, OFlags::empty()),
            // How libc changes the mode of a file without following a link.
            Ok(of_caller) => (caller.join(of_caller), no_follow),
            Err(_) => (start.join(written), no_follow),
        };
        let file = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC | follow, Mode::empty())?;
        Ok(Held { location: fs::read_link(by_descriptor(&file)).map_err(|_| Errno::PERM)?, file })
    }

    fn written(&self, name: Name) -> Result<PathBuf> {
        let Some(address @ 1..) = name.path.map(|position| self.arguments[position]) else {
            return Ok(PathBuf::new());
        };
        let mut buffer = [0; libc::PATH_MAX as usize];
        let path = CStr::from_bytes_until_nul(self.read(address, &mut buffer)?)
            .map_err(|_| Errno::NAMETOOLONG)?;
        Ok(Path::new(OsStr::from_bytes(path.to_bytes())).to_owned())
    }

    pub fn timestamps(&self, address: u64) -> Result<Timestamps> {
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

pub fn by_descriptor(file: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}
