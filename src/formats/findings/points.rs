//! The points of a finding. There may be millions, so `result.json` only counts them.

use crate::geometry::{MatrixPoint, Placement, SlidePointMm};

pub struct FindingPoints {
    /// The finding's name in the bundle.
    pub finding: String,
    /// Of its stage's grid.
    pub placement: Placement,
    /// Row by row.
    pub points: Vec<Point>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    /// A [`MatrixPoint`] in half the bytes.
    pub x: f32,
    pub y: f32,
    pub probability: f32,
}

impl FindingPoints {
    pub fn on_slide(&self) -> impl Iterator<Item = SlidePointMm> {
        let in_matrix = |point: &Point| MatrixPoint { x: point.x.into(), y: point.y.into() };
        self.points.iter().map(move |point| self.placement.to_slide(in_matrix(point)))
    }
}
