//! Which regions of a slide lie outside which limit. A region is a block.

use std::collections::{BTreeMap, BTreeSet};

use fimbria_formats::bundle::{Channel, Limits};
use fimbria_formats::findings::{BLOCK_SIDE, Block, Cause, Object};
use fimbria_formats::geometry::{Grid, MatrixPoint, Placement, Rect};

use crate::analysis::colour_and_sharpness::Reading;
use crate::analysis::novelty::NoveltyPlane;
use crate::analysis::{Sources, rounded};

/// A region counts as outside only if such regions hold this share of the stained tissue in it and
/// its eight neighbours. Two by two do, amid sound tissue. One alone does not, nor a line along an
/// edge or a fold.
const NEIGHBOURS_OUTSIDE: f64 = 0.4;
/// A lesion is rich in nuclei, and blur leaves it dark. Mucin, fibre and fluid have less than this
/// share of the haematoxylin of the slide's own sound tissue...
const PALE_SHARE: f32 = 0.6;
/// ...and less than this optical density, however dark the slide.
const PALE_DENSITY: f32 = 0.5;
/// Where no more than this share of a slide is sound, the pale rest may be tissue that took no stain.
const SOUND_FOR_PALE: f64 = 0.8;

/// The regions of a slide that can be judged.
pub struct Regions {
    pub(super) grid: Grid,
    pub(super) placement: Placement,
    pub readings: BTreeMap<Block, Reading>,
    /// The mean over each region and its neighbours. Empty unless a network gives it.
    pub(super) novelty: BTreeMap<Block, f64>,
}

impl Regions {
    pub(super) fn new(
        grid: Grid,
        placement: Placement,
        readings: BTreeMap<Block, Reading>,
    ) -> Self {
        Self { grid, placement, readings, novelty: BTreeMap::new() }
    }

    /// Reads the pixels that a stage would get, with no network. One for each of [`Channel::ALL`].
    pub fn survey(sources: &Sources, stage: &str) -> [Self; 3] {
        let source = sources.named(stage);
        let (grid, placement) = (*source.grid(), source.placement());
        let mut all = Channel::ALL.map(|_| Self::new(grid, placement, BTreeMap::new()));
        for &block in source.blocks() {
            let pixels = source.read(block.rect());
            for (regions, channel) in all.iter_mut().zip(Channel::ALL) {
                let reading = Reading::of(&pixels, block, &grid, channel);
                regions.readings.extend(reading.map(|reading| (block, reading)));
            }
        }
        all
    }

    /// `plane` lies on `grid`, which may be another stage's.
    pub(super) fn add_novelty(&mut self, plane: &NoveltyPlane, grid: &Grid) {
        let own = |block: Block| {
            let scanned = block.rect().intersection(self.grid.bounds())?;
            let cover = Block::touching(self.grid.cover(scanned, grid));
            cover.filter_map(|it| plane.get(it)).reduce(f32::max)
        };
        let smoothed = self.readings.keys().filter_map(|&block| {
            let near = self.near(block).filter_map(|(it, _, cells)| Some((own(it)?, cells)));
            let (sum, cells) = near.fold((0.0, 0.0), |(sum, total), (novelty, cells)| {
                (sum + f64::from(novelty) * cells, total + cells)
            });
            (cells > 0.0).then(|| (block, rounded(sum / cells)))
        });
        self.novelty = smoothed.collect();
    }

    /// For each of [`Cause::ALL`]. A region has only the first cause that applies: where the colour
    /// is wrong, sharpness means little.
    pub(super) fn outside(&self, limits: &Limits) -> [BTreeSet<Block>; 3] {
        let pale_below = self.pale_below(limits);
        let cause_of = |reading: &Reading| {
            fault(reading, limits).filter(|_| reading.haematoxylin >= pale_below)
        };
        let mut outside = [const { BTreeSet::new() }; 3];
        for (&block, reading) in &self.readings {
            let is_novel = (limits.novelty.zip(self.novelty.get(&block)))
                .is_some_and(|(limit, novelty)| *novelty > limit.max);
            let cause = cause_of(reading)
                .filter(|_| {
                    self.share_near(block, |it| cause_of(it).is_some()) >= NEIGHBOURS_OUTSIDE
                })
                .or(is_novel.then_some(Cause::Novelty));
            if let Some(cause) = cause {
                outside[cause as usize].insert(block);
            }
        }
        outside
    }

