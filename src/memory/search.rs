//! Ranks lines by the query's terms, a rare term counting for more. Chinese has no spaces, so
//! each pair of its characters is a term.

use std::collections::BTreeSet;

use parlor_channel::text::shorten;

use super::{LOGS, Memory, markdown_files, read};

/// The newest logs, up to this much.
const MAX_SEARCHED_BYTES: usize = 8 << 20;
const MAX_TERMS: usize = 32;
const MAX_HITS: usize = 12;
const MAX_HIT_BYTES: usize = 600;
/// What was chosen to be kept outranks what was merely said.
const NOTE_WEIGHT: f64 = 1.5;

impl Memory {
    /// Each with its topic or its day. Among equals, the newest come first.
    pub fn search(&self, query: &str) -> Vec<String> {
        let mut days = markdown_files(&self.0.join(LOGS));
        days.sort_unstable();
        let mut bytes = 0;
        let logs = days.iter().rev().map(|file| {
            (file.file_stem().unwrap_or_default().to_string_lossy().into_owned(), read(file), 1.0)
        });
        let logs = logs.take_while(|(_, text, _)| {
            bytes += text.len();
            bytes - text.len() < MAX_SEARCHED_BYTES
        });
        let sources: Vec<_> = self
            .topics()
            .into_iter()
            .map(|topic| (topic.name, topic.text, NOTE_WEIGHT))
            .chain(logs)
            .collect();

        let (terms, mut lines) = (terms(query), Vec::new());
        for (source, text, weight) in &sources {
            lines.extend(text.lines().rev().map(|line| {
                let searched = format!("{source} {line}").to_lowercase();
                (
                    source,
                    line,
                    *weight,
                    terms.iter().map(|term| searched.contains(term)).collect::<Vec<_>>(),
                )
            }));
        }
        let rarity = |term: usize| {
            (1.0 + lines.len() as f64
                / lines.iter().filter(|(.., has)| has[term]).count().max(1) as f64)
                .ln()
        };
        let rarities: Vec<_> = (0..terms.len()).map(rarity).collect();
        let score = |has: &[bool]| {
            has.iter()
                .zip(&rarities)
                .filter(|(has, _)| **has)
                .map(|(_, rarity)| rarity)
                .sum::<f64>()
        };
        let mut hits: Vec<_> = lines
            .iter()
            .map(|(source, line, weight, has)| (weight * score(has), source, line))
            .filter(|(score, ..)| *score > 0.0)
            .collect();
        hits.sort_by(|a, b| b.0.total_cmp(&a.0));
        hits.iter()
            .take(MAX_HITS)
            .map(|(_, source, line)| {
                format!("({source}) {}", around_first(line.trim_start_matches("- "), &terms))
            })
            .collect()
    }
}

/// Thai and Lao, and the scripts of East Asia.
pub fn is_unspaced(letter: &char) -> bool {
    matches!(letter, '\u{e00}'..='\u{eff}' | '\u{2e80}'..)
}

fn terms(query: &str) -> Vec<String> {
    let mut terms = BTreeSet::new();
    for word in query.to_lowercase().split(|c: char| !c.is_alphanumeric()) {
        for run in
            word.chars().collect::<Vec<_>>().chunk_by(|a, b| is_unspaced(a) == is_unspaced(b))
        {
            terms.extend(
                run.windows(if is_unspaced(&run[0]) { run.len().min(2) } else { run.len() })
                    .map(String::from_iter),
            );
        }
    }
    terms.into_iter().take(MAX_TERMS).collect()
}

fn around_first(line: &str, terms: &[String]) -> String {
    let lower = line.to_ascii_lowercase();
    let first = terms.iter().filter_map(|term| lower.find(term)).min().unwrap_or(0);
    match line.floor_char_boundary(
        first.saturating_sub(MAX_HIT_BYTES / 3).min(line.len().saturating_sub(MAX_HIT_BYTES)),
    ) {
        0 => shorten(line, MAX_HIT_BYTES).into_owned(),
        start => format!("…{}", shorten(&line[start..], MAX_HIT_BYTES)),
    }
}
