//! CSV whose text stays text in a spreadsheet.

use std::io::{self, Write};

use crate::spreadsheet;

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

/// Puts an apostrophe before what a spreadsheet would take for a formula, a number or a date.
pub fn text(value: &str) -> String {
    let value = value.replace(char::is_control, "\u{fffd}");
    let is_numeric = value.starts_with(|it: char| it.is_ascii_digit())
        && value.chars().all(|it| it.is_ascii_digit() || " ,:/-+%eE.".contains(it))
        && value.matches('.').count() < DOTS_OF_AN_ADDRESS;
    if is_numeric { format!("'{value}") } else { spreadsheet::text(&value).into() }
}
