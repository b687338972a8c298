//! Tells tissue from glass. This only saves work, so every doubt counts as tissue.
//!
//! Glass is bright, grey and flat. Colour is judged on the means of small cells, which noise and
//! compression don't tint.

use crate::findings::BLOCK_SIDE;
use crate::geometry::{Grid, Rect};
use crate::slide::Rgb;

const CELL_UM: f64 = 8.0;
/// A block this near to tissue is analysed with it, so that no object loses its fringe.
pub const HALO_PX: u32 = 16;
/// A cell is tissue from this chroma on: its highest channel less its lowest.
const STAINED_CHROMA: u8 = 7;
/// No scanner tints its glass this much.
const CERTAIN_CHROMA: u8 = 16;
/// Glass varies by less than this across a slide.
const ABOVE_GLASS_CHROMA: u8 = 5;
/// A cell with a channel below this is tissue.
const DARK_CELL: u8 = 225;
/// So is a cell that holds one pixel with a channel below this.
const DARK_PIXEL: u8 = 200;
/// So is a cell this much darker than the brightest of its block.
const CONTRAST: u8 = 8;
/// Brighter cells are the white that fills what was not scanned, which glass must not contrast with.
const UNSCANNED: u8 = 253;

#[derive(Clone, Copy, Debug)]
pub struct Cell {
    pub rect: Rect,
    pub mean: Rgb,
    darkest_pixel: u8,
}

impl Cell {
    pub fn chroma(&self) -> u8 {
        self.mean.iter().max().unwrap_or(&0) - self.darkest_channel()
    }

    pub fn is_stained(&self) -> bool {
        self.chroma() >= STAINED_CHROMA
    }

    pub fn darkest_channel(&self) -> u8 {
        self.mean[0].min(self.mean[1]).min(self.mean[2])
    }
}

/// A power of two, so that cells share out a block.
pub fn cell_side_px(grid: &Grid) -> u32 {
    1_u32 << (CELL_UM / grid.spacing_um.coarsest()).log2().round().clamp(0.0, 5.0) as u32
}

/// The cells of `pixels`, an image of `rect` in `grid`, as far as they lie inside the grid.
pub fn cells(pixels: &[Rgb], rect: Rect, grid: &Grid, side: u32) -> Vec<Cell> {
    let Some(scanned) = rect.intersection(grid.bounds()) else { return Vec::new() };
    let squares = scanned.tiles(side).map(|(column, row)| {
        Rect::new(column * i64::from(side), row * i64::from(side), side, side)
    });
    let measure = |cell: Rect| {
        let (mut sums, mut darkest_pixel) = ([0_u32; 3], u8::MAX);
        for row in rect.rows_of(cell) {
            for &[red, green, blue] in &pixels[row] {
                sums[0] = sums[0].wrapping_add(red.into());
                sums[1] = sums[1].wrapping_add(green.into());
                sums[2] = sums[2].wrapping_add(blue.into());
                darkest_pixel = darkest_pixel.min(red).min(green).min(blue);
            }
        }
        let count = cell.pixel_count() as u32;
        Cell { rect: cell, mean: sums.map(|sum| ((sum + count / 2) / count) as u8), darkest_pixel }
    };
    squares.filter_map(|square| square.intersection(scanned)).map(measure).collect()
}

/// What one block shows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Survey {
    /// One bit for the block itself and each of its neighbours that its tissue's halo touches.
    reach: u16,
    pub tissue: Tissue,
}

impl Survey {
    pub fn of(pixels: &[Rgb], block: Rect, grid: &Grid) -> Self {
        let cells = cells(pixels, block, grid, cell_side_px(grid));
        let scanned = cells.iter().map(Cell::darkest_channel).filter(|&value| value < UNSCANNED);
        let darker_than = DARK_CELL.max(scanned.max().unwrap_or(0).saturating_sub(CONTRAST - 1));
        let mut survey = Self::default();
        for cell in &cells {
            let is_tissue = cell.is_stained()
                || cell.darkest_channel() < darker_than
                || cell.darkest_pixel < DARK_PIXEL;
            let pixels = if is_tissue { cell.rect.pixel_count() as u64 } else { 0 };
            survey.tissue.add(Tissue { pixels, greatest_chroma: cell.chroma() });
            if is_tissue {
                let in_block =
                    Rect { x: cell.rect.x - block.x, y: cell.rect.y - block.y, ..cell.rect };
                for (right, down) in in_block.grown(HALO_PX).tiles(BLOCK_SIDE) {
                    survey.reach |= Self::bit(right, down);
                }
            }
        }
        survey
    }

    /// Whether its tissue is near the block that lies so many to the right and down, -1 to 1.
    pub fn reaches(&self, right: i64, down: i64) -> bool {
        self.reach & Self::bit(right, down) != 0
    }

    fn bit(right: i64, down: i64) -> u16 {
        1 << ((down + 1) * 3 + right + 1)
    }
}

/// The tissue of a block, or of many.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tissue {
    pixels: u64,
    greatest_chroma: u8,
}

impl Tissue {
    pub fn add(&mut self, other: Self) {
        self.pixels += other.pixels;
        self.greatest_chroma = self.greatest_chroma.max(other.greatest_chroma);
    }

    pub fn area_mm2(&self, grid: &Grid) -> f64 {
        self.pixels as f64 * grid.spacing_um.pixel_area_um2() / 1e6
    }

    /// Whether anything is stained. Dim or evenly tinted glass is analysed, in case it is tissue,
    /// but a slide with nothing else on it must not be cleared.
    pub fn is_stained(&self, glass_chroma: u8) -> bool {
        let least =
            glass_chroma.saturating_add(ABOVE_GLASS_CHROMA).clamp(STAINED_CHROMA, CERTAIN_CHROMA);
        self.greatest_chroma >= least
    }
}
