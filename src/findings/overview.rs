//! A small picture of the tissue, from the pixels that were analysed.

use crate::geometry::{Grid, Rect};

pub struct Overview {
    /// Shares the slide's corner, like every grid.
    pub grid: Grid,
    /// RGB, row by row.
    pub pixels: Vec<[u8; 3]>,
    /// Parts of `grid` that could not be read or analysed.
    pub unread: Vec<Rect>,
}
