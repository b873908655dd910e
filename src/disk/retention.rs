use std::time::Duration;

use cap_std::fs::{Dir, DirEntry};

/// How much a folder may hold. Each of its entries is kept or discarded whole.
pub struct Retention {
    pub entries: usize,
    pub bytes: u64,
    pub days: u64,
}

impl Retention {
    /// The oldest go first.
    pub fn apply(&self, folder: &Dir) {
        let describe = |entry: DirEntry| {
            Some((entry.metadata().ok()?.modified().ok()?.into_std(), entry.file_name()))
        };
        let mut entries: Vec<_> = super::entries(folder, ".").filter_map(describe).collect();
        entries.sort_unstable();
        let (mut bytes, lifetime) = (0_u64, Duration::from_secs(self.days * 86_400));
        for (newer, (modified, name)) in entries.into_iter().rev().enumerate() {
            let size = super::leaves(folder, name.as_ref())
                .iter()
                .fold(0_u64, |sum, (_, size)| sum.saturating_add(*size));
            // The newest may be in use. If it is too large, it goes later, and takes no other along.
            let size = if newer == 0 && size > self.bytes { 0 } else { size };
            if newer >= self.entries
                || size > self.bytes - bytes
                || modified.elapsed().is_ok_and(|age| age >= lifetime)
            {
                let _ = folder.remove_file(&name).or_else(|_| folder.remove_dir_all(&name));
            } else {
                bytes += size;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn the_oldest_make_way_by_count_size_and_age() {
        for (entries, bytes, days) in [(2, 99, 9), (9, 20, 9), (9, 99, 3)] {
            let temp = tempfile::tempdir().unwrap();
            for (name, age) in [("b", 3), ("c", 2), ("a", 1)] {
                let file = std::fs::File::create(temp.path().join(name)).unwrap();
                file.set_len(10).unwrap();
                file.set_modified(SystemTime::now() - Duration::from_secs(age * 86_400)).unwrap();
            }
            Retention { entries, bytes, days }.apply(&crate::disk::open_dir(temp.path()).unwrap());
            assert_eq!(
                ["a", "b", "c"].map(|name| temp.path().join(name).exists()),
                [true, false, true]
            );
        }
    }
}
