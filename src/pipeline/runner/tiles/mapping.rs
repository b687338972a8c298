//! From a layer's own coordinates to µm from the corner of the console's matrix.

use serde::{Deserialize, Serialize};

/// Each stage reads its own level, and levels may start at different places or lie turned.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mapping {
    /// Where (0, 0) lies.
    pub(super) origin_um: [f64; 2],
    /// Where a step along the first coordinate leads, and one along the second.
    pub(super) steps_um: [[f64; 2]; 2],
}

impl Mapping {
    /// From a function that is affine.
    pub fn of(place_um: impl Fn(f64, f64) -> Option<[f64; 2]>) -> Option<Self> {
        /// So long that rounding in `place_um` does not tilt a step.
        const STRIDE: f64 = 1000.0;
        let origin_um = place_um(0.0, 0.0)?;
        let ends = [place_um(STRIDE, 0.0)?, place_um(0.0, STRIDE)?];
        let step = |end: [f64; 2]| [0, 1].map(|axis| (end[axis] - origin_um[axis]) / STRIDE);
        Some(Self { origin_um, steps_um: ends.map(step) })
    }

    pub(super) fn apply(&self, a: f64, b: f64) -> [f64; 2] {
        let Self { origin_um: [x, y], steps_um: [[ax, ay], [bx, by]] } = *self;
        [x + a * ax + b * bx, y + a * ay + b * by]
    }

    /// Whether its first coordinate runs up or down the console's matrix.
    pub(super) fn is_transposed(&self) -> bool {
        let [[across, down], _] = self.steps_um;
        down.abs() > across.abs()
    }
}
