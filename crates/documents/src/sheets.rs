//! Workbooks. A line has its row's number and then its cells from column A, between tabs.

use std::io::{Cursor, Write};

use anyhow::Result;
use calamine::{Data, Reader, Sheets};

pub fn write(bytes: &[u8], out: &mut dyn Write) -> Result<()> {
    let mut workbook = calamine::open_workbook_auto_from_rs(Cursor::new(bytes))?;
    let names = workbook.sheet_names();
    write!(
        out,
        "[Sheets: {}. A row has its number, and its cells from column A.]",
        names.join(", ")
    )?;
    for name in names {
        write!(out, "\n[Sheet {name}]")?;
        let mut last = None;
        let mut put = |(row, column): (u32, u32), text: String| {
            if text.is_empty() {
                return Ok(());
            }
            match last.replace((row, column)) {
                Some((last_row, last_column)) if last_row == row => write!(
                    out,
                    "{}{text}",
                    "\t".repeat(column.saturating_sub(last_column) as usize)
                ),
                _ => write!(out, "\n{}{}{text}", row + 1, "\t".repeat(column as usize + 1)),
            }
        };
        // Cell by cell where that can be done, since a range takes memory for its blanks too.
        if let Sheets::Xlsx(workbook) = &mut workbook {
            // A chart's sheet has no cells.
            let Ok(mut cells) = workbook.worksheet_cells_reader(&name) else { continue };
            while let Some(cell) = cells.next_cell_with_formula()? {
                let value = text(&cell.value.into());
                put(
                    cell.pos,
                    cell.formula
                        .filter(|_| value.is_empty())
                        .map_or(value, |formula| format!("={formula}")),
                )?;
            }
        } else {
            let range = workbook.worksheet_range(&name)?;
            let (top, left) = range.start().unwrap_or_default();
            range.used_cells().try_for_each(|(row, column, cell)| {
                put((top + row as u32, left + column as u32), text(cell))
            })?;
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
