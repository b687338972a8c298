//! Where a pixel matrix lies in the slide coordinate system (PS3.3 C.8.12.2).

use serde::{Deserialize, Serialize};

use super::SpacingUm;

const UM_PER_MM: f64 = 1000.0;

/// A position in a matrix, in pixels. (0, 0) is the first pixel's outer corner; its centre is (0.5, 0.5).
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MatrixPoint {
    pub x: f64,
    pub y: f64,
}

/// X and Y in the slide coordinate system.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlidePointMm(pub f64, pub f64);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    /// Total Pixel Matrix Origin: the centre of the first pixel.
    pub origin: SlidePointMm,
    /// Image Orientation (Slide): the direction along a row, then down a column.
    pub orientation: [f64; 6],
    pub spacing_um: SpacingUm,
}

impl Placement {
    pub fn to_slide(&self, point: MatrixPoint) -> SlidePointMm {
        let [row_x, row_y, _, column_x, column_y, _] = self.orientation;
        let along_mm = (point.x - 0.5) * self.spacing_um.x / UM_PER_MM;
        let down_mm = (point.y - 0.5) * self.spacing_um.y / UM_PER_MM;
        SlidePointMm(
            self.origin.0 + along_mm * row_x + down_mm * column_x,
            self.origin.1 + along_mm * row_y + down_mm * column_y,
        )
    }

    /// The inverse of [`Self::to_slide`], for an orientation of two perpendicular unit vectors.
    pub fn to_matrix(&self, point: SlidePointMm) -> MatrixPoint {
        let [row_x, row_y, _, column_x, column_y, _] = self.orientation;
        let x_um = (point.0 - self.origin.0) * UM_PER_MM;
        let y_um = (point.1 - self.origin.1) * UM_PER_MM;
        MatrixPoint {
            x: (x_um * row_x + y_um * row_y) / self.spacing_um.x + 0.5,
            y: (x_um * column_x + y_um * column_y) / self.spacing_um.y + 0.5,
        }
    }

    /// The placement of a matrix with the same corner and another spacing.
    pub fn resampled(&self, spacing_um: SpacingUm) -> Self {
        let first_centre = MatrixPoint {
            x: 0.5 * spacing_um.x / self.spacing_um.x,
            y: 0.5 * spacing_um.y / self.spacing_um.y,
        };
        Self { origin: self.to_slide(first_centre), spacing_um, ..*self }
    }
}
