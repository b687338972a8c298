//! The pixels at which a stage's map of points is highest within reach.
//!
//! The map is the sum of the classes that are found as points. So a nucleus whose class is in doubt
//! is neither missed nor found twice. Classes that don't exclude each other give their maximum instead.

use std::io;
use std::ops::Range;
use std::path::Path;

use fimbria_formats::bundle::{Activation, Finding, Stage};
use fimbria_formats::findings::{BLOCK_PIXELS, BLOCK_SIDE, Block, Layer, bits_of_row};
use fimbria_formats::geometry::{Grid, Rect};
use multiversion::multiversion;

/// The height of a probability of 1. Finer steps would turn a network's rounding into peaks.
pub const FULL_HEIGHT: f32 = u16::MAX as f32;
/// From here on a map counts as 1. Overlap rounds each class, which would ripple a sure plateau.
const SURE: f32 = 0.9998;
/// The blocks of a row that are filtered together. They fit the processor's cache.
const STRETCH_BLOCKS: i64 = 16;
const SIDE: usize = BLOCK_SIDE as usize;

/// One finding of points.
pub struct PeakRule {
    pub finding: String,
    pub channel: usize,
    pub reach_px: u32,
    above: f32,
}

pub struct PeakPlane {
    pub rules: Vec<PeakRule>,
    is_summed: bool,
    /// 0 where the map exceeds no rule's threshold.
    heights: Layer<u16>,
    /// 1 + the index of the likeliest class's rule, where the map exceeds that rule's threshold.
    owners: Layer<u8>,
}

/// Pixels side by side, of one rule and one height, with no higher one within reach.
pub struct Summit {
    pub y: i64,
    pub columns: Range<i64>,
    pub rule: usize,
    pub height: u16,
}

impl PeakPlane {
    /// `None` if the stage has no finding of points.
    pub fn new<'a>(
        stage: &Stage,
        findings: impl Iterator<Item = &'a Finding>,
        grid: Grid,
        scratch: &Path,
    ) -> io::Result<Option<Self>> {
        let rule = |finding: &Finding| {
            Some(PeakRule {
                finding: finding.name.clone(),
                channel: stage.channel(&finding.class)?,
                reach_px: stage.reach_px(finding.min_distance_um?),
                above: finding.pixel_threshold? as f32,
            })
        };
        let mut rules: Vec<_> = findings.filter_map(rule).collect();
        if rules.is_empty() {
            return Ok(None);
        }
        // As for areas, a tie goes to the class that the stage lists first.
        rules.sort_by_key(|rule| rule.channel);
        let (heights, owners) = (Layer::new(grid, scratch)?, Layer::new(grid, scratch)?);
        // Classes that exclude each other need one for where there is no point.
        let is_summed =
            stage.activation != Some(Activation::Sigmoid) && rules.len() < stage.classes.len();
        Ok(Some(Self { rules, is_summed, heights, owners }))
    }

    /// Takes a block's probabilities, a plane for each rule. They count where `open` is 1.
    pub fn put(&self, block: Block, planes: &[&[f32]], open: &[u8]) -> io::Result<()> {
        let (heights, owners) = mapped(&self.rules, self.is_summed, planes, open);
        self.heights.put(block, &heights)?;
        self.owners.put(block, &owners)
    }

    /// The blocks that may hold a summit, row by row.
    pub fn blocks(&self) -> Vec<Block> {
        self.owners.blocks().collect()
    }

    /// Those of one row of blocks, in raster order.
    pub fn summits(&self, band: &[Block]) -> io::Result<Vec<Summit>> {
        let mut reaches: Vec<_> = self.rules.iter().map(|rule| rule.reach_px).collect();
        reaches.sort_unstable();
        reaches.dedup();
        let mut summits = Vec::new();
        for stretch in band.chunk_by(|a, b| a.column / STRETCH_BLOCKS == b.column / STRETCH_BLOCKS)
        {
            let (first, last) = (stretch[0].rect(), stretch[stretch.len() - 1].rect());
            let around = Rect::spanning(first.x..last.right(), first.y..first.bottom())
                .grown(reaches[reaches.len() - 1]);
            let Some(heights) = self.heights.read(around)? else { continue };
            for &reach_px in &reaches {
                let highest =
                    highest_of_squares(&heights, around.width as usize, reach_px as usize);
                for &block in stretch {
                    let owners = self.owners.block(block)?.unwrap_or_default();
                    let rect = block.rect();
                    let back = i64::from(reach_px);
                    let squares =
                        around.rows_of(Rect { x: rect.x - back, y: rect.y - back, ..rect });
                    let rows = around.rows_of(rect).zip(squares).zip(owners.as_chunks::<SIDE>().0);
                    for (y, ((row, squares), owners)) in (rect.y..).zip(rows) {
                        let heights = &heights[row];
                        for column in set_bits(tops(heights, &highest[squares], owners)) {
                            let rule = usize::from(owners[column] - 1);
                            if self.rules[rule].reach_px == reach_px {
                                extend(
                                    &mut summits,
                                    rect.x + column as i64,
                                    y,
                                    rule,
                                    heights[column],
                                );
                            }
                        }
                    }
                }
            }
        }
        summits.sort_unstable_by_key(|summit| (summit.y, summit.columns.start));
        Ok(summits)
    }
}

