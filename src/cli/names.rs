//! Names for the files and folders that commands write.

use fimbria_formats::dicom::Sha256;

/// Tells apart things of one name, and is the same in each run.
pub fn mark_of(text: &str) -> String {
    hex::encode(&Sha256::of(text.as_bytes()).0[..4])
}

/// Text from a slide or a bundle, fit to be part of a path.
pub fn plain(text: &str, if_empty: &str) -> String {
    let plain = |letter: char| if letter.is_alphanumeric() || letter == '-' { letter } else { '_' };
    let name: String = text.chars().take(40).map(plain).collect();
    Some(name.trim_matches(['-', '_'])).filter(|name| !name.is_empty()).unwrap_or(if_empty).into()
}
