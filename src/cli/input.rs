//! The slides and bundles that a command line names.

use std::path::{Path, PathBuf};

use super::Failure;
use super::output::printable;
use crate::bundle::{Bundle, Location};
use crate::slide::{self, Scan};

/// A built-in bundle's name, or a folder.
pub fn location(model: &Path) -> Location {
    Location::named(model, Path::new(""))
}

pub fn bundle(model: &Path) -> Result<Bundle, Failure> {
    Bundle::load(&location(model)).map_err(Failure::usage)
}

pub fn require_paths(paths: &[impl AsRef<Path>]) -> Result<(), Failure> {
    let mut paths = paths.iter().map(AsRef::as_ref);
    paths.try_for_each(|path| path.metadata().map(drop).map_err(Failure::usage_at(path)))
}

/// Fails if the paths hold no slide, nor a file that may have been part of one.
pub fn scan(paths: &[PathBuf]) -> Result<Scan, Failure> {
    let scan = slide::scan(paths);
    if scan.slides.is_empty() && scan.unreadable.is_empty() {
        return Err(Failure::usage("found no DICOM whole-slide image in the paths given"));
    }
    Ok(scan)
}

pub fn report_unreadable(scan: &Scan) {
    for (path, cause) in &scan.unreadable {
        eprintln!("{}", printable(&format!("error: {}: {cause}", path.display())));
    }
}
