//! Turns documents and web pages into text, as a process of its own: it reads a line with the
//! [`Request`] and then the file, and prints the text. It trusts its caller to limit it.

mod html;
mod office;
mod pdf;
mod sheets;

use std::{
    io::{self, BufWriter, Cursor, Read, Write},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use zip::ZipArchive;

pub use self::html::Hit;

pub const SUBCOMMAND: &str = "parse";
const OLD_OFFICE: &[u8] = b"\xd0\xcf\x11\xe0";
/// Of the XML in an Office file, once unpacked.
const MAX_XML_BYTES: u64 = 512 << 20;

type Archive<'a> = ZipArchive<Cursor<&'a [u8]>>;

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// One for which [`is_document`] holds.
    Document,
    Page {
        url: String,
        content_type: String,
    },
    /// A page of results, as a JSON list of [`Hit`]s.
    DuckDuckGo,
}

/// By its first bytes, whatever the file is called.
pub fn is_document(start: &[u8]) -> bool {
    is_pdf(start)
        || [b"PK\x03\x04", b"PK\x05\x06", OLD_OFFICE].iter().any(|magic| start.starts_with(magic))
}

fn is_pdf(start: &[u8]) -> bool {
    start
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(start)
        .trim_ascii_start()
        .starts_with(b"%PDF-")
}

pub fn main() -> ExitCode {
    std::panic::set_hook(Box::new(|_| {
        eprintln!("it is damaged, or uses a feature that is not supported")
    }));
    let mut out = BufWriter::new(io::stdout());
    match serve(&mut out).and_then(|()| Ok(out.flush()?)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn serve(out: &mut dyn Write) -> Result<()> {
    let (mut line, mut bytes) = (String::new(), Vec::new());
    io::stdin().read_line(&mut line)?;
    io::stdin().read_to_end(&mut bytes)?;
    match serde_json::from_str(&line)? {
        Request::Page { url, content_type } => {
            Ok(out.write_all(html::page(&bytes, &url, &content_type)?.as_bytes())?)
        }
        Request::DuckDuckGo => Ok(serde_json::to_writer(out, &html::duckduckgo(&bytes)?)?),
        Request::Document if is_pdf(&bytes) => pdf::write(&bytes, out),
        Request::Document if bytes.starts_with(OLD_OFFICE) => sheets::write(&bytes, out)
            .context("it has a password, or an old Office format of which only XLS is supported"),
        Request::Document => archive(&bytes, out),
    }
}

fn archive(bytes: &[u8], out: &mut dyn Write) -> Result<()> {
    let mut archive = Archive::new(Cursor::new(bytes)).context("it is damaged")?;
    let count = archive.len();
    let describe = |index| {
        let entry = archive.by_index_raw(index)?;
        anyhow::Ok((entry.name()?.into_owned(), entry.size()))
    };
    let entries: Vec<_> = (0..count).map(describe).collect::<Result<_>>()?;
    let has = |name: &str| entries.iter().any(|(known, _)| known == name);
    let xml = entries
        .iter()
        .filter(|(name, _)| name.ends_with(".xml"))
        .fold(0_u64, |sum, (_, size)| sum.saturating_add(*size));
    ensure!(
        !has("[Content_Types].xml") || xml <= MAX_XML_BYTES,
        "it unpacks to over {} MiB",
        MAX_XML_BYTES >> 20
    );
    if has("word/document.xml") {
        return office::document(&mut archive, out);
    } else if has("ppt/presentation.xml") {
        return office::slides(&mut archive, out);
    } else if has("xl/workbook.xml") || has("xl/workbook.bin") {
        return sheets::write(bytes, out);
    }
    writeln!(out, "[A zip archive of {} entries, with their sizes in bytes:]", entries.len())?;
    Ok(entries.iter().try_for_each(|(name, size)| writeln!(out, "{name}\t{size}"))?)
}
