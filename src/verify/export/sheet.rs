//! CSV whose text stays text in a spreadsheet.

use crate::spreadsheet;
pub use crate::spreadsheet::Sheet;

/// With so many it is an IP address or a UID, and no date.
const DOTS_OF_AN_ADDRESS: usize = 3;

/// Puts an apostrophe before what a spreadsheet would take for a formula, a number or a date.
pub fn text(value: &str) -> String {
    let value = value.replace(char::is_control, "\u{fffd}");
    let is_numeric = value.starts_with(|it: char| it.is_ascii_digit())
        && value.chars().all(|it| it.is_ascii_digit() || " ,:/-+%eE.".contains(it))
        && value.matches('.').count() < DOTS_OF_AN_ADDRESS;
    if is_numeric { format!("'{value}") } else { spreadsheet::text(&value).into() }
}
