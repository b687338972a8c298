//! Rectangles of whole pixels.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Pixels `x..x + width` by `y..y + height`, counted from 0. It may reach outside its image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rect {
    pub x: i64,
    pub y: i64,
    pub width: u32,
    pub height: u32,
}

impl Rect {
    pub const fn new(x: i64, y: i64, width: u32, height: u32) -> Self {
        Self { x, y, width, height }
    }

    /// The rectangle with these columns and rows. A backward range gives an empty one.
    #[inline]
    pub fn spanning(columns: Range<i64>, rows: Range<i64>) -> Self {
        let length = |range: &Range<i64>| {
            range.end.saturating_sub(range.start).clamp(0, i64::from(u32::MAX)) as u32
        };
        Self::new(columns.start, rows.start, length(&columns), length(&rows))
    }

    pub fn right(self) -> i64 {
        self.x + i64::from(self.width)
    }

    pub fn bottom(self) -> i64 {
        self.y + i64::from(self.height)
    }

    pub fn pixel_count(self) -> usize {
        self.width as usize * self.height as usize
    }

    #[inline]
    pub fn contains(self, x: i64, y: i64) -> bool {
        (self.x..self.right()).contains(&x) && (self.y..self.bottom()).contains(&y)
    }

    #[inline]
    pub fn intersection(self, other: Self) -> Option<Self> {
        let shared = Self::spanning(
            self.x.max(other.x)..self.right().min(other.right()),
            self.y.max(other.y)..self.bottom().min(other.bottom()),
        );
        (shared.pixel_count() > 0).then_some(shared)
    }

    #[inline]
    pub fn grown(self, margin: u32) -> Self {
        let margin = i64::from(margin);
        Self::spanning(
            self.x - margin..self.right() + margin,
            self.y - margin..self.bottom() + margin,
        )
    }

    /// The pixels that it touches in a matrix that is `factor` times coarser.
    pub fn reduced(self, factor: u32) -> Self {
        let factor = i64::from(factor);
        let span =
            |start: i64, end: i64| start.div_euclid(factor)..(end + factor - 1).div_euclid(factor);
        Self::spanning(span(self.x, self.right()), span(self.y, self.bottom()))
    }

    /// Its pixels in a matrix that is `factor` times finer.
    pub fn magnified(self, factor: u32) -> Self {
        let factor = i64::from(factor);
        Self::spanning(
            self.x * factor..self.right() * factor,
            self.y * factor..self.bottom() * factor,
        )
    }

    /// Column and row of each square tile of side `side` that this rectangle touches, row by row.
    pub fn tiles(self, side: u32) -> impl Iterator<Item = (i64, i64)> {
        let side = i64::from(side);
        let touched = move |start: i64, end: i64| match self.pixel_count() {
            0 => 0..0,
            _ => start.div_euclid(side)..(end - 1).div_euclid(side) + 1,
        };
        let columns = touched(self.x, self.right());
        touched(self.y, self.bottom())
            .flat_map(move |row| columns.clone().map(move |column| (column, row)))
    }

    /// For each row of `part`, which lies inside `self`, its pixels in a row-major image of `self`.
    pub fn rows_of(self, part: Self) -> impl Iterator<Item = Range<usize>> {
        (part.y..part.bottom()).map(move |y| {
            let start = (y - self.y) as usize * self.width as usize + (part.x - self.x) as usize;
            start..start + part.width as usize
        })
    }

    /// Copies what `source`, an image of `self`, shares with `target`, an image of `onto`.
    pub fn copy<T: Copy>(self, source: &[T], onto: Self, target: &mut [T]) {
        if let Some(shared) = self.intersection(onto) {
            for (from, to) in self.rows_of(shared).zip(onto.rows_of(shared)) {
                target[to].copy_from_slice(&source[from]);
            }
        }
    }
}
