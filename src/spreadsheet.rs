//! Text for CSV files, which people open in spreadsheets.

use std::borrow::Cow;

/// Text that a spreadsheet would take for a formula gets an apostrophe before it.
pub fn text(cell: &str) -> Cow<'_, str> {
    match cell.trim_start().starts_with(['=', '+', '-', '@']) || cell.starts_with(['\t', '\r']) {
        true => format!("'{cell}").into(),
        false => cell.into(),
    }
}
