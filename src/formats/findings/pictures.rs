//! Small pictures of the tissue, from the pixels that were analysed, and the objects that get one.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::Object;
use crate::geometry::{Grid, MatrixPoint, Placement, Rect};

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
    /// Whether all of the object lies in `rect`.
    pub is_whole: bool,
}

impl CloseUp {
    /// The middle of the box round an outline, and its longer side.
    pub fn extent(outline: &[MatrixPoint]) -> Option<(MatrixPoint, f64)> {
        let range = |along: fn(&MatrixPoint) -> f64| {
            let values = outline.iter().map(along);
            values.clone().reduce(f64::min).zip(values.reduce(f64::max))
        };
        let ((left, right), (top, bottom)) = range(|it| it.x).zip(range(|it| it.y))?;
        let middle = MatrixPoint { x: left.midpoint(right), y: top.midpoint(bottom) };
        Some((middle, (right - left).max(bottom - top)))
    }
}

impl Object {
    /// The indices of at most `limit` of the `eligible` objects, in the order in which a reader
    /// should see them: each finding's most probable, then each one's largest, and so on in turn.
    /// Probability alone would favour specks, since a large lesion's mean includes its doubtful parts.
    pub fn foremost(best_first: &[Self], limit: usize, eligible: fn(&Self) -> bool) -> Vec<usize> {
        let mut by_probability: Vec<Vec<usize>> = Vec::new();
        for (index, object) in best_first.iter().enumerate().filter(|(_, it)| eligible(it)) {
            let is_own = |list: &&mut Vec<usize>| best_first[list[0]].finding == object.finding;
            match by_probability.iter_mut().find(is_own) {
                Some(list) => list.push(index),
                None => by_probability.push(vec![index]),
            }
        }
        let mut by_area = by_probability.clone();
        for list in &mut by_area {
            list.sort_by(|a, b| best_first[*b].area_um2.total_cmp(&best_first[*a].area_um2));
        }
        let lists = by_probability.iter().chain(&by_area);
        let turns = (0..limit).flat_map(|rank| lists.clone().filter_map(move |it| it.get(rank)));
        let mut seen = HashSet::new();
        turns.copied().filter(|index| seen.insert(*index)).take(limit).collect()
    }
}
