//! Removing what was kept. The lines that stay keep their exact bytes.

use std::{fs, path::Path};

use anyhow::Result;
use jiff::Timestamp;

use super::{
    FORGOTTEN_AT, LOGS, Memory, PREVIOUS, WRITING, markdown_files, read, search::is_unspaced, slug,
};

impl Memory {
    /// Removes the topic of this name or, with none, the notes with these words; and such lines of
    /// the logs. Blank words remove everything. Returns how many lines went.
    pub fn forget(&self, words: &str) -> Result<usize> {
        let (_alone, words, mut count) = (WRITING.lock(), words.to_lowercase(), 0);
        let is_topic = self.topic(&words).is_some();
        let is_named = |file: &Path| {
            file.file_stem().is_some_and(|name| slug(&name.to_string_lossy()) == slug(&words))
        };
        let has_words =
            |line: &[u8]| mentions(&String::from_utf8_lossy(line).to_lowercase(), &words);

        for file in
            markdown_files(&self.0).into_iter().chain(markdown_files(&self.0.join(PREVIOUS)))
        {
            count +=
                self.remove_lines(&file, |line| is_named(&file) || (!is_topic && has_words(line)))?;
        }
        for file in markdown_files(&self.0.join(LOGS)) {
            count += self.remove_lines(&file, has_words)?;
        }
        let now = Timestamp::now().to_string();
        self.replace(&self.0.join(FORGOTTEN_AT), now.as_bytes()).and(Ok(count))
    }

    pub fn last_forgot_at(&self) -> Option<Timestamp> {
        read(&self.0.join(FORGOTTEN_AT)).parse().ok()
    }

    fn remove_lines(&self, file: &Path, must_go: impl Fn(&[u8]) -> bool) -> Result<usize> {
        let bytes = fs::read(file)?;
        let (gone, kept): (Vec<_>, Vec<_>) =
            bytes.split_inclusive(|byte| *byte == b'\n').partition(|line| must_go(line));
        if kept.is_empty() {
            fs::remove_file(file)?;
        } else if !gone.is_empty() {
            self.replace(file, &kept.concat())?;
        }
        Ok(gone.len())
    }
}

/// As whole words, where the script has them: `ai` is not in `train`.
fn mentions(line: &str, words: &str) -> bool {
    let is_letter = |c: char| c.is_alphanumeric() && !is_unspaced(&c);
    let joins = |left: &str, right: &str| left.ends_with(is_letter) && right.starts_with(is_letter);
    line.match_indices(words)
        .any(|(at, _)| !joins(&line[..at], words) && !joins(words, &line[at + words.len()..]))
}