/// Neighbours that are both highest are equally high, so the height needs no comparing.
fn extend(summits: &mut Vec<Summit>, x: i64, y: i64, rule: usize, height: u16) {
    match summits.last_mut().filter(|last| (last.columns.end, last.y, last.rule) == (x, y, rule)) {
        Some(last) => last.columns.end += 1,
        None => summits.push(Summit { y, columns: x..x + 1, rule, height }),
    }
}

fn set_bits(mut bits: u128) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}

/// A block's heights and owners.
#[multiversion(targets("x86_64+avx2"))]
fn mapped(
    rules: &[PeakRule],
    is_summed: bool,
    planes: &[&[f32]],
    open: &[u8],
) -> (Vec<u16>, Vec<u8>) {
    let lowest = rules.iter().map(|rule| rule.above).fold(1.0, f32::min);
    let (mut heights, mut owners) = (vec![0; BLOCK_PIXELS], vec![0; BLOCK_PIXELS]);
    let rows = heights.as_chunks_mut::<SIDE>().0.iter_mut().zip(owners.as_chunks_mut::<SIDE>().0);
    for (line, ((heights, owners), open)) in rows.zip(open.as_chunks::<SIDE>().0).enumerate() {
        let (mut sums, mut best, mut above) = ([0.0_f32; SIDE], [0.0_f32; SIDE], [1.0_f32; SIDE]);
        let mut likeliest = [0_u32; SIDE];
        for ((owner, rule), plane) in (1..).zip(rules).zip(planes) {
            let values = &plane.as_chunks::<SIDE>().0[line];
            for at in 0..SIDE {
                let wins = values[at] > best[at];
                sums[at] += values[at];
                best[at] = if wins { values[at] } else { best[at] };
                above[at] = if wins { rule.above } else { above[at] };
                likeliest[at] = if wins { owner } else { likeliest[at] };
            }
        }
        let map = if is_summed { &sums } else { &best };
        for at in 0..SIDE {
            let value = map[at] * f32::from(open[at]);
            let capped = if value < SURE { value } else { 1.0 };
            // Adding 2^23 leaves the nearest whole number in the low bits, and unlike a cast it is vector code.
            let height = ((capped * FULL_HEIGHT + 8_388_608.0).to_bits() as u16).max(1);
            heights[at] = if value > lowest { height } else { 0 };
            owners[at] = if value > above[at] { likeliest[at] as u8 } else { 0 };
        }
    }
    (heights, owners)
}

/// At each pixel of an image `width` wide, the maximum of the square of `2 × reach + 1` pixels that
/// has its top left corner there. Where that square leaves the image, the value means nothing.
#[multiversion(targets("x86_64+avx2"))]
fn highest_of_squares(image: &[u16], width: usize, reach: usize) -> Vec<u16> {
    let (mut highest, mut next) = (image.to_vec(), vec![0; image.len()]);
    for pitch in [1, width] {
        let mut covered = 1;
        while covered <= 2 * reach {
            let step = covered.min(2 * reach + 1 - covered);
            for ((both, near), far) in next.iter_mut().zip(&highest).zip(&highest[step * pitch..]) {
                *both = *near.max(far);
            }
            std::mem::swap(&mut highest, &mut next);
            covered += step;
        }
    }
    highest
}

/// A bit for each pixel of a block's row that has an owner and is as high as its square.
#[multiversion(targets("x86_64+avx2"))]
fn tops(heights: &[u16], highest: &[u16], owners: &[u8; SIDE]) -> u128 {
    let mut flags = [0_u8; SIDE];
    for (((flag, height), highest), owner) in flags.iter_mut().zip(heights).zip(highest).zip(owners)
    {
        *flag = u8::from((height == highest) & (*owner != 0));
    }
    bits_of_row(&flags)
}
