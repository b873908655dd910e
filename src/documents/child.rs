//! The parser's own process. It reads a line with the [`Request`] and then the file, and prints text.

use std::{
    io::{self, BufWriter, Cursor, Read, Write},
    process::ExitCode,
};

use anyhow::{Context, Result, bail, ensure};
use zip::ZipArchive;

use super::{Request, html, office, sheets};

pub const SUBCOMMAND: &str = "parse";
pub(super) const PDF: &[u8] = b"%PDF-";
pub(super) const ZIP: &[u8] = b"PK\x03\x04";
pub(super) const EMPTY_ZIP: &[u8] = b"PK\x05\x06";
pub(super) const OLD_OFFICE: &[u8] = b"\xd0\xcf\x11\xe0";
/// Of the XML in an Office file, once unpacked.
const MAX_XML_BYTES: u64 = 512 << 20;

pub(super) type Archive<'a> = ZipArchive<Cursor<&'a [u8]>>;

pub fn main() -> ExitCode {
    // The PDF library panics on much that it does not know.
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
        Request::Document if bytes.starts_with(PDF) => pdf(&bytes, out),
        Request::Document if bytes.starts_with(OLD_OFFICE) => sheets::write(&bytes, out)
            .context("it has a password, or an old Office format of which only XLS is supported"),
        Request::Document => archive(&bytes, out),
    }
}

fn pdf(bytes: &[u8], out: &mut dyn Write) -> Result<()> {
    let pages = pdf_extract::extract_text_from_mem_by_pages(bytes)
        .context("it is damaged, or has a password")?;
    ensure!(
        pages.iter().any(|page| !page.trim().is_empty()),
        "it holds no text that can be read, and may be a scan"
    );
    for (number, page) in (1..).zip(pages) {
        writeln!(out, "[Page {number}]")?;
        page.lines()
            .map(str::trim)
            .filter(|line| !line.is_empty())
            .try_for_each(|line| writeln!(out, "{line}"))?;
    }
    Ok(())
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
    match () {
        () if !has("[Content_Types].xml") => {}
        () if xml > MAX_XML_BYTES => bail!("it unpacks to over {} MiB", MAX_XML_BYTES >> 20),
        () if has("word/document.xml") => return office::document(&mut archive, out),
        () if has("ppt/presentation.xml") => return office::slides(&mut archive, out),
        () if has("xl/workbook.xml") || has("xl/workbook.bin") => return sheets::write(bytes, out),
        () => {}
    }
    writeln!(out, "[A zip archive of {} entries, with their sizes in bytes:]", entries.len())?;
    Ok(entries.iter().try_for_each(|(name, size)| writeln!(out, "{name}\t{size}"))?)
}
