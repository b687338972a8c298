//! The outer boundary of an 8-connected component, along its pixels' edges.

use std::io;
use std::num::NonZeroUsize;

use lru::LruCache;

use crate::findings::{BLOCK_SIDE, Block, Layer};
use crate::geometry::MatrixPoint;

const CACHED_BLOCKS: NonZeroUsize = NonZeroUsize::new(256).unwrap();
/// An outline with no more corners than this is kept exactly.
const EXACT_CORNERS: usize = 200;
/// Just enough to straighten a diagonal staircase.
const TOLERANCE_PX: f64 = 0.75;

pub struct Tracer<'a> {
    layer: &'a Layer<u8>,
    blocks: LruCache<Block, Option<Vec<u8>>>,
}

impl<'a> Tracer<'a> {
    pub fn new(layer: &'a Layer<u8>) -> Self {
        Self { layer, blocks: LruCache::new(CACHED_BLOCKS) }
    }

    /// The outline of the component whose first pixel in raster order is `first`. It is simplified
    /// by under a pixel, or by more where it would otherwise have over `max_points`.
    pub fn outline(
        &mut self,
        first: (i64, i64),
        max_points: usize,
    ) -> io::Result<Vec<MatrixPoint>> {
        let corners = self.corners(first)?;
        if corners.len() <= EXACT_CORNERS.min(max_points) {
            return Ok(corners);
        }
        let mut tolerance_px = TOLERANCE_PX;
        loop {
            let simplified = simplify(&corners, tolerance_px);
            if simplified.len() <= max_points {
                return Ok(simplified);
            }
            tolerance_px *= 1.5;
        }
    }

    /// Walks with the component on its right, from the top left corner of its first pixel.
    fn corners(&mut self, first: (i64, i64)) -> io::Result<Vec<MatrixPoint>> {
        let point = |x: i64, y: i64| MatrixPoint { x: x as f64, y: y as f64 };
        let ((mut x, mut y), (mut dx, mut dy)) = (first, (1, 0));
        let mut corners = vec![point(x, y)];
        loop {
            (x, y) = (x + dx, y + dy);
            if (x, y) == first {
                return Ok(corners);
            }
            let ahead_left = (x + (dx + dy - 1) / 2, y + (dy - dx - 1) / 2);
            let ahead_right = (x + (dx - dy - 1) / 2, y + (dy + dx - 1) / 2);
            // Trying the left turn first is what joins diagonal neighbours.
            (dx, dy) = if self.is_inside(ahead_left)? {
                (dy, -dx)
            } else if self.is_inside(ahead_right)? {
                continue;
            } else {
                (-dy, dx)
            };
            corners.push(point(x, y));
        }
    }

    fn is_inside(&mut self, (x, y): (i64, i64)) -> io::Result<bool> {
        let side = i64::from(BLOCK_SIDE);
        let block = Block { column: x.div_euclid(side), row: y.div_euclid(side) };
        let values = self.blocks.try_get_or_insert(block, || self.layer.block(block))?;
        let index = (y.rem_euclid(side) * side + x.rem_euclid(side)) as usize;
        Ok(values.as_ref().is_some_and(|values| values[index] != 0))
    }
}

/// Douglas and Peucker's method, on each quarter of the ring so that a thin one keeps four points.
fn simplify(ring: &[MatrixPoint], tolerance_px: f64) -> Vec<MatrixPoint> {
    let count = ring.len();
    let mut arcs: Vec<_> =
        (0..4).rev().map(|quarter| (quarter * count / 4, (quarter + 1) * count / 4)).collect();
    let mut kept = Vec::new();
    while let Some((start, end)) = arcs.pop() {
        let distances = (start + 1..end)
            .map(|index| (index, distance(ring[index], ring[start], ring[end % count])));
        match distances.max_by(|a, b| a.1.total_cmp(&b.1)) {
            Some((farthest, distance)) if distance > tolerance_px => {
                arcs.extend([(farthest, end), (start, farthest)])
            }
            _ => kept.push(ring[start]),
        }
    }
    kept
}

/// From `point` to the segment between `a` and `b`.
fn distance(point: MatrixPoint, a: MatrixPoint, b: MatrixPoint) -> f64 {
    let (along_x, along_y, x, y) = (b.x - a.x, b.y - a.y, point.x - a.x, point.y - a.y);
    let length_squared = (along_x * along_x + along_y * along_y).max(f64::MIN_POSITIVE);
    let share = ((x * along_x + y * along_y) / length_squared).clamp(0.0, 1.0);
    (x - share * along_x).hypot(y - share * along_y)
}
