//! The ledger is a file of JSON lines for each day. Beside it lie the day's totals up to some
//! offset, so that a start reads only the rows after that.

use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use jiff::civil::Date;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::lines;
use crate::store::{LedgerRow, Scope, Totals};

/// Saving takes time in proportion to the totals, so with more of them it is done more rarely.
const FEWEST_BYTES_BETWEEN_SAVES: u64 = 256 << 10;
const BYTES_BETWEEN_SAVES_PER_KEY: u64 = 512;

pub struct Ledger {
    dir: PathBuf,
    open_day: Mutex<Option<Day>>,
}

struct Day {
    date: Date,
    file: File,
    tally: Tally,
    saved_length: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Tally {
    /// How much of the file this covers.
    length: u64,
    totals: HashMap<String, Totals>,
}

impl Ledger {
    pub fn new(dir: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(&dir).map(|()| Self { dir, open_day: Mutex::default() })
    }

    pub fn record(&self, row: &LedgerRow) -> io::Result<()> {
        self.with_day(row.day, |day| {
            day.tally.length += lines::append(&day.file, row)?;
            day.tally.add(row);
            let due = FEWEST_BYTES_BETWEEN_SAVES
                .max(BYTES_BETWEEN_SAVES_PER_KEY * day.tally.totals.len() as u64);
            if day.tally.length - day.saved_length > due {
                // A torn one does not parse, and then the whole day is read again.
                fs::write(tally_path(&self.dir, day.date), serde_json::to_vec(&day.tally)?)?;
                day.saved_length = day.tally.length;
            }
            Ok(())
        })
    }

    pub fn totals(&self, date: Date, keys: &[String]) -> io::Result<Vec<Totals>> {
        self.with_day(date, |day| {
            Ok(keys
                .iter()
                .map(|key| day.tally.totals.get(key).copied().unwrap_or_default())
                .collect())
        })
    }

    /// After an error the day is read afresh, which also drops a torn line.
    fn with_day<T>(
        &self,
        date: Date,
        work: impl FnOnce(&mut Day) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut open_day = self.open_day.lock();
        let mut day = open_day
            .take()
            .filter(|day| day.date == date)
            .map_or_else(|| Day::open(&self.dir, date), Ok)?;
        work(&mut day).inspect(|_| *open_day = Some(day))
    }
}

fn tally_path(dir: &Path, date: Date) -> PathBuf {
    dir.join(format!("{date}.totals"))
}

impl Day {
    fn open(dir: &Path, date: Date) -> io::Result<Self> {
        let path = dir.join(format!("{date}.jsonl"));
        let (file, length) = lines::open(&path)?;
        let saved = fs::read(tally_path(dir, date))
            .ok()
            .and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let mut tally: Tally =
            saved.filter(|tally: &Tally| tally.length <= length).unwrap_or_default();
        let saved_length = std::mem::replace(&mut tally.length, length);
        lines::read(&file, saved_length, 0, &path, |row| tally.add(&row))?;
        Ok(Self { date, file, tally, saved_length })
    }
}

impl Tally {
    fn add(&mut self, row: &LedgerRow) {
        for key in Scope::DAILY.iter().filter_map(|scope| row.account.key(*scope)) {
            self.totals.entry(key).or_default().add(row);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn totals_are_the_same_from_memory_from_a_saved_tally_and_from_a_damaged_one() {
        let dir = tempfile::tempdir().unwrap();
        let open = || Ledger::new(dir.path().to_owned()).unwrap();
        let row = r#"{"at":"2027-01-02T10:00:00Z","day":"2027-01-02","person":"p","chat":null,"project":"a","job":null,
            "purpose":"turn","model":"m","tokens":{"input":10,"cache_read":100},"dollars":0.5,"ok":true,"miss":null}"#;
        let row: LedgerRow = serde_json::from_str(row).unwrap();
        let spent = |ledger: &Ledger, day| {
            let totals = ledger.totals(day, &["person:p".into()]).unwrap()[0];
            (totals.calls, totals.cost.tokens, totals.cost.dollars)
        };

        let ledger = open();
        (0..3000).for_each(|_| ledger.record(&row).unwrap());
        assert_eq!(spent(&ledger, row.day), (3000, 60_000.0, 1500.0));
        assert_eq!(spent(&ledger, row.day.tomorrow().unwrap()), (0, 0.0, 0.0));
        assert!(tally_path(dir.path(), row.day).exists());
        assert_eq!(spent(&open(), row.day), (3000, 60_000.0, 1500.0));
        fs::write(tally_path(dir.path(), row.day), "{").unwrap();
        assert_eq!(spent(&open(), row.day), (3000, 60_000.0, 1500.0));
    }
}
