//! The config's text: parsing, `${VAR}`, and errors that say where the mistake is.
//!
//! Errors never quote a line, which may hold a secret.

use std::{fmt::Display, ops::Range, path::Path};

use anyhow::{Context, Error, Result, anyhow};
use serde::de::DeserializeOwned;
use toml::{
    Spanned,
    de::{DeTable, DeValue, Deserializer},
};

pub fn read(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

pub struct Source<'a> {
    /// `None` when the text was made from the environment.
    pub file: Option<&'a Path>,
    text: &'a str,
    root: DeTable<'a>,
}

impl<'a> Source<'a> {
    pub fn parse(file: Option<&'a Path>, text: &'a str) -> Result<Self> {
        let mut source = Self { file, text, root: DeTable::new() };
        let root = DeTable::parse(text)
            .map_err(|error| source.report(error.span(), &[], error.message()))?;
        source.root = root.into_inner();
        let mut expanded = source.root.clone();
        for (_, value) in expanded.iter_mut() {
            expand_variables(value)
                .map_err(|(span, problem)| source.error_within(Some(span), problem))?;
        }
        Ok(Self { root: expanded, ..source })
    }

    /// Reads the `wanted` keys of the table at `path`. A misspelt key may also have meant one of
    /// `other_keys`.
    pub fn read<T: DeserializeOwned>(
        &self,
        path: &[&str],
        wanted: impl Fn(&str) -> bool,
        other_keys: &[&str],
    ) -> Result<T> {
        let (span, table) = self.descend(path);
        let entries = table.into_iter().flatten().filter(|(key, _)| wanted(key.get_ref()));
        let table: DeTable<'_> = entries.map(|(key, value)| (key.clone(), value.clone())).collect();
        T::deserialize(Deserializer::from(Spanned::new(span.clone().unwrap_or_default(), table)))
            .map_err(|error| {
                let problem = explain(error.message(), other_keys);
                match error.span() {
                    Some(inner) if Some(&inner) != span.as_ref() => {
                        self.error_within(Some(inner), problem)
                    }
                    _ => self.error(path, problem),
                }
            })
    }

    /// A mistake in the key at `path`, which need not be present.
    pub fn error(&self, path: &[&str], problem: impl Display) -> Error {
        self.report(self.descend(path).0, path, problem)
    }

    /// The span of the deepest key along `path` that exists, and the table at its end.
    fn descend(&self, path: &[&str]) -> (Option<Range<usize>>, Option<&DeTable<'a>>) {
        path.iter().fold((None, Some(&self.root)), |(span, table), name| {
            match table.and_then(|table| table.get_key_value(*name)) {
                Some((key, value)) => (Some(key.span()), value.get_ref().as_table()),
                None => (span, None),
            }
        })
    }

    fn error_within(&self, span: Option<Range<usize>>, problem: impl Display) -> Error {
        let path = span.as_ref().and_then(|span| path_to(&self.root, span)).unwrap_or_default();
        self.report(span, &path, problem)
    }

    fn report(&self, span: Option<Range<usize>>, path: &[&str], problem: impl Display) -> Error {
        let before = span.and_then(|span| self.text.get(..span.start));
        let place = match (self.file, before) {
            (Some(file), Some(before)) => {
                format!("{}:{}", file.display(), before.matches('\n').count() + 1)
            }
            _ => "the environment".to_owned(),
        };
        let key = if path.is_empty() { String::new() } else { format!("{}: ", path.join(".")) };
        anyhow!("{place}: {key}{}", self.unexpand(problem.to_string()))
    }

    /// Puts each `${NAME}` back in place of its value, which may be a secret in the wrong key.
    fn unexpand(&self, problem: String) -> String {
        let names = self.text.split("${").skip(1).filter_map(|rest| rest.split_once('}'));
        names.fold(problem, |problem, (name, _)| match std::env::var(name) {
            Ok(value) if value.len() >= 8 => problem.replace(&value, &format!("${{{name}}}")),
            _ => problem,
        })
    }
}

/// The innermost key whose name or value covers `span`.
fn path_to<'t>(table: &'t DeTable<'_>, span: &Range<usize>) -> Option<Vec<&'t str>> {
    let covers = |outer: Range<usize>| outer.start <= span.start && span.end <= outer.end;
    let nested = table.iter().find_map(|(key, value)| {
        let inner = path_to(value.get_ref().as_table()?, span)?;
        Some([&[key.get_ref().as_ref()], inner.as_slice()].concat())
    });
    nested.or_else(|| {
        let (key, _) =
            table.iter().find(|(key, value)| covers(key.span()) || covers(value.span()))?;
        Some(vec![key.get_ref().as_ref()])
    })
}

fn expand_variables(value: &mut Spanned<DeValue<'_>>) -> Result<(), (Range<usize>, String)> {
    let span = value.span();
    match value.get_mut() {
        DeValue::String(text) => {
            *text = expand(text, |name| std::env::var(name).ok())
                .map_err(|problem| (span, problem))?
                .into()
        }
        DeValue::Array(items) => items.iter_mut().try_for_each(expand_variables)?,
        DeValue::Table(table) => {
            table.iter_mut().try_for_each(|(_, value)| expand_variables(value))?
        }
        _ => {}
    }
    Ok(())
}

/// Replaces each `${NAME}`. `$${` stands for a plain `${`.
pub fn expand(mut text: &str, variable: impl Fn(&str) -> Option<String>) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once("${") {
        expanded += before;
        if before.ends_with('$') {
            expanded.push('{');
            text = after;
            continue;
        }
        let (name, rest) = after.split_once('}').ok_or("`${` has no closing `}`")?;
        expanded += &variable(name).ok_or_else(|| format!("the variable {name} is not set"))?;
        text = rest;
    }
    Ok(expanded + text)
}

/// Rewords serde's complaints about names, which it puts in backticks, and drops quoted values.
fn explain(message: &str, other_keys: &[&str]) -> String {
    let mut names = message.split('`').skip(1).step_by(2);
    match (message.split(" `").next(), names.next()) {
        (Some("unknown field"), Some(name)) => {
            unknown("key", name, names.chain(other_keys.iter().copied()))
        }
        (Some("unknown variant"), Some(name)) => unknown("value", name, names),
        (Some("missing field"), Some(name)) => format!("`{name}` is missing"),
        _ => match (message.split_once(" \""), message.rsplit_once('"')) {
            (Some((before, _quoted)), Some((_, after))) if before.starts_with("invalid") => {
                format!("{before}{after}")
            }
            _ => message.to_owned(),
        },
    }
}

/// Suggests the closest of the known names, or else lists them.
pub fn unknown<'n>(what: &str, name: &str, known: impl IntoIterator<Item = &'n str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    let name = name.to_lowercase();
    let likeness = |candidate: &str| {
        let contained = name.contains(candidate) || candidate.contains(&name);
        strsim::normalized_damerau_levenshtein(&name, candidate) + if contained { 0.3 } else { 0.0 }
    };
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(closest) if likeness(closest) >= 0.55 => {
            format!("unknown {what}; did you mean `{closest}`?")
        }
        _ => format!("unknown {what}; expected one of: {}", known.join(", ")),
    }
}
