use std::{
    io::{self, Read},
    time::{Duration, Instant},
};

use tokio_util::sync::{CancellationToken, DropGuard};

const TIME_LIMIT: Duration = Duration::from_secs(20);

/// Tells work on a blocking thread when to give up: after a while, or when its turn is stopped.
pub struct Deadline {
    at: Instant,
    stopped: CancellationToken,
}

impl Deadline {
    /// It passes at once when the guard is dropped.
    pub fn start() -> (Self, DropGuard) {
        let stopped = CancellationToken::new();
        (Self { at: Instant::now() + TIME_LIMIT, stopped: stopped.clone() }, stopped.drop_guard())
    }

    pub fn has_passed(&self) -> bool {
        self.stopped.is_cancelled() || Instant::now() > self.at
    }

    /// A reader that fails once the deadline has passed.
    pub fn bound<R: Read>(&self, reader: R) -> impl Read {
        Bounded(reader, self)
    }
}

struct Bounded<'a, R>(R, &'a Deadline);

impl<R: Read> Read for Bounded<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(reader, deadline) = self;
        if deadline.has_passed() {
            Err(io::Error::other("it took too long"))
        } else {
            reader.read(buffer)
        }
    }
}
