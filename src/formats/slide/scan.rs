//! Finds the slides in files and folders.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::{HeaderError, Instance, Role, Slide};
use crate::dicom::DicomFile;
use crate::dicom::encoding::PREAMBLE_BYTES;
use crate::disk;

#[derive(Debug, Default)]
pub struct Scan {
    /// In the order of their paths.
    pub slides: Vec<Slide>,
    /// Paths that may have held a slide's image.
    pub unreadable: Vec<(PathBuf, HeaderError)>,
    /// Files that are no part of a slide, labels and overviews among them, and second copies.
    pub skipped: usize,
}

/// Searches folders to any depth. It follows links, and visits what they lead to once.
pub fn scan(paths: &[impl AsRef<Path>]) -> Scan {
    let mut scan = Scan::default();
    let mut by_uid: HashMap<String, Vec<Instance>> = HashMap::new();
    let mut visited = HashSet::new();
    let mut waiting: Vec<PathBuf> = paths.iter().rev().map(|path| path.as_ref().into()).collect();
    while let Some(path) = waiting.pop() {
        let read = match path.canonicalize().map(|real| visited.insert(real)) {
            Ok(false) => continue,
            Ok(true) if path.is_dir() => match disk::list(&path) {
                Ok(entries) => {
                    waiting.extend(entries.into_iter().rev());
                    continue;
                }
                Err(error) => Err(HeaderError::unreadable(error)),
            },
            Ok(true) => Instance::read(&path),
            Err(error) => Err(HeaderError::unreadable(error)),
        };
        match read {
            Ok(instance) if matches!(instance.header.role, Role::Volume | Role::Thumbnail) => {
                let known = by_uid.entry(instance.uid().into()).or_default();
                match known.iter().any(|other| is_copy(other, &instance)) {
                    true => scan.skipped += 1,
                    false => known.push(instance),
                }
            }
            Err(HeaderError::NotDicom) if !is_failed_copy(&path) => scan.skipped += 1,
            Ok(_) | Err(HeaderError::NotASlide) => scan.skipped += 1,
            Err(error) => scan.unreadable.push((path, error)),
        }
    }
    scan.slides = Slide::group(by_uid.into_values().flatten().collect());
    scan.slides.sort_by(|a, b| a.instances[0].path.cmp(&b.instances[0].path));
    scan
}

fn is_copy(a: &Instance, b: &Instance) -> bool {
    let digest = |instance: &Instance| DicomFile::dataset_digest(&instance.path).ok();
    a.header == b.header && digest(a).is_some_and(|first| Some(first) == digest(b))
}

/// Whether a file with no DICOM in it was meant to hold some. macOS leaves a `._` file beside each.
fn is_failed_copy(path: &Path) -> bool {
    let name = path.file_name().map(OsStr::to_string_lossy).unwrap_or_default().to_lowercase();
    // Media and archives name files IM000001, or by their UID. A marker such as DONE has no number.
    let extension = name.rsplit_once('.').map(|(_, extension)| extension);
    match extension.filter(|extension| extension.contains(char::is_alphabetic)) {
        Some("dcm" | "dicom") => !name.starts_with("._"),
        Some(_) => false,
        None => {
            name.contains(char::is_numeric)
                && !name.starts_with('.')
                && path.is_file()
                && ends_in_preamble(path).unwrap_or(true)
        }
    }
}

/// A preamble is zeros, or a TIFF header and zeros. A copy that failed stops within it, or leaves
/// zeros where "DICM" should follow.
fn ends_in_preamble(path: &Path) -> io::Result<bool> {
    const PREAMBLE_AND_PREFIX_BYTES: usize = PREAMBLE_BYTES + 4;
    let mut start = Vec::new();
    File::open(path)?.take(PREAMBLE_AND_PREFIX_BYTES as u64).read_to_end(&mut start)?;
    let is_cut = start.len() < PREAMBLE_AND_PREFIX_BYTES && start.contains(&0);
    Ok(is_cut || start.iter().all(|byte| *byte == 0))
}
