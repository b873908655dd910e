use std::{io, os::fd::OwnedFd};

use rustix::{
    fs::OFlags,
    io::Errno,
    pty::{self, OpenptFlags},
    termios::{self, LocalModes, OptionalActions, OutputModes, Winsize},
};
use tokio::io::{Interest, unix::AsyncFd};

/// Our side of a pseudo-terminal.
pub struct Terminal(AsyncFd<OwnedFd>);

impl Terminal {
    /// Returns it with the command's side.
    pub(super) fn open() -> io::Result<(Self, OwnedFd)> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let ours = pty::openpt(flags)?;
        pty::unlockpt(&ours)?;
        let theirs = pty::ioctl_tiocgptpeer(&ours, flags)?;
        rustix::fs::fcntl_setfl(&ours, OFlags::NONBLOCK)?;

        let mut settings = termios::tcgetattr(&theirs)?;
        settings.output_modes.remove(OutputModes::OPOST);
        settings.local_modes.remove(LocalModes::ECHO);
        termios::tcsetattr(&theirs, OptionalActions::Now, &settings)?;
        termios::tcsetwinsize(
            &theirs,
            Winsize { ws_row: 40, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 },
        )?;
        #[expect(unsafe_code)]
        // SAFETY: an `OwnedFd` keeps its descriptor open and the same for as long as it lives.
        let ours = unsafe { AsyncFd::register(ours) }?;
        Ok((Self(ours), theirs))
    }

    /// Returns 0 once the command and its warden are gone.
    pub async fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = |ours: &OwnedFd| match rustix::io::read(ours, &mut *buffer) {
            Err(Errno::IO) => Ok(0),
            other => Ok(other?),
        };
        self.0.async_io(Interest::READABLE, read).await
    }

    pub async fn write(&self, mut keys: &[u8]) -> io::Result<()> {
        while !keys.is_empty() {
            keys = &keys[self
                .0
                .async_io(Interest::WRITABLE, |ours| Ok(rustix::io::write(ours, keys)?))
                .await?..];
        }
        Ok(())
    }

    /// Whether a program has asked for single keys, as prompts and line editors do.
    pub fn takes_single_keys(&self) -> bool {
        termios::tcgetattr(&self.0)
            .is_ok_and(|settings| !settings.local_modes.contains(LocalModes::ICANON))
    }
}
