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

use super::child::Archive;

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

pub fn document(archive: &mut Archive<'_>, out: &mut dyn Write) -> Result<()> {
    write_text(part(archive, "word/document.xml")?, out)?;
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
        write_text(part(archive, &format!("ppt/slides/{slide}"))?, out)?;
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
    part(archive, name).ok().map(|xml| write_text(xml, &mut text)).transpose()?;
    if !text.is_empty() {
        write!(out, "[{heading}]\n{}", String::from_utf8_lossy(&text))?;
    }
    Ok(())
}

fn attribute(tag: &BytesStart<'_>, name: &str) -> Option<String> {
    Some(tag.try_get_attribute(name).ok()??.value.into_owned())
}

/// A line for each paragraph, and for each row of a table.
fn write_text(xml: impl BufRead, out: &mut dyn Write) -> Result<()> {
    let (mut reader, mut buffer, mut line) = (Reader::from_reader(xml), Vec::new(), String::new());
    let (mut in_text, mut open_rows, mut marker) = (false, 0, String::new());
    loop {
        buffer.clear();
        match reader.read_event_into(&mut buffer)? {
            Event::Start(tag) => match tag.local_name().as_ref() {
                "t" => in_text = true,
                "tr" => open_rows += 1,
                "tc" => line += "| ",
                "numPr" if marker.is_empty() => marker = "- ".into(),
                // These repeat text that stands elsewhere, or hold tab stops.
                "Fallback" | "moveFrom" | "tabs" | "tabLst" => {
                    reader.read_to_end_into(tag.name(), &mut Vec::new()).map(drop)?
                }
                "br" => line.push(' '),
                _ => {}
            },
            Event::Empty(tag) => match tag.local_name().as_ref() {
                "tab" => line.push('\t'),
                "br" | "cr" => line.push(if open_rows > 0 { ' ' } else { '\n' }),
                "noBreakHyphen" => line.push('-'),
                "pStyle" => marker = marker_for(&attribute(&tag, "w:val").unwrap_or_default()),
                _ => {}
            },
            Event::Text(text) if in_text => line += &text,
            Event::GeneralRef(name) if in_text => line += &unescape(&format!("&{};", &*name))?,
            Event::End(tag) => match tag.local_name().as_ref() {
                "t" => in_text = false,
                "p" if open_rows > 0 => line.push(' '),
                "tr" if open_rows > 1 => open_rows -= 1,
                end @ ("p" | "tr") => {
                    let (start, end) = if end == "tr" { ("", "|") } else { (marker.as_str(), "") };
                    if !line.trim().is_empty() {
                        writeln!(out, "{start}{line}{end}")?;
                    }
                    (line, marker, open_rows) = Default::default();
                }
                _ => {}
            },
            Event::Eof => return Ok(()),
            _ => {}
        }
    }
}

fn marker_for(style: &str) -> String {
    match style.strip_prefix("Heading").and_then(|level| level.parse::<usize>().ok()) {
        Some(level) => "#".repeat(level.min(6)) + " ",
        None if style == "Title" => "# ".into(),
        None if style.starts_with("ListBullet") || style.starts_with("ListNumber") => "- ".into(),
        None => String::new(),
    }
}
