//! Instances → RGB at a spacing.
#![allow(unused)]

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::dicom::{Code, Identity};
use crate::geometry::{Grid, Placement, Rect};

pub type Rgb = [u8; 3];
pub const WHITE: Rgb = [255; 3];

/// What an instance says of itself, without its frames. Small: the ledger stores it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub sop_class_uid: String,
    pub sop_instance_uid: String,
    pub series_uid: String,
    pub study_uid: String,
    pub transfer_syntax_uid: String,
    pub frame_of_reference_uid: Option<String>,
    pub container_id: Option<String>,
    pub patient_id: Option<String>,
    pub accession_number: Option<String>,
    pub role: Role,
    /// Usual short names, such as "H&E" or "p53". Empty where the stain is unstated.
    pub stains: Vec<String>,
    pub organs: Vec<Code>,
    pub identity: Identity,
}

/// The third value of Image Type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Volume,
    Thumbnail,
    Label,
    Overview,
}

#[derive(Debug, thiserror::Error)]
pub enum HeaderError {
    #[error("not a DICOM file")]
    NotDicom,
    /// Another SOP class, a DICOMDIR, or a label or overview too broken to read.
    #[error("not a slide image")]
    NotASlide,
    #[error("{0}")]
    Unreadable(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    pub path: PathBuf,
    pub header: Header,
}

impl Instance {
    /// Reads the header of a Part 10 file.
    pub fn read(path: &Path) -> Result<Self, HeaderError> {
        todo!()
    }
}

/// The instances of one scan. Built from headers alone.
#[derive(Clone, Debug)]
pub struct Slide {}

/// One resolution of a slide: an instance, or the parts of a concatenation.
#[derive(Clone, Debug)]
pub struct Level {
    pub instances: Vec<Instance>,
    pub grid: Grid,
    pub placement: Placement,
    /// Pixel Spacing as the source wrote it: row spacing, then column spacing, in mm.
    pub pixel_spacing_text: [String; 2],
    /// Tile columns and rows.
    pub tile_size: (u32, u32),
    /// Method and ratio of each lossy step, if Lossy Image Compression is 01.
    pub lossy: Option<Vec<(String, Option<String>)>>,
    pub wholeness: Wholeness,
    /// Choices that a result records, such as the focal plane and the optical path. Sentences.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Wholeness {
    /// Its structure proves that no part is missing.
    Whole,
    /// A sparse concatenation with no stated total and no gap: more parts might exist.
    Unproven,
    /// A sentence that names what is missing.
    Incomplete(String),
}

/// Why a slide or level can't be analysed. Displays as a sentence.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unusable(String);

impl Slide {
    /// Sorts instances into slides, whatever their order. Labels and overviews are dropped.
    pub fn group(instances: Vec<Instance>) -> Vec<Self> {
        todo!()
    }

    /// Never empty.
    pub fn instances(&self) -> &[Instance] {
        todo!()
    }

    /// The header that speaks for the slide: patient, study, container.
    pub fn header(&self) -> &Header {
        todo!()
    }

    /// The levels that have a usable geometry, finest first. No thumbnails.
    pub fn levels(&self) -> &[Level] {
        todo!()
    }

    /// The level to analyse for a stage of that spacing, from headers alone.
    pub fn level_for(&self, stage_spacing_um: f64) -> Result<&Level, Unusable> {
        todo!()
    }

    /// Opens the level to analyse. It is that of `level_for`, unless that one's files prove cut
    /// and a finer one is whole.
    pub fn open(&self, stage_spacing_um: f64, colour: Colour) -> Result<LevelReader, Unusable> {
        todo!()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Colour {
    AsScanned,
    /// Through the slide's ICC profile to sRGB.
    Srgb,
}

/// Pixels, row by row. What lies outside the frames or could not be read is white.
#[must_use]
pub struct Region {
    pub pixels: Vec<Rgb>,
    /// One for each frame under the region that could not be read.
    pub faults: Vec<Fault>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    /// In the level's pixels.
    pub rect: Rect,
    /// A sentence that names the instance, the frame and the cause.
    pub reason: String,
}

/// Reads a level a frame at a time, through a bounded cache. Threads share one.
pub struct LevelReader {}

impl LevelReader {
    pub fn open(level: &Level, colour: Colour) -> Result<Self, Unusable> {
        todo!()
    }

    pub fn level(&self) -> &Level {
        todo!()
    }

    /// Sentences on what is known to be missing: absent parts, a cut file. Empty if nothing is.
    pub fn missing(&self) -> &[String] {
        todo!()
    }

    /// The frames present, in the level's pixels, clipped to its matrix.
    pub fn frames(&self) -> impl Iterator<Item = Rect> + '_ {
        std::iter::empty()
    }

    /// Those of `frames` that touch `rect`.
    pub fn frames_in(&self, rect: Rect) -> Vec<Rect> {
        todo!()
    }

    /// `rect` of `grid`, which shares the level's corner. Each pixel is the area-weighted mean of
    /// the level's pixels under it, and does not depend on `rect`.
    pub fn read(&self, grid: &Grid, rect: Rect) -> Region {
        todo!()
    }
}
