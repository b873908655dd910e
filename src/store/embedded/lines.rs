//! Files of JSON lines that only grow.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Seek, SeekFrom, Write},
    os::unix::fs::FileExt,
    path::Path,
};

use serde::{Serialize, de::DeserializeOwned};

const WINDOW: u64 = 64 << 10;

/// Opens or makes the file, and returns it with its length. A crash can tear the last line, which
/// is dropped: nothing was done on the strength of it.
pub fn open(path: &Path) -> io::Result<(File, u64)> {
    let file = File::options().read(true).append(true).create(true).open(path)?;
    let length = file.metadata()?.len();
    let whole = find_last(&file, length, "\n")?.map_or(0, |line_end| line_end + 1);
    if whole < length {
        file.set_len(whole)?;
    }
    Ok((file, whole))
}

/// Returns how many bytes that took.
pub fn append(mut file: &File, value: &impl Serialize) -> io::Result<u64> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    file.write_all(&line).map(|()| line.len() as u64)
}

/// The offset of the last `needle` before `end`, found without reading what lies before it.
pub fn find_last(file: &File, mut end: u64, needle: &str) -> io::Result<Option<u64>> {
    let mut window = vec![0; end.min(WINDOW) as usize];
    loop {
        let start = end.saturating_sub(WINDOW);
        let window = &mut window[..(end - start) as usize];
        file.read_exact_at(window, start)?;
        match memchr::memmem::rfind(window, needle.as_bytes()) {
            None if start > 0 => end = start + needle.len() as u64 - 1,
            found => return Ok(found.map(|offset| start + offset as u64)),
        }
    }
}

/// Visits the lines from `offset`, but for the first `skipped`. A damaged one is passed over.
pub fn read<T: DeserializeOwned>(
    mut file: &File,
    offset: u64,
    skipped: usize,
    path: &Path,
    mut visit: impl FnMut(T),
) -> io::Result<()> {
    file.seek(SeekFrom::Start(offset))?;
    for line in BufReader::with_capacity(WINDOW as usize, file).split(b'\n').skip(skipped) {
        match serde_json::from_slice(&line?) {
            Ok(value) => visit(value),
            Err(_) => tracing::error!("skipped a damaged line of {}", path.display()),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_needle_is_found_wherever_the_windows_meet() {
        for after in (0..2 * WINDOW + 10).filter(|after| (after + 8) % WINDOW < 16) {
            let mut file = tempfile::tempfile().unwrap();
            write!(file, "pin, pin{}", " ".repeat(after as usize)).unwrap();
            assert_eq!(find_last(&file, 8 + after, "pin").unwrap(), Some(5));
            assert_eq!(find_last(&file, 8 + after, "needle").unwrap(), None);
        }
    }
}
