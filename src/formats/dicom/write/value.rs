//! Text and numbers within the limits of their VR (PS3.5 6.2).

use dicom_core::VR;

const DS_BYTES: usize = 16;

/// The characters that an object's Specific Character Set lets us write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repertoire {
    Utf8,
    /// What every other character set has in common. Other characters become `?`.
    Ascii,
}

/// The standard counts characters, but archives and validators count bytes.
pub(super) fn max_length(vr: VR) -> usize {
    match vr {
        VR::AE | VR::CS | VR::SH | VR::DS => 16,
        VR::LO | VR::UI => 64,
        VR::ST => 1024,
        VR::LT => 10240,
        _ => usize::MAX,
    }
}

/// Whether a value may hold line breaks and backslashes.
pub(super) fn is_prose(vr: VR) -> bool {
    matches!(vr, VR::ST | VR::LT | VR::UT)
}

/// `text` as one legal value.
pub(super) fn fitted(text: &str, vr: VR, repertoire: Repertoire) -> String {
    let legal = |letter: char| match letter {
        '\\' if !is_prose(vr) => '/',
        '\r' | '\n' if is_prose(vr) => letter,
        _ if letter.is_control() => ' ',
        _ if !letter.is_ascii() && repertoire == Repertoire::Ascii => '?',
        _ => letter,
    };
    let mut value: String = text.chars().map(legal).collect();
    value.truncate(value.floor_char_boundary(max_length(vr)));
    value
}

/// A finite number as a DS value, with as many digits as fit.
pub fn decimal_string(number: f64) -> String {
    // Adding zero turns -0 into 0.
    let shortest = (number + 0.0).to_string();
    if shortest.len() <= DS_BYTES {
        return shortest;
    }
    match shortest.find('.') {
        Some(point) if point < DS_BYTES - 1 && number.abs() >= 1e-5 => {
            let rounded = format!("{number:.*}", DS_BYTES - 1 - point);
            rounded.trim_end_matches('0').trim_end_matches('.').into()
        }
        _ => format!("{number:.8e}"),
    }
}

pub fn is_decimal_string(text: &str) -> bool {
    text.len() <= DS_BYTES && text.parse().is_ok_and(f64::is_finite)
}
