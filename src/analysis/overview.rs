//! Shrinks blocks into the overview as they are read, so that it costs no decoding.

use crate::findings::{BLOCK_SIDE, Block, Overview};
use crate::geometry::{Grid, Rect, SpacingUm};
use crate::slide::{Rgb, WHITE};

const MAX_SIDE_PX: u32 = 2560;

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
    let mut sums = vec![[0_u32; 3]; side * side];
    for (y, row) in pixels.chunks_exact(BLOCK_SIDE as usize).enumerate() {
        for (sum, run) in sums[y / factor * side..].iter_mut().zip(row.chunks_exact(factor)) {
            for pixel in run {
                *sum =
                    std::array::from_fn(|channel| sum[channel].wrapping_add(pixel[channel].into()));
            }
        }
    }
    let count = (factor * factor) as u32;
    (rect, sums.iter().map(|sum| sum.map(|sum| ((sum + count / 2) / count) as u8)).collect())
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
