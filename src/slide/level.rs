//! One resolution of a slide, and what its headers prove about it.

use super::codec::Decoder;
use super::concatenation::{leading, wholeness};
use super::image::Image;
use super::{Instance, Unusable};
use crate::geometry::{Grid, Placement, SpacingUm};

/// Finer than light resolves: such a spacing is in the wrong unit.
const MIN_SPACING_UM: f64 = 0.05;
const MAX_SPACING_RATIO: f64 = 1.1;
/// Keeps a value that is exactly at a limit inside it.
pub(super) const ROUNDING: f64 = 1.0 + 1e-9;

/// One resolution of a slide: an instance, or the parts of a concatenation.
#[derive(Clone, Debug)]
pub struct Level {
    /// Never empty. In the order of their frames.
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
    /// Sparse parts with no stated total and no gap: more parts might exist.
    Unproven,
    /// A sentence that names what is missing.
    Incomplete(String),
}

impl Level {
    pub(super) fn new(parts: &[Instance]) -> Result<Self, Unusable> {
        let lead = leading(parts);
        let image = &lead.header.image;
        let (grid, placement) = image.geometry().map_err(|clause| Unusable::of(lead, clause))?;
        let mut notes = Vec::new();
        if image.origin_mm.is_none() {
            notes.push("The slide states no origin; positions count from its first pixel.".into());
        }
        if image.orientation.is_empty() {
            notes.push("The slide states no orientation; 0\\-1\\0\\-1\\0\\0 was assumed.".into());
        }
        if image.fused {
            notes.push("The image is fused from several focal planes.".into());
        }
        Ok(Self {
            instances: parts.to_vec(),
            grid,
            placement,
            pixel_spacing_text: [0, 1].map(|index| image.pixel_spacing[index].clone()),
            tile_size: image.tile_size,
            lossy: parts.iter().find_map(|part| part.header.image.lossy.clone()),
            wholeness: wholeness(parts),
            notes,
        })
    }

    pub(super) fn lead(&self) -> &Instance {
        leading(&self.instances)
    }

    pub(super) fn image(&self) -> &Image {
        &self.lead().header.image
    }

    /// Whether its pixels are brightfield colour, in an encoding that this build reads.
    pub(super) fn check_pixels(&self) -> Result<(), Unusable> {
        let lead = self.lead();
        let image = &lead.header.image;
        let decoder = Decoder::new(&lead.header.transfer_syntax_uid, image);
        let faults: Vec<String> =
            decoder.err().into_iter().chain(image.brightfield_path().err()).collect();
        if faults.is_empty() { Ok(()) } else { Err(Unusable::of(lead, faults.join(", and "))) }
    }

    /// Whether its spacing is one that a scanner could have.
    pub(super) fn check_spacing(&self) -> Result<(), Unusable> {
        let SpacingUm { x, y } = self.grid.spacing_um;
        let fault = if x.min(y) * ROUNDING < MIN_SPACING_UM {
            format!("under the least that is believed, {MIN_SPACING_UM} µm")
        } else if x.max(y) > x.min(y) * MAX_SPACING_RATIO * ROUNDING {
            "which are more than 10 % apart".into()
        } else {
            return Ok(());
        };
        let clause =
            format!("states a row spacing of {y} µm and a column spacing of {x} µm, {fault}");
        Err(Unusable::of(self.lead(), clause))
    }
}
