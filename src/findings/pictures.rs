//! Small pictures of the tissue, from the pixels that were analysed.

use crate::geometry::{Grid, Placement, Rect};

pub struct Overview {
    /// Shares the slide's corner, like every grid.
    pub grid: Grid,
    /// RGB, row by row.
    pub pixels: Vec<[u8; 3]>,
    /// Parts of `grid` that could not be read or analysed.
    pub unread: Vec<Rect>,
}

/// The tissue round one object.
pub struct CloseUp {
    /// Its index in the outcome's objects.
    pub object: usize,
    /// Of the matrix that `rect` lies in.
    pub placement: Placement,
    pub rect: Rect,
    /// RGB, row by row.
    pub pixels: Vec<[u8; 3]>,
}
