//! How far a second run may stray. Engines, devices and releases round differently, so a pixel
//! near its threshold can fall on either side. The verdict has no tolerance.

/// In a score, or an object's probability.
pub const PROBABILITY: f64 = 0.02;
/// In a pixel of a map or a picture, out of 255.
pub const PIXEL_VALUE: u8 = 13;
/// How far an edge may move: in a Segmentation's own pixels, and for an outline in its stage's.
pub const EDGE_PX: usize = 2;

/// In an area or a count, as a share of the larger.
const SHARE: f64 = 0.05;

/// `floor` is what is allowed however small they are.
pub fn is_near(one: f64, other: f64, floor: f64) -> bool {
    (one - other).abs() <= floor.max(SHARE * one.max(other))
}

/// What moving an edge of that length by one pixel adds, at least. `area_um2` is the object's.
pub fn edge_area_um2(area_um2: f64, spacing_um: f64) -> f64 {
    area_um2.sqrt() * spacing_um
}
