//! Measures the colour and sharpness of a block. docs/bundles.md defines both measures.
//!
//! Sums are whole numbers, so no machine or order changes them. Nothing finer than 2 × 2 pixels is
//! looked at, because that is where codecs and resampling differ.

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex};

use crate::bundle::{Channel, Manifest};
use crate::findings::{BLOCK_SIDE, Block};
use crate::geometry::Grid;
use crate::slide::Rgb;
use crate::sync::lock;

const SIDE: usize = BLOCK_SIDE as usize;
/// Colour is judged on the means of cells of this side, which chroma subsampling does not change.
const CELL_PX: usize = 4;
/// A cell is stained if it has a channel below this...
const STAINED_BELOW: u8 = 210;
/// ...and its channels differ by this much, which dust, bubbles and a coverslip's edge do not.
const STAINED_CHROMA: u8 = 10;
/// An eighth of a block. Fat, a lumen or a sliver of tissue has less, and is not judged.
const MIN_STAINED_CELLS: usize = SIDE * SIDE / (CELL_PX * CELL_PX) / 8;
/// Below this, optical density is mostly noise.
const BLACK: usize = 8;

/// Sharpness is judged on bins of 2 × 2 pixels, whose brightness counts 16 to a grey level.
const BINS: usize = SIDE / 2;
const GREY_LEVEL: u16 = 16;
/// Taken off each difference, or noise and JPEG's blocks would pass for detail.
const NOISE: u16 = 2 * GREY_LEVEL;
const FINE_BINS: usize = 1;
const COARSE_BINS: usize = 4;
/// Even badly blurred tissue varies over this distance. Serum, mucus and tinted glass do not.
const WIDE_BINS: usize = 12;
const MIN_WIDE_DETAIL: f64 = 2.0 * GREY_LEVEL as f64;

/// Optical density, in 1,024ths.
static DENSITY: LazyLock<[i32; 256]> = LazyLock::new(|| {
    std::array::from_fn(|level| (1024.0 * (255.0 / level.max(BLACK) as f64).ln()).round() as i32)
});

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    pub stained_cells: u16,
    /// The lead of a channel that the best tenth of the stained cells reach. Nearly all H&E has
    /// some eosin, however blue its nuclei, and an immunostain has none.
    pub lead: f32,
    /// Fine detail over coarse detail, so that the strength of the stain cancels.
    pub sharpness: f32,
}

impl Reading {
    /// `None` for a block with too little to judge.
    pub fn of(pixels: &[Rgb], block: Block, grid: &Grid, channel: Channel) -> Option<Self> {
        let scanned = block.rect().intersection(grid.bounds())?;
        let (width, height) = (scanned.width as usize, scanned.height as usize);
        let mut leads = leads(pixels, width, height, channel);
        let stained_cells = leads.len();
        if stained_cells < MIN_STAINED_CELLS {
            return None;
        }
        let bins = brightness(pixels);
        let detail = |distance| detail(&bins, width / 2, height / 2, distance);
        (detail(WIDE_BINS) >= MIN_WIDE_DETAIL).then(|| Self {
            stained_cells: stained_cells as u16,
            lead: f32::from(*leads.select_nth_unstable(stained_cells * 9 / 10).1) / 1000.0,
            sharpness: (detail(FINE_BINS) / detail(COARSE_BINS).max(GREY_LEVEL.into())) as f32,
        })
    }
}

