//! Finds scanners' files without OpenSlide, so that none is passed over where that is missing.

use std::collections::HashSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use fimbria_formats::dicom::{DicomFile, ParseError};
use walkdir::WalkDir;

use super::tiff::{self, Tiff};

/// The last four are formats that OpenSlide does not read. Such a slide gets an error.
const EXTENSIONS: [&str; 14] = [
    "avs", "bif", "czi", "mrxs", "ndpi", "scn", "svs", "svslide", "vms", "vmu", "i2syntax",
    "isyntax", "kfb", "vsi",
];
/// In the folder of data that lies beside each .mrxs file.
const MIRAX_INDEX: &str = "Slidedat.ini";

/// Searches folders to any depth, and gives each file once. A path that can't be read is left to
/// the search for DICOM to report.
pub fn scanner_files(paths: &[impl AsRef<Path>]) -> Vec<PathBuf> {
    let entries =
        paths.iter().flat_map(|path| WalkDir::new(path).follow_links(true).sort_by_file_name());
    let files = entries.flatten().filter(|entry| entry.file_type().is_file());
    let mut seen = HashSet::new();
    files
        .filter_map(|entry| match entry.file_name() == MIRAX_INDEX {
            true => mirax_file(entry.path()),
            false => is_scanner_file(entry.path()).then(|| entry.into_path()),
        })
        .filter(|file| seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())))
        .collect()
}

/// If it is missing, opening it says so.
fn mirax_file(index: &Path) -> Option<PathBuf> {
    let folder = index.parent()?;
    let named = folder.file_name().map(|_| folder.to_owned());
    let folder = named.or_else(|| index.canonicalize().ok()?.parent().map(Path::to_owned))?;
    Some(folder.components().as_path().with_added_extension("mrxs"))
}

fn is_scanner_file(path: &Path) -> bool {
    // macOS leaves a `._` file beside each one that it copies.
    if path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"._")) {
        return false;
    }
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_named_tiff = ["tif", "tiff"].contains(&extension.as_str());
    let is_slide = EXTENSIONS.contains(&extension.as_str())
        || File::open(path).is_ok_and(|file| match Tiff::of(&file).map(Tiff::first) {
            // A photograph is in strips.
            Some(Ok(first)) => first.has(tiff::TILE_WIDTH) || first.has(tiff::NDPI_FORMAT_FLAG),
            // A copy that failed.
            _ => is_named_tiff,
        });
    // A DICOM file may be a TIFF as well.
    is_slide && matches!(DicomFile::open(path), Err(ParseError::NotDicom))
}
