//! How far a second run may stray. Engines, devices and releases round differently, so a pixel
//! near its threshold can fall on either side. The verdict has no tolerance.

/// In a score, or an object's probability.
pub const PROBABILITY: f64 = 0.02;
/// In a pixel of a map or a picture, out of 255.
pub const PIXEL_VALUE: u8 = 13;
/// How far an edge may move: in a Segmentation's own pixels, and for an outline in its stage's.
pub const EDGE_PX: usize = 2;
/// The last digit of a share of the tissue, and a little for its own rounding.
pub const SHARE_STEP_PERCENT: f64 = 1.5e-4;

/// In an area, a count, a share or a density, as a share of the larger.
const SHARE: f64 = 0.05;
/// Of a finding's points, those that may have no partner in the other run.
const UNPAIRED_SHARE: f64 = 0.01;
/// Where a gate's edge moves, sure points come and go with nothing in their object to show why.
pub const ONE_AT_A_GATE_IN: usize = 10_000;

/// How far a point, or a side of an outline's bounds, may move.
pub fn shift_um(spacing_um: f64) -> f64 {
    /// Coordinates are stored with 24 bits.
    const ROUNDING_UM: f64 = 0.01;
    EDGE_PX as f64 * spacing_um + ROUNDING_UM
}

/// For points, and the figures that only count them. `floor` is allowed however few there are.
pub fn are_few(change: f64, all: f64, floor: f64) -> bool {
    change <= floor.max(UNPAIRED_SHARE * all)
}

/// `floor` is what is allowed however small they are.
pub fn is_near(one: f64, other: f64, floor: f64) -> bool {
    (one - other).abs() <= floor.max(SHARE * one.max(other))
}

/// What moving an edge of that length by one pixel adds, at least. `area_um2` is the object's.
pub fn edge_area_um2(area_um2: f64, spacing_um: f64) -> f64 {
    area_um2.sqrt() * spacing_um
}
