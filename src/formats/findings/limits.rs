//! How a slide stands to its bundle's limits on colour, sharpness and novelty.

use serde::{Deserialize, Serialize};

use crate::geometry::SlidePointMm;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LimitsReport {
    /// Whether the limits withhold the all-clear.
    pub exceeded: bool,
    /// Whether the slide lies outside them as a whole, so that nothing on it is flagged.
    #[serde(default)]
    pub whole: bool,
    /// The area with enough stained tissue to be judged.
    pub judged_mm2: f64,
    pub outside_mm2: f64,
    /// The slide's, which the bundle's limit is compared with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub novelty: Option<f64>,
    /// Largest first, and at most [`OutsidePatch::MAX_LISTED`].
    pub outside: Vec<OutsidePatch>,
}

/// Regions that touch, and lie outside the same limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutsidePatch {
    pub cause: Cause,
    pub area_mm2: f64,
    /// The outer boundary, its first point not repeated.
    pub outline_mm: Vec<SlidePointMm>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Color,
    Sharpness,
    Novelty,
}

impl OutsidePatch {
    pub const MAX_LISTED: usize = 500;
}

impl Cause {
    pub const ALL: [Self; 3] = [Self::Color, Self::Sharpness, Self::Novelty];
}
