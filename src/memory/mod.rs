//! What is kept beyond a conversation, as Markdown that people can edit: a file of notes for each
//! topic, and a log for each day. All of it blocks.
//!
//! The folder follows from who is asking and where, and no command can reach it.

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

use crate::{disk, ids};

const LOGS: &str = "daily";
const PREVIOUS: &str = "previous";
/// Changes whenever something is forgotten.
const GENERATION: &str = "generation";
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

    pub fn generation(&self) -> String {
        read(&self.0.join(GENERATION))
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
            append(
                &self.0.join(PREVIOUS).join(format!("{}.md", slug(topic))),
                &format!("# Until {:.0}\n{old}\n", Timestamp::now()),
            )?
            .sync_data()?;
        }
        self.replace(&file, &(redact(text.trim().to_owned()) + "\n"))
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

    /// Removes the topic of this name, and every line with these words. Returns how many lines went.
    pub fn forget(&self, words: &str) -> Result<usize> {
        let (_alone, words, mut count) = (WRITING.lock(), words.to_lowercase(), 0);
        for file in [self.0.clone(), self.0.join(LOGS), self.0.join(PREVIOUS)]
            .iter()
            .flat_map(|folder| markdown_files(folder))
        {
            let (text, is_named) = (
                read(&file),
                file.file_stem().is_some_and(|name| slug(&name.to_string_lossy()) == slug(&words)),
            );
            let (gone, kept): (Vec<_>, Vec<_>) = text
                .split_inclusive('\n')
                .partition(|line| is_named || line.to_lowercase().contains(&words));
            count += gone.len();
            if kept.is_empty() {
                fs::remove_file(&file)?;
            } else if !gone.is_empty() {
                self.replace(&file, &kept.concat())?;
            }
        }
        self.replace(&self.0.join(GENERATION), &ids::random_code(8)?).and(Ok(count))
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

    fn replace(&self, file: &Path, text: &str) -> Result<()> {
        disk::replace(&disk::make_dir(&self.0)?, file.strip_prefix(&self.0)?, text.as_bytes(), None)
    }
}

fn slug(name: &str) -> String {
    name.to_lowercase()
        .split(|c: char| !c.is_alphanumeric())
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
