//! Workbooks, as rows of cells between tabs.

use std::io::{Cursor, Write};

use anyhow::Result;
use calamine::{Data, Reader};

pub fn write(bytes: &[u8], out: &mut dyn Write) -> Result<()> {
    let mut workbook = calamine::open_workbook_auto_from_rs(Cursor::new(bytes))?;
    for name in workbook.sheet_names() {
        let cells = workbook.worksheet_range(&name)?;
        writeln!(out, "[Sheet {name}]")?;
        for row in cells.rows().filter(|row| row.iter().any(|cell| *cell != Data::Empty)) {
            writeln!(out, "{}", row.iter().map(text).collect::<Vec<_>>().join("\t").trim_end())?;
        }
    }
    Ok(())
}

fn text(cell: &Data) -> String {
    match cell {
        Data::DateTime(time) if time.is_duration() || time.as_f64() < 1.0 => {
            let seconds = (time.as_f64() * 86_400.0).round() as i64;
            format!("{}:{:02}:{:02}", seconds / 3600, seconds.abs() / 60 % 60, seconds.abs() % 60)
        }
        Data::DateTime(time) => {
            let (year, month, day, hour, minute, second, _) = time.to_ymd_hms_milli();
            format!("{year}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}")
                .replace(" 00:00:00", "")
        }
        other => other.to_string().replace(['\t', '\n', '\r'], " "),
    }
}
