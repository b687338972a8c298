//! Small pictures of the tissue, from the pixels that were analysed.

use serde::{Deserialize, Serialize};

use crate::geometry::{Grid, Placement, Rect};

pub struct Overview {
    /// Shares the slide's corner, like every grid.
    pub grid: Grid,
    /// RGB, row by row.
    pub pixels: Vec<[u8; 3]>,
    /// Parts of `grid` that could not be read or analysed.
    pub unread: Vec<Rect>,
}

/// What `result.json` says of the overview.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OverviewMap {
    #[serde(flatten)]
    pub grid: Grid,
    pub unread: Vec<Rect>,
}

impl From<&Overview> for OverviewMap {
    fn from(overview: &Overview) -> Self {
        Self { grid: overview.grid, unread: overview.unread.clone() }
    }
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
