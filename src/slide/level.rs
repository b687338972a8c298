//! One resolution of a slide, and what its headers prove about it.

use super::codec::Decoder;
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
    /// A sparse concatenation with no stated total and no gap: more parts might exist.
    Unproven,
    /// A sentence that names what is missing.
    Incomplete(String),
}

/// Of a level's parts, the one that speaks for it: the first with a usable geometry, if any has.
pub(super) fn leading(parts: &[Instance]) -> &Instance {
    parts.iter().find(|part| part.header.image.geometry().is_ok()).unwrap_or(&parts[0])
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
        let wholeness = match shortfall(parts, lead) {
            Some(sentence) => Wholeness::Incomplete(sentence),
            None if image.tiled_full || image.concatenation.uid.is_none() => Wholeness::Whole,
            None if stated_total(parts).is_some() => Wholeness::Whole,
            None => Wholeness::Unproven,
        };
        Ok(Self {
            instances: parts.to_vec(),
            grid,
            placement,
            pixel_spacing_text: [0, 1].map(|index| image.pixel_spacing[index].clone()),
            tile_size: image.tile_size,
            lossy: parts.iter().find_map(|part| part.header.image.lossy.clone()),
            wholeness,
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
        let decoder =
            image.brightfield_path().and(Decoder::new(&lead.header.transfer_syntax_uid, image));
        decoder.map(drop).map_err(|clause| Unusable::of(lead, clause))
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

fn stated_total(parts: &[Instance]) -> Option<u32> {
    parts.iter().filter_map(|part| part.header.image.concatenation.total).max()
}

/// A sentence on the first thing that is missing or contradictory.
fn shortfall(parts: &[Instance], lead: &Instance) -> Option<String> {
    let image = &lead.header.image;
    for part in parts {
        if let Err(clause) = part.header.image.geometry() {
            return Some(Unusable::of(part, clause).to_string());
        }
        if !part.header.image.is_tiled_like(image) {
            return Some(format!(
                "Instance {} differs from {}, in the same concatenation, in matrix, tiles or spacing.",
                part.uid(),
                lead.uid()
            ));
        }
    }
    let (mut next_number, mut next_frame) = (1, 0);
    for (index, part) in parts.iter().enumerate() {
        let (uid, place) = (part.uid(), &part.header.image.concatenation);
        let offset = place.frame_offset.map_or(next_frame, u64::from);
        let number = place.number.filter(|_| place.uid.is_some()).map_or(next_number, u64::from);
        if number > next_number {
            return Some(format!(
                "Part {next_number} of a concatenation is missing, before instance {uid} (part {number})."
            ));
        }
        if offset > next_frame {
            return Some(format!(
                "Frames {} to {offset} of a concatenation are missing, before instance {uid}.",
                next_frame + 1
            ));
        }
        // The first part may be numbered 0, against the standard.
        if index > 0 && (number < next_number || offset < next_frame) {
            return Some(format!(
                "Instances {} and {uid} both claim part {number} or frame {} of a concatenation.",
                parts[index - 1].uid(),
                offset + 1
            ));
        }
        (next_number, next_frame) = (number + 1, offset + u64::from(part.header.image.frames));
    }
    let (uid, present) = (lead.uid(), parts.len());
    match stated_total(parts).map(|total| total as usize) {
        Some(total) if total > present => {
            return Some(format!(
                "Part {} of {total} is missing from the concatenation of instance {uid}.",
                present + 1
            ));
        }
        Some(total) if total < present => {
            return Some(format!(
                "The concatenation of instance {uid} has {present} parts, but states {total}."
            ));
        }
        _ => {}
    }
    let (across, down) = image.tile_counts();
    let factors = [across, down, image.focal_planes, image.optical_path_count];
    let needed: u128 = factors.into_iter().map(u128::from).product();
    (image.tiled_full && needed != next_frame.into()).then(|| {
        let holder = match image.concatenation.uid {
            Some(_) if needed > next_frame.into() => {
                "A part is missing: the concatenation of instance"
            }
            Some(_) => "The concatenation of instance",
            None => "Instance",
        };
        format!("{holder} {uid} has {next_frame} frames, but its TILED_FULL matrix takes {needed}.")
    })
}
