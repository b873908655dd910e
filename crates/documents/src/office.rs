//! DOCX and PPTX. Their XML gives paragraphs, runs of text and tables the same local names.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Write},
};

use anyhow::{Context, Result};
use quick_xml::{
    Reader,
    escape::unescape,
    events::{BytesStart, Event},
};
use serde::Deserialize;

use crate::Archive;

#[derive(Deserialize)]
struct Relationships {
    #[serde(rename = "Relationship", default)]
    all: Vec<Relationship>,
}

#[derive(Deserialize)]
struct Relationship {
    #[serde(rename = "@Id")]
    id: String,
    #[serde(rename = "@Target")]
    target: String,
}

/// What a paragraph starts with, by the id of its style.
type Markers = HashMap<String, String>;

pub fn document(archive: &mut Archive<'_>, out: &mut dyn Write) -> Result<()> {
    let headings = heading_styles(archive).unwrap_or_default();
    write_text(part(archive, "word/document.xml")?, &headings, out)?;
    for (name, heading) in [("word/footnotes.xml", "Footnotes"), ("word/comments.xml", "Comments")]
    {
        write_section(archive, name, heading, out)?;
    }
    Ok(())
}

/// In the order of the show, which need not be that of their names.
pub fn slides(archive: &mut Archive<'_>, out: &mut dyn Write) -> Result<()> {
    let (mut ids, mut buffer) = (Vec::new(), Vec::new());
    let mut reader = Reader::from_reader(part(archive, "ppt/presentation.xml")?);
    loop {
        match reader.read_event_into(&mut buffer)? {
            Event::Start(tag) | Event::Empty(tag) if tag.local_name().as_ref() == "sldId" => {
                ids.extend(attribute(&tag, "r:id"))
            }
            Event::Eof => break,
            _ => buffer.clear(),
        }
    }
    drop(reader);
    let slides = related(archive, "ppt/_rels/presentation.xml.rels")?;
    for (number, slide) in (1..).zip(ids.iter().filter_map(|id| slides.get(id))) {
        writeln!(out, "[Slide {number}]")?;
        write_text(part(archive, &format!("ppt/slides/{slide}"))?, &Markers::new(), out)?;
        let others =
            related(archive, &format!("ppt/slides/_rels/{slide}.rels")).unwrap_or_default();
        for notes in others.values().filter(|name| name.starts_with("notesSlide")) {
            write_section(archive, &format!("ppt/notesSlides/{notes}"), "Notes", out)?;
        }
    }
    Ok(())
}

fn part<'a>(archive: &'a mut Archive<'_>, name: &str) -> Result<impl BufRead + 'a> {
    Ok(BufReader::new(archive.by_name(name).with_context(|| format!("it lacks {name}"))?))
}

/// The names of the parts that a part refers to, by id.
fn related(archive: &mut Archive<'_>, name: &str) -> Result<HashMap<String, String>> {
    let Relationships { all } = quick_xml::de::from_reader(part(archive, name)?)?;
    Ok(all
        .into_iter()
        .map(|Relationship { id, target }| {
            (id, target.rsplit('/').next().unwrap_or_default().to_owned())
        })
        .collect())
}

/// Nothing, if the part is absent or blank.
fn write_section(
    archive: &mut Archive<'_>,
    name: &str,
    heading: &str,
    out: &mut dyn Write,
) -> Result<()> {
    let mut text = Vec::new();
    part(archive, name).ok().map(|xml| write_text(xml, &Markers::new(), &mut text)).transpose()?;
    if !text.is_empty() {
        write!(out, "[{heading}]\n{}", String::from_utf8_lossy(&text))?;
    }
    Ok(())
}

fn attribute(tag: &BytesStart<'_>, name: &str) -> Option<String> {
    Some(tag.try_get_attribute(name).ok()??.value.into_owned())
}

/// A style's id depends on Word's language, and its name does not.
fn heading_styles(archive: &mut Archive<'_>) -> Result<Markers> {
    let (mut reader, mut buffer) =
        (Reader::from_reader(part(archive, "word/styles.xml")?), Vec::new());
    let (mut markers, mut id) = (Markers::new(), None);
    loop {
        match reader.read_event_into(&mut buffer)? {
            Event::Start(tag) if tag.local_name().as_ref() == "style" => {
                id = attribute(&tag, "w:styleId")
            }
            Event::Empty(tag) if tag.local_name().as_ref() == "name" => {
                markers.extend(id.take().zip(
                    attribute(&tag, "w:val").and_then(|name| marker_for(&name.to_lowercase())),
                ));
            }
            Event::Eof => return Ok(markers),
            _ => buffer.clear(),
        }
    }
}

