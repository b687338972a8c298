//! What a user says of a slide, because its file does not.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// Outside it lie wrong units, and the 72 or 300 dots per inch of an image editor.
pub(super) const PIXEL_SIZES_UM: RangeInclusive<f64> = 0.05..=20.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Field {
    PatientId,
    PatientName,
    Accession,
    Container,
    Stain,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Details {
    /// Each has passed [`Field::parse`].
    pub texts: BTreeMap<Field, String>,
    /// For a file that states none.
    pub pixel_size_um: Option<f64>,
}

impl Details {
    pub(super) fn text(&self, field: Field) -> &str {
        self.texts.get(&field).map_or("", String::as_str)
    }
}

impl Field {
    pub(super) const ALL: [Self; 5] =
        [Self::PatientId, Self::PatientName, Self::Accession, Self::Container, Self::Stain];

    pub(super) fn max_bytes(self) -> usize {
        if self == Self::Accession { 16 } else { 64 }
    }

    /// Refuses what DICOM can't hold: a value that was cut or mended could be another patient's.
    pub fn parse(self, text: &str) -> Result<String, String> {
        // A no-break space looks like any other, but would not match in an archive.
        let words = text.trim().split(|it: char| it.is_whitespace() && !it.is_control());
        let value = words.collect::<Vec<_>>().join(" ");
        let is_rounded =
            value.contains(['E', 'e']) && value.contains('+') && decimal(&value).is_some();
        let is_invisible = |it| matches!(it, '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}');
        let problem = if value.is_empty() {
            "is empty".into()
        } else if value.len() > self.max_bytes() {
            format!("is longer than the {} bytes that DICOM holds", self.max_bytes())
        } else if value.contains(|it: char| it == '\\' || it.is_control() || is_invisible(it)) {
            "holds a backslash, a line break or an invisible character".into()
        } else if is_rounded {
            "is a number that a spreadsheet has rounded: format the column as text".into()
        } else if self == Self::PatientName && value.matches('^').count() > 4 {
            "has more parts than Family^Given^Middle^Prefix^Suffix".into()
        } else {
            return Ok(value);
        };
        Err(format!("{value:?} {problem}"))
    }
}

pub fn parse_pixel_size_um(text: &str) -> Result<f64, String> {
    decimal(text).filter(|size| PIXEL_SIZES_UM.contains(size)).ok_or_else(|| {
        let (least, most) = PIXEL_SIZES_UM.into_inner();
        format!("{text:?} is not a number of µm from {least} to {most}")
    })
}

/// With a decimal point or comma.
fn decimal(text: &str) -> Option<f64> {
    text.trim().replace(',', ".").parse().ok()
}
