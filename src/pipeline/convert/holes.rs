//! Where tissue runs into tiles that the file lacks. They are written as white, which would pass
//! for glass, so the header has to tell of it.
//!
//! OpenSlide shows an absent tile as transparent. A coarser level may have a tile there all the
//! same, which its writer has filled, so a straight edge against white or black is looked up in the base.

use std::collections::BTreeMap;

use fimbria_formats::geometry::Rect;

use super::file::{Image, ScannerFile};
use super::openslide::Argb;
use crate::analysis::{MIN_CUT_UM, is_surely_stained};

/// A narrower gap is a seam, which rounding leaves between the pictures of a .mrxs.
const MIN_HOLE_PX: usize = 8;
/// Compression and rounding blur the edge of a hole by so many pixels.
const EDGE_PX: usize = 2;
/// Only so many of the lines that cross the shortest cut are looked at.
const LINES_PER_CUT: usize = 4;
/// Compression moves a writer's white or black by no more than this.
const FILL_TOLERANCE: u8 = 5;

impl ScannerFile {
    /// Whether tissue ends against a hole in or beside a frame, of which these are the pixels.
    pub(super) fn cuts_tissue(
        &self,
        image: &Image,
        level: i32,
        frame: Rect,
        pixels: &[Argb],
    ) -> Result<bool, String> {
        let matrix = Rect::new(0, 0, image.size.0, image.size.1);
        let near = frame.grown(MIN_HOLE_PX as u32).intersection(matrix);
        let near = near.filter(|_| self.may_lack_tiles() && pixels.iter().any(is_empty));
        let (Some(near), Some(base_um)) = (near, self.pixel_size_um()) else { return Ok(false) };
        let (pixels, width) = (self.read_rect(image, level, near)?, near.width as usize);
        if !pixels.iter().any(is_tissue) {
            return Ok(false);
        }
        let cut_px = (MIN_CUT_UM / (image.scale.0 * base_um.coarsest())).ceil() as usize;
        let step = (cut_px / LINES_PER_CUT).max(1);
        let least = cut_px / step;
        let rows = (0..).zip(pixels.chunks(width)).step_by(step).map(|(y, row)| (y, row.to_vec()));
        let column = |x: usize| (x, pixels[x..].iter().step_by(width).copied().collect());
        let columns = (0..width).step_by(step).map(column);
        let down = straight_edges(rows, least);
        let across = straight_edges(columns, least);
        let across = across.map(|edge| Vec::from_iter(edge.into_iter().map(|(y, x)| (x, y))));
        for edge in down.chain(across) {
            let mut absent = 0;
            for (x, y) in edge {
                let pixel = Rect::new(near.x + x as i64, near.y + y as i64, 1, 1);
                let is_absent =
                    pixels[y * width + x] == 0 || self.read_rect(image, 0, pixel)? == [0];
                absent += usize::from(is_absent);
            }
            if absent >= least {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Where `least` or more of the lines go from tissue into emptiness at one place. An edge has a pixel
/// in the emptiness for each: its place along the line, and the line's number.
fn straight_edges(
    lines: impl Iterator<Item = (usize, Vec<Argb>)>,
    least: usize,
) -> impl Iterator<Item = Vec<(usize, usize)>> {
    let mut edges = BTreeMap::<usize, Vec<_>>::new();
    for (number, line) in lines {
        for at in places_past_tissue(&line) {
            // It counts for its neighbours too, so that a blurred edge stays one.
            (at..=at + EDGE_PX)
                .for_each(|place| edges.entry(place).or_default().push((at, number)));
        }
    }
    edges.into_values().filter(move |edge| edge.len() >= least)
}

/// A pixel well inside each empty run of a line, at each end of it that meets tissue.
fn places_past_tissue(line: &[Argb]) -> Vec<usize> {
    let (mut places, mut start) = (Vec::new(), 0_usize);
    for run in line.chunk_by(|a, b| is_empty(a) == is_empty(b)) {
        let end = start + run.len();
        if run.len() >= MIN_HOLE_PX && is_empty(&run[0]) {
            let before = line[start.saturating_sub(EDGE_PX + 1)..start].iter().any(is_tissue);
            let after = line[end..].iter().take(EDGE_PX + 1).any(is_tissue);
            places.extend(before.then_some(start + EDGE_PX));
            places.extend(after.then_some(end - 1 - EDGE_PX));
        }
        start = end;
    }
    places
}

/// Transparent, or a writer's fill.
fn is_empty(pixel: &Argb) -> bool {
    let [_, red, green, blue] = pixel.to_be_bytes();
    red.max(green).max(blue) <= FILL_TOLERANCE || !red.min(green).min(blue) <= FILL_TOLERANCE
}

fn is_tissue(pixel: &Argb) -> bool {
    let [_, colour @ ..] = pixel.to_be_bytes();
    is_surely_stained(colour)
}
