//! Text for CSV files, which people open in spreadsheets.

use std::borrow::Cow;

/// Where a spreadsheet may begin a new cell, whatever separator the file has.
const CELL_BREAKS: [char; 4] = [';', '\t', '\r', '\n'];

/// Text that a spreadsheet would take for a formula gets an apostrophe before it.
pub fn text(cell: &str) -> Cow<'_, str> {
    let is_formula = |part: &str| {
        part.trim_start_matches(|it: char| it.is_whitespace() || it == '"')
            .starts_with(['=', '+', '-', '@'])
    };
    let parts = cell.split_inclusive(CELL_BREAKS);
    if !parts.clone().any(is_formula) && !cell.starts_with(['\t', '\r']) {
        return cell.into();
    }
    let mut safe = String::new();
    for part in parts {
        if is_formula(part) || (safe.is_empty() && part.starts_with(['\t', '\r'])) {
            safe.push('\'');
        }
        safe += part;
    }
    safe.into()
}
