//! Pixel grids that share the slide's corner, and the one mapping between them.

use serde::{Deserialize, Serialize};

use super::Rect;

/// Absorbs the rounding in a product of spacings, so that an exact multiple adds no pixel.
const SLACK_PX: f64 = 1e-6;

/// The distance between pixel centres: `x` from column to column, `y` from row to row.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpacingUm {
    pub x: f64,
    pub y: f64,
}

impl SpacingUm {
    pub const fn square(spacing_um: f64) -> Self {
        Self { x: spacing_um, y: spacing_um }
    }

    pub fn coarsest(self) -> f64 {
        self.x.max(self.y)
    }

    pub fn pixel_area_um2(self) -> f64 {
        self.x * self.y
    }
}

/// A pixel matrix whose first pixel's outer corner is the slide's corner.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grid {
    pub columns: u32,
    pub rows: u32,
    pub spacing_um: SpacingUm,
}

impl Grid {
    pub fn bounds(&self) -> Rect {
        Rect::new(0, 0, self.columns, self.rows)
    }

    /// The smallest grid of that spacing which covers this one.
    pub fn resampled(&self, spacing_um: SpacingUm) -> Self {
        let unsized_grid = Self { spacing_um, ..*self };
        let cover = self.cover(self.bounds(), &unsized_grid);
        Self { columns: cover.width, rows: cover.height, spacing_um }
    }

    /// The pixels of `other` that `rect`, in this grid, touches. They are not clipped to `other`.
    pub fn cover(&self, rect: Rect, other: &Self) -> Rect {
        let along = |start: i64, end: i64, scale: f64| {
            let first = (start as f64 * scale + SLACK_PX).floor() as i64;
            first..((end as f64 * scale - SLACK_PX).ceil() as i64).max(first + 1)
        };
        Rect::spanning(
            along(rect.x, rect.right(), self.spacing_um.x / other.spacing_um.x),
            along(rect.y, rect.bottom(), self.spacing_um.y / other.spacing_um.y),
        )
    }

    /// For each column and each row of `rect`, in this grid, the one of `other` under its centre.
    pub fn nearest(&self, rect: Rect, other: &Self) -> (Vec<i64>, Vec<i64>) {
        let along = |start: i64, end: i64, scale: f64| {
            (start..end).map(|index| ((index as f64 + 0.5) * scale).floor() as i64).collect()
        };
        (
            along(rect.x, rect.right(), self.spacing_um.x / other.spacing_um.x),
            along(rect.y, rect.bottom(), self.spacing_um.y / other.spacing_um.y),
        )
    }
}
