//! CSV files, which people open in spreadsheets.

use std::borrow::Cow;
use std::io::{self, Write};

/// Where a spreadsheet may begin a new cell, whatever separator the file has.
const CELL_BREAKS: [char; 4] = [';', '\t', '\r', '\n'];

/// With so many it is an IP address or a UID, and no date.
const DOTS_OF_AN_ADDRESS: usize = 3;

pub struct Sheet<W: Write>(csv::Writer<W>);

impl<W: Write> Sheet<W> {
    pub fn begin(mut out: W, columns: &[&str]) -> io::Result<Self> {
        // Without the mark, Excel reads UTF-8 in the machine's code page.
        out.write_all("\u{feff}".as_bytes())?;
        // Quoted, since a spreadsheet may split at semicolons.
        let writer =
            csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(out);
        let mut sheet = Self(writer);
        sheet.row(columns).map(|()| sheet)
    }

    /// For programs that read it as plain UTF-8, and would take the mark for part of a name.
    pub fn begin_unmarked(out: W, columns: &[&str]) -> io::Result<Self> {
        let mut sheet = Self(csv::Writer::from_writer(out));
        sheet.row(columns).map(|()| sheet)
    }

    pub fn row(&mut self, cells: &[impl AsRef<[u8]>]) -> io::Result<()> {
        self.0.write_record(cells).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(cause) => cause,
            other => io::Error::other(format!("{other:?}")),
        })
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.0.flush()
    }
}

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

/// Puts an apostrophe before what a spreadsheet would take for a formula, a number or a date.
pub fn identifier(value: &str) -> String {
    let value = value.replace(char::is_control, "\u{fffd}");
    let is_numeric = value.starts_with(|it: char| it.is_ascii_digit())
        && value.chars().all(|it| it.is_ascii_digit() || " ,:/-+%eE.".contains(it))
        && value.matches('.').count() < DOTS_OF_AN_ADDRESS;
    if is_numeric { format!("'{value}") } else { text(&value).into() }
}
