use std::{
    io::Write,
    panic::{AssertUnwindSafe, catch_unwind},
};

use anyhow::{Context, Result, ensure};
use encoding_rs::GBK;
use pdf_extract::{Dictionary, Document, Object, PlainTextOutput, Stream};

/// One byte for ASCII and two for the rest, each standing for itself. The library halves the
/// width of a range, so they are written twice as wide.
const MIXED_WIDTHS: &str = "2 begincodespacerange <0000> <0080> <00008140> <0000FEFE> endcodespacerange 1 begincidrange <0000> <FFFF> 0 endcidrange\n";
const AS_UNICODE: &str = "1 beginbfrange <0000> <FFFF> <0000> endbfrange\n";

pub fn write(bytes: &[u8], out: &mut dyn Write) -> Result<()> {
    let mut document = Document::load_mem(bytes).context("it is damaged")?;
    if document.is_encrypted() {
        document.decrypt("").context("it has a password")?;
    }
    document.objects.values_mut().for_each(spell_out_encodings);
    let mut has_text = false;
    for number in document.get_pages().into_keys() {
        let mut text = String::new();
        // The library panics on much that it does not know.
        let read = catch_unwind(AssertUnwindSafe(|| {
            pdf_extract::output_doc_page(&document, &mut PlainTextOutput::new(&mut text), number)
        }));
        let note = match read {
            Ok(Ok(())) if text.trim().is_empty() => " has no text that can be read",
            Ok(Ok(())) => "",
            _ => " could not be read in full",
        };
        writeln!(out, "[Page {number}{note}]")?;
        for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
            has_text = true;
            writeln!(out, "{line}")?;
        }
    }
    ensure!(
        has_text,
        "it holds no text that can be read: it may be a scan, or damaged, or have a password"
    );
    Ok(())
}

/// Chinese documents often name a standard encoding, which the library takes only as a table.
fn spell_out_encodings(object: &mut Object) {
    let Object::Dictionary(font) = object else { return };
    font.iter_mut().for_each(|(_, inner)| spell_out_encodings(inner));
    let name = font
        .get(b"Encoding")
        .and_then(Object::as_name)
        .map(String::from_utf8_lossy)
        .unwrap_or_default()
        .into_owned();
    let table = |text: &str| Object::Stream(Stream::new(Dictionary::new(), text.into()));
    if name.starts_with("Uni") && (name.contains("UCS2") || name.contains("UTF16")) {
        font.set("Encoding", "Identity-H");
        font.set("ToUnicode", table(AS_UNICODE));
    } else if name.starts_with("GB") && name.contains("EUC") {
        font.set("Encoding", table(MIXED_WIDTHS));
        font.set("ToUnicode", table(&gbk_table()));
    }
}

fn gbk_table() -> String {
    let entry = |code: u16| {
        let bytes = code.to_be_bytes();
        let character = GBK.decode_without_bom_handling_and_without_replacement(
            &bytes[usize::from(code < 0x80)..],
        )?;
        Some(format!("<{code:04X}> <{:04X}>\n", character.encode_utf16().next()?))
    };
    let entries: Vec<_> = (0x20..0x80).chain(0x8140..=0xFEFE).filter_map(entry).collect();
    format!("{} beginbfchar\n{}endbfchar\n", entries.len(), entries.concat())
}
