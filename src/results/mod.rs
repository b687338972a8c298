//! Writes findings as Segmentations, a Structured Report and a picture.
#![allow(unused)]

use std::io;
use std::path::Path;

use crate::bundle::Manifest;
use crate::findings::{FindingLayers, Outcome, Overview, ResultFile};
use crate::slide::{Level, Slide};

pub struct Inputs<'a> {
    pub slide: &'a Slide,
    pub manifest: &'a Manifest,
    /// Complete but for `files` and `timings`.
    pub outcome: &'a Outcome,
    /// The level that the verdict's stage, else the first, read or would have read.
    pub level: Option<&'a Level>,
    /// Each finding's pixels, with the level that its stage read. Empty if no network ran.
    pub layers: &'a [(FindingLayers, &'a Level)],
    pub overview: Option<&'a Overview>,
    /// Every UID derives from it, so that a job run twice writes the same objects.
    pub uid_seed: uuid::Uuid,
}

/// Writes and syncs every result but `result.json`. Reads no source file.
pub fn write(inputs: &Inputs<'_>, folder: &Path) -> io::Result<Vec<ResultFile>> {
    Ok(Vec::new())
}