    /// The blocks under an object's centre and outline.
    pub(super) fn under(&self, object: &Object) -> impl Iterator<Item = Block> {
        let places = std::iter::once(&object.centroid_mm).chain(&object.outline_mm);
        places.flat_map(|place| {
            let MatrixPoint { x, y } = self.placement.to_matrix(*place);
            Block::touching(Rect::new(x as i64, y as i64, 1, 1))
        })
    }

    /// Whether it is a region amid tissue of sound colour and sharpness.
    pub(super) fn is_sound(&self, block: Block, limits: &Limits) -> bool {
        self.readings.get(&block).is_some_and(|reading| fault(reading, limits).is_none())
            && self.share_near(block, |it| fault(it, limits).is_some()) < NEIGHBOURS_OUTSIDE
    }

    pub(super) fn is_familiar(&self, block: Block, limits: &Limits) -> bool {
        limits.novelty.zip(self.novelty.get(&block)).is_some_and(|(limit, own)| *own <= limit.max)
    }

    /// The highest novelty that regions of more than this area reach, if there are so many.
    pub(super) fn novelty_over(&self, allowed_mm2: f64) -> Option<f64> {
        let mut regions: Vec<_> = self.novelty.iter().collect();
        regions.sort_by(|a, b| b.1.total_cmp(a.1));
        let mut area_mm2 = 0.0;
        let first_beyond = regions.iter().find(|(block, _)| {
            area_mm2 += self.area_mm2([**block]);
            area_mm2 > allowed_mm2
        });
        first_beyond.map(|(_, novelty)| **novelty)
    }

    pub(super) fn area_mm2(&self, blocks: impl IntoIterator<Item = Block>) -> f64 {
        let scanned =
            blocks.into_iter().filter_map(|it| it.rect().intersection(self.grid.bounds()));
        let pixels: usize = scanned.map(|rect| rect.pixel_count()).sum();
        rounded(pixels as f64 * self.grid.spacing_um.pixel_area_um2() / 1e6)
    }

    /// Without their glass. Faded tissue passes for glass, so half of a region always counts.
    pub(super) fn stained_mm2<'a>(&self, blocks: impl Iterator<Item = &'a Block>) -> f64 {
        let pixel_mm2 = self.grid.spacing_um.pixel_area_um2() / 1e6;
        let each = blocks.filter_map(|block| {
            let stained_mm2 = self.readings.get(block)?.stained_pixels() as f64 * pixel_mm2;
            Some(stained_mm2.max(self.area_mm2([*block]) / 2.0))
        });
        rounded(each.fold(0.0, |sum, mm2| sum + mm2))
    }

    pub(super) fn side_um(&self) -> f64 {
        self.grid.spacing_um.x * f64::from(BLOCK_SIDE)
    }

    /// Under this much haematoxylin, no lesion can hide.
    fn pale_below(&self, limits: &Limits) -> f32 {
        let sound = self.readings.values().filter(|reading| fault(reading, limits).is_none());
        let mut densities: Vec<_> = sound.map(|reading| reading.haematoxylin).collect();
        if densities.len() as f64 <= SOUND_FOR_PALE * self.readings.len() as f64 {
            return 0.0;
        }
        let rank = densities.len() * 3 / 4;
        PALE_DENSITY.min(PALE_SHARE * *densities.select_nth_unstable_by(rank, f32::total_cmp).1)
    }

    /// The judged regions among a block and its neighbours, each with its count of stained cells.
    fn near(&self, block: Block) -> impl Iterator<Item = (Block, &Reading, f64)> {
        around(block).filter_map(|other| {
            let reading = self.readings.get(&other)?;
            Some((other, reading, reading.stained_cells.into()))
        })
    }

    fn share_near(&self, block: Block, counts: impl Fn(&Reading) -> bool) -> f64 {
        let counted = self.near(block).filter(|(_, reading, _)| counts(reading));
        counted.map(|it| it.2).sum::<f64>() / self.near(block).map(|it| it.2).sum::<f64>()
    }
}

fn fault(reading: &Reading, limits: &Limits) -> Option<Cause> {
    if limits.color.is_some_and(|color| reading.lead < color.min_lead as f32) {
        return Some(Cause::Color);
    }
    (reading.sharpness < limits.min_sharpness.unwrap_or(0.0) as f32).then_some(Cause::Sharpness)
}

/// A block and its eight neighbours.
pub(super) fn around(Block { row, column }: Block) -> impl Iterator<Item = Block> {
    (row - 1..=row + 1)
        .flat_map(move |row| (column - 1..=column + 1).map(move |column| Block { row, column }))
}