/// For each stained cell, in thousandths: how much more `channel` is absorbed than either other,
/// as a share of all three.
fn leads(pixels: &[Rgb], width: usize, height: usize, channel: Channel) -> Vec<i16> {
    let density = &*DENSITY;
    let [own, second, third] = [0, 1, 2].map(|step| (channel as usize + step) % 3);
    let mut leads = Vec::with_capacity(pixels.len() / (CELL_PX * CELL_PX));
    for rows in pixels.chunks_exact(CELL_PX * SIDE).take(height / CELL_PX) {
        let columns = column_sums(rows);
        for cell in columns.as_chunks::<CELL_PX>().0.iter().take(width / CELL_PX) {
            let mean = |at: usize| (cell[0][at] + cell[1][at] + cell[2][at] + cell[3][at] + 8) / 16;
            let [own, second, third] = [mean(own) as u8, mean(second) as u8, mean(third) as u8];
            let (darkest, lightest) = (own.min(second).min(third), own.max(second).max(third));
            if darkest < STAINED_BELOW && lightest - darkest >= STAINED_CHROMA {
                let [own, second, third] = [own, second, third].map(|it| density[usize::from(it)]);
                leads.push((1000 * (own - second.max(third)) / (own + second + third)) as i16);
            }
        }
    }
    leads
}

/// Red + 2 × green + blue of each bin: near to JPEG's luma, which it does not subsample.
fn brightness(pixels: &[Rgb]) -> [[i16; BINS]; BINS] {
    let mut bins = [[0; BINS]; BINS];
    for (line, rows) in bins.iter_mut().zip(pixels.chunks_exact(2 * SIDE)) {
        let columns = column_sums(rows);
        for (bin, [left, right]) in line.iter_mut().zip(columns.as_chunks().0) {
            *bin = (left[0] + right[0] + 2 * (left[1] + right[1]) + left[2] + right[2]) as i16;
        }
    }
    bins
}

fn column_sums(rows: &[Rgb]) -> [[u16; 3]; SIDE] {
    let mut sums = [[0_u16; 3]; SIDE];
    for row in rows.chunks_exact(SIDE) {
        for (sum, &sample) in sums.as_flattened_mut().iter_mut().zip(row.as_flattened()) {
            *sum = sum.wrapping_add(sample.into());
        }
    }
    sums
}

/// The mean size of the second difference over `distance` bins, across and down, less the noise.
fn detail(bins: &[[i16; BINS]; BINS], width: usize, height: usize, distance: usize) -> f64 {
    let (mut sum, mut count) = (0_u32, 0);
    let mut add = |before: &[i16], middle: &[i16], after: &[i16]| {
        // Nothing here can overflow, and unchecked the loop becomes vector code.
        let sizes = before.iter().zip(middle).zip(after).map(|((before, middle), after)| {
            let difference = before.wrapping_add(*after).wrapping_sub(middle.wrapping_mul(2));
            u32::from(difference.unsigned_abs().saturating_sub(NOISE))
        });
        count += sizes.len();
        sum += sizes.fold(0, u32::wrapping_add);
    };
    for (y, line) in bins.iter().enumerate().take(height) {
        if width > 2 * distance {
            add(line, &line[distance..], &line[2 * distance..width]);
        }
        if y + 2 * distance < height {
            add(&line[..width], &bins[y + distance], &bins[y + 2 * distance]);
        }
    }
    f64::from(sum) / count.max(1) as f64
}

/// Collects the readings of a source's blocks as they pass.
pub(super) struct Gauge {
    channel: Channel,
    readings: Mutex<BTreeMap<Block, Reading>>,
}

impl Gauge {
    /// `None` where the bundle has no limit that needs one.
    pub fn for_bundle(manifest: &Manifest) -> Option<Self> {
        let limits = manifest.limits.as_ref().filter(|limits| limits.judges_regions())?;
        let channel = limits.color.map(|color| color.channel).unwrap_or_default();
        Some(Self { channel, readings: Mutex::default() })
    }

    /// Must be given every block that has tissue, with the pixels that the network gets.
    pub fn measure(&self, pixels: &[Rgb], block: Block, grid: &Grid) {
        if let Some(reading) = Reading::of(pixels, block, grid, self.channel) {
            lock(&self.readings).insert(block, reading);
        }
    }

    pub fn take_readings(&self) -> BTreeMap<Block, Reading> {
        std::mem::take(&mut lock(&self.readings))
    }
}
