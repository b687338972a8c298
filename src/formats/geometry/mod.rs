//! Typed points and rectangles, and the transforms between them.

mod grid;
mod placement;
mod rect;
pub mod ring;

pub use grid::{Grid, SpacingUm};
pub use placement::{MatrixPoint, Placement, SlidePointMm};
pub use rect::Rect;

#[cfg(test)]
mod tests;
