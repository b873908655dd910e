//! What is kept beyond a conversation, as Markdown that people can edit: a file of notes for each
//! topic, and a log for each day. All of it blocks.
//!
//! The folder follows from who is asking and where, and no command can reach it.

mod forgetting;
mod search;

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use jiff::{Timestamp, tz::TimeZone};
use parking_lot::Mutex;
use parlor_channel::{redact, text::shorten};

use crate::disk;

const LOGS: &str = "daily";
const PREVIOUS: &str = "previous";
const FORGOTTEN_AT: &str = "forgotten-at";
const MAX_TOPICS: usize = 200;
const MAX_TOPIC_NAME_BYTES: usize = 48;
const MAX_TOPIC_BYTES: usize = 32_000;
const MAX_LOGGED_BYTES: usize = 2000;
const MAX_INDEX_BYTES: usize = 1200;

static WRITING: Mutex<()> = Mutex::new(());

/// One audience's, or one project's.
#[derive(Clone)]
pub struct Memory(pub PathBuf);

pub struct Topic {
    pub name: String,
    pub text: String,
    file: PathBuf,
}

impl Memory {
    /// The most recently changed first.
    pub fn topics(&self) -> Vec<Topic> {
        let mut files = markdown_files(&self.0);
        files.sort_by_cached_key(|file| {
            std::cmp::Reverse(fs::metadata(file).and_then(|file| file.modified()).ok())
        });
        let topic = |file: PathBuf| Topic {
            name: file.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
            text: read(&file),
            file,
        };
        files.into_iter().map(topic).collect()
    }

    pub fn topic(&self, name: &str) -> Option<Topic> {
        self.topics().into_iter().find(|topic| slug(&topic.name) == slug(name))
    }

    /// For the prompt: each topic with the start of its latest line.
    pub fn index(&self, prefix: &str) -> Vec<String> {
        let (topics, mut room) = (self.topics(), MAX_INDEX_BYTES);
        let line = |topic: &Topic| {
            format!(
                "- {prefix}{}: {}",
                topic.name,
                shorten(
                    topic
                        .text
                        .trim_end()
                        .lines()
                        .last()
                        .unwrap_or_default()
                        .trim_start_matches("- "),
                    100
                )
            )
        };
        let fits =
            |line: &String| room.checked_sub(line.len()).inspect(|rest| room = *rest).is_some();
        let mut lines: Vec<_> = topics.iter().map(line).take_while(fits).collect();
        lines.extend(
            (lines.len() < topics.len())
                .then(|| format!("- And {} more topics.", topics.len() - lines.len())),
        );
        lines
    }

    /// Only appends, so that it can undo nobody's edit. Returns the topic's size in bytes.
    pub fn add(&self, topic: &str, note: &str) -> Result<usize> {
        let (_alone, note) = (WRITING.lock(), one_line(note));
        let (file, text) = self.open_topic(topic)?;
        if text.lines().any(|line| line.trim_start_matches("- ") == note) {
            return Ok(text.len());
        }
        let line = format!(
            "{}- {note}\n",
            if text.is_empty() || text.ends_with('\n') { "" } else { "\n" }
        );
        ensure!(
            text.len() + line.len() <= MAX_TOPIC_BYTES,
            "The topic would be over {MAX_TOPIC_BYTES} bytes. Rewrite it, or use another."
        );
        append(&file, &line)?.sync_data()?;
        Ok(text.len() + line.len())
    }

    pub fn rewrite(&self, topic: &str, text: &str) -> Result<()> {
        ensure!(text.len() <= MAX_TOPIC_BYTES, "A topic holds at most {MAX_TOPIC_BYTES} bytes.");
        let _alone = WRITING.lock();
        let (file, old) = self.open_topic(topic)?;
        if !old.is_empty() {
            let heading = format!("\n# Until {:.0}\n", Timestamp::now());
            let mut backup =
                append(&self.0.join(PREVIOUS).join(format!("{}.md", slug(topic))), &heading)?;
            io::copy(&mut File::open(&file)?, &mut backup)?;
            backup.sync_data()?;
        }
        self.replace(&file, (redact(text.trim().to_owned()) + "\n").as_bytes())
    }

    pub fn log(&self, at: Timestamp, request: &str, answer: &str) -> io::Result<()> {
        let (day, brief) = (at.to_zoned_datetime(TimeZone::system()).date(), |text| {
            shorten(&one_line(text), MAX_LOGGED_BYTES).into_owned()
        });
        append(
            &self.0.join(LOGS).join(format!("{day}.md")),
            &format!("- {} → {}\n", brief(request), brief(answer)),
        )
        .map(drop)
    }

    fn open_topic(&self, name: &str) -> Result<(PathBuf, String)> {
        ensure!(
            !slug(name).is_empty() && name.len() <= MAX_TOPIC_NAME_BYTES,
            "A topic's name is a word or two."
        );
        if let Some(Topic { file, text, .. }) = self.topic(name) {
            return Ok((file, text));
        }
        ensure!(
            markdown_files(&self.0).len() < MAX_TOPICS,
            "There are {MAX_TOPICS} topics already. Use one of them."
        );
        Ok((self.0.join(format!("{}.md", slug(name))), String::new()))
    }

    fn replace(&self, file: &Path, bytes: &[u8]) -> Result<()> {
        disk::replace(&disk::make_dir(&self.0)?, file.strip_prefix(&self.0)?, bytes, None)
    }
}

fn slug(name: &str) -> String {
    name.to_lowercase()
        .split(|c: char| !c.is_alphanumeric() && !"+#".contains(c))
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join("-")
}

fn one_line(text: &str) -> String {
    redact(text.split_whitespace().collect::<Vec<_>>().join(" "))
}

fn markdown_files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths
        .filter(|path| {
            path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("md"))
        })
        .collect()
}

fn read(file: &Path) -> String {
    redact(
        String::from_utf8_lossy(&fs::read(file).unwrap_or_default())
            .trim_start_matches('\u{feff}')
            .to_owned(),
    )
}

fn append(file: &Path, text: &str) -> io::Result<File> {
    file.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut file = File::options().create(true).append(true).open(file)?;
    file.write_all(text.as_bytes()).and(Ok(file))
}
