//! Shrinks blocks into the overview as they are read, so that it costs no decoding.

use fimbria_formats::findings::{BLOCK_SIDE, Block, Overview};
use fimbria_formats::geometry::{Grid, Rect, SpacingUm};
use fimbria_formats::slide::{Rgb, WHITE};

use super::tissue::mean_of;

const MAX_SIDE_PX: u32 = 2560;
const ROW_SAMPLES: usize = 3 * BLOCK_SIDE as usize;

/// A white overview, smaller than `grid` by a power of two.
pub fn blank(grid: &Grid) -> Overview {
    let factor = f64::from(grid.columns.max(grid.rows).div_ceil(MAX_SIDE_PX).next_power_of_two());
    let grid =
        grid.resampled(SpacingUm { x: grid.spacing_um.x * factor, y: grid.spacing_um.y * factor });
    Overview { grid, pixels: vec![WHITE; grid.bounds().pixel_count()], unread: Vec::new() }
}

/// Where a block of `grid` lies in `overview`, and its pixels there.
pub fn shrink(pixels: &[Rgb], block: Block, grid: &Grid, overview: &Grid) -> (Rect, Vec<Rgb>) {
    let rect = grid.cover(block.rect(), overview);
    let (side, factor) = (rect.width as usize, (BLOCK_SIDE / rect.width) as usize);
    if factor == 1 {
        return (rect, pixels.to_vec());
    }
    let mut shrunk = Vec::with_capacity(side * side);
    for rows in pixels.as_flattened().chunks_exact(factor * ROW_SAMPLES) {
        let mut sums = [0_u16; ROW_SAMPLES];
        for row in rows.as_chunks::<ROW_SAMPLES>().0 {
            sums.iter_mut().zip(row).for_each(|(sum, sample)| *sum += u16::from(*sample));
        }
        let columns = sums.as_chunks().0.chunks_exact(factor);
        shrunk.extend(columns.map(|columns| mean_of(columns, (factor * factor) as u32)));
    }
    (rect, shrunk)
}

/// The darker value wins, so that blocks that share a pixel may come in any order.
pub fn paint(overview: &mut Overview, rect: Rect, pixels: &[Rgb]) {
    let bounds = overview.grid.bounds();
    let Some(shared) = rect.intersection(bounds) else { return };
    for (from, to) in rect.rows_of(shared).zip(bounds.rows_of(shared)) {
        for (old, new) in overview.pixels[to].iter_mut().zip(&pixels[from]) {
            *old = (*old).min(*new);
        }
    }
}