fn marker_for(style: &str) -> Option<String> {
    match style.split(' ').collect::<Vec<_>>()[..] {
        ["heading", level] => Some("#".repeat(level.parse::<usize>().ok()?.min(6)) + " "),
        ["title"] => Some("# ".into()),
        ["list", "bullet" | "number", ..] => Some("- ".into()),
        _ => None,
    }
}

/// A paragraph, or a row of a table, as far as it has been read.
#[derive(Default)]
struct Line {
    marker: String,
    text: String,
    open_rows: usize,
    /// Further columns that the current cell covers.
    spanned: usize,
    /// What the current run stands between, where bare text would mislead: 10⁶ is not 106.
    wrapping: (&'static str, &'static str),
}

impl Line {
    fn open(&mut self, tag: &BytesStart<'_>, markers: &Markers) {
        let value = || attribute(tag, "w:val").unwrap_or_default();
        let is_set = |name| {
            attribute(tag, name).is_some_and(|value| {
                !["0", "noStrike"].contains(&&*value) && !value.starts_with('-')
            })
        };
        match tag.local_name().as_ref() {
            "r" => self.wrapping = ("", ""),
            "tr" => self.open_rows += 1,
            "tc" => self.text += "| ",
            "gridSpan" => {
                self.spanned =
                    value().parse::<usize>().map_or(0, |columns| columns.clamp(1, 64) - 1)
            }
            "pStyle" => self.marker = markers.get(&value()).cloned().unwrap_or_default(),
            "numPr" if self.marker.is_empty() => self.marker = "- ".into(),
            "vertAlign" if value() == "superscript" => self.wrapping = ("^", ""),
            "strike" | "dstrike" if !["0", "false"].contains(&&*value()) => {
                self.wrapping = ("~~", "~~")
            }
            "rPr" if is_set("baseline") => self.wrapping = ("^", ""),
            "rPr" if is_set("strike") => self.wrapping = ("~~", "~~"),
            "den" => self.text.push('/'),
            "sup" => self.text.push('^'),
            "tab" => self.text.push('\t'),
            "br" | "cr" => self.text.push(if self.open_rows > 0 { ' ' } else { '\n' }),
            "noBreakHyphen" => self.text.push('-'),
            _ => {}
        }
    }

    fn close(&mut self, name: &str, out: &mut dyn Write) -> Result<()> {
        match name {
            "t" => self.text += self.wrapping.1,
            "tc" => self.text += &"| ".repeat(std::mem::take(&mut self.spanned)),
            "p" if self.open_rows > 0 => self.text.push(' '),
            "tr" if self.open_rows > 1 => self.open_rows -= 1,
            "p" | "tr" => match std::mem::take(self) {
                Self { text, .. } if text.trim().is_empty() => {}
                Self { text, open_rows: 1.., .. } => writeln!(out, "{text}|")?,
                Self { marker, text, .. } => writeln!(out, "{marker}{text}")?,
            },
            _ => {}
        }
        Ok(())
    }
}

fn write_text(xml: impl BufRead, markers: &Markers, out: &mut dyn Write) -> Result<()> {
    let (mut reader, mut buffer) = (Reader::from_reader(xml), Vec::new());
    let (mut line, mut in_text) = (Line::default(), false);
    loop {
        buffer.clear();
        match reader.read_event_into(&mut buffer)? {
            Event::Start(tag) => match tag.local_name().as_ref() {
                "t" => (in_text, line.text) = (true, line.text + line.wrapping.0),
                // These repeat text that stands elsewhere, or hold tab stops.
                "Fallback" | "moveFrom" | "tabs" | "tabLst" => {
                    reader.read_to_end_into(tag.name(), &mut Vec::new()).map(drop)?
                }
                _ => line.open(&tag, markers),
            },
            Event::Empty(tag) if tag.local_name().as_ref() == "chart" => {
                writeln!(out, "[A chart]")?
            }
            Event::Empty(tag) => line.open(&tag, markers),
            Event::Text(text) if in_text => line.text += &text,
            Event::GeneralRef(name) if in_text => line.text += &unescape(&format!("&{};", &*name))?,
            Event::End(tag) => {
                in_text = false;
                line.close(tag.local_name().as_ref(), out)?;
            }
            Event::Eof => return Ok(()),
            _ => {}
        }
    }
}
