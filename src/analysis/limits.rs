//! Holds a slide to its bundle's limits, region by region. A region is a block.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use super::gauge::Reading;
use super::outline::Tracer;
use super::{Analysis, Sources, rounded};
use crate::bundle::{AreaLimit, Channel, Limits, Manifest};
use crate::findings::{
    BLOCK_PIXELS, BLOCK_SIDE, Block, Cause, Layer, LimitsReport, Object, OutsidePatch,
};
use crate::geometry::{Grid, MatrixPoint, Placement, Rect, SlidePointMm, SpacingUm};

/// A region counts as outside only if such regions hold this share of the stained tissue in it and
/// its eight neighbours. Two by two do, amid sound tissue. One alone does not, nor a line along an
/// edge or a fold.
const NEIGHBOURS_OUTSIDE: f64 = 0.4;

/// The regions that lie outside, for each of [`Cause::ALL`].
type Outside = [BTreeSet<Block>; 2];

/// The regions of a slide that can be judged.
pub struct Regions {
    grid: Grid,
    placement: Placement,
    pub readings: BTreeMap<Block, Reading>,
}

/// Adds the limits' report to an analysis, and a gap for each limit that withholds the all-clear.
pub(super) fn apply(
    sources: &Sources,
    manifest: &Manifest,
    scratch: &Path,
    analysis: &mut Analysis,
) -> io::Result<()> {
    let Some(limits) = &manifest.limits else { return Ok(()) };
    if limits.judges_regions() {
        let gauged = sources.iter().find_map(|source| Some((source, source.gauge()?)));
        let (source, gauge) = gauged.ok_or(io::Error::other("no stage measured the limits"))?;
        let (grid, placement) = (*source.grid(), source.placement());
        let regions = Regions { grid, placement, readings: gauge.take_readings() };
        let outside = regions.outside(limits);
        let (report, gap) = regions.weigh(&outside, limits);
        analysis.limits =
            Some(LimitsReport { outside: regions.patches(outside, scratch)?, ..report });
        analysis.gaps.extend(gap);
    }
    if let Some(AreaLimit { finding, area_um2: least }) = &limits.min_area {
        let found = analysis.totals.get(finding).and_then(|total| total.area_um2).unwrap_or(0.0);
        analysis.gaps.extend((found < *least).then(|| {
            format!(
                "Too little {finding} was found: {} µm², where the bundle needs {least} µm².",
                found.floor()
            )
        }));
    }
    Ok(())
}

impl Regions {
    /// Reads the pixels that a stage would get, with no network. One for each of [`Channel::ALL`].
    pub fn survey(sources: &Sources, stage: &str) -> [Self; 3] {
        let source = sources.named(stage);
        let (grid, placement) = (*source.grid(), source.placement());
        let mut all = Channel::ALL.map(|_| Self { grid, placement, readings: BTreeMap::new() });
        for &block in source.blocks() {
            let pixels = source.read(block.rect());
            for (regions, channel) in all.iter_mut().zip(Channel::ALL) {
                let reading = Reading::of(&pixels, block, &grid, channel);
                regions.readings.extend(reading.map(|reading| (block, reading)));
            }
        }
        all
    }

    /// The report, with no patches, and a sentence on why if the limits withhold the all-clear.
    pub fn judge(&self, limits: &Limits) -> (LimitsReport, Option<String>) {
        self.weigh(&self.outside(limits), limits)
    }

    fn weigh(&self, outside: &Outside, limits: &Limits) -> (LimitsReport, Option<String>) {
        let judged_mm2 = self.area_mm2(self.readings.keys().copied());
        let outside_mm2 = self.area_mm2(outside.iter().flatten().copied());
        let allowed_mm2 = limits.max_outside_mm2.min(limits.max_outside_share * judged_mm2);
        let gap = if self.readings.is_empty() {
            Some("The tissue is too sparse, pale or blurred for its colour and sharpness to be judged.".into())
        } else {
            let areas = outside.each_ref().map(|blocks| self.area_mm2(blocks.iter().copied()));
            (outside_mm2 > allowed_mm2).then(|| excess(areas, judged_mm2, allowed_mm2))
        };
        let exceeded = gap.is_some();
        (LimitsReport { exceeded, judged_mm2, outside_mm2, outside: Vec::new() }, gap)
    }

    /// Where the colour is wrong, sharpness means little.
    fn outside(&self, limits: &Limits) -> Outside {
        let cause_of = |reading: &Reading| {
            if limits.color.is_some_and(|color| reading.lead < color.min_lead as f32) {
                return Some(Cause::Color);
            }
            let least = limits.min_sharpness.unwrap_or(0.0) as f32;
            (reading.sharpness < least).then_some(Cause::Sharpness)
        };
        let has_company = |block: Block| {
            let near = || around(block).filter_map(|other| self.readings.get(&other));
            let cells = |reading: &Reading| f64::from(reading.stained_cells);
            let outside: f64 = near().filter(|it| cause_of(it).is_some()).map(cells).sum();
            outside >= NEIGHBOURS_OUTSIDE * near().map(cells).sum::<f64>()
        };
        Cause::ALL.map(|cause| {
            let own = self.readings.iter().filter(|(_, reading)| cause_of(reading) == Some(cause));
            own.map(|(block, _)| *block).filter(|block| has_company(*block)).collect()
        })
    }

    fn patches(&self, outside: Outside, scratch: &Path) -> io::Result<Vec<OutsidePatch>> {
        let mut patches = Vec::new();
        for (cause, mut left) in Cause::ALL.into_iter().zip(outside) {
            let layer = self.pixel_for_each(&left, scratch)?;
            let mut tracer = Tracer::new(&layer);
            while let Some(first) = left.pop_first() {
                let (mut members, mut frontier) = (Vec::new(), vec![first]);
                while let Some(block) = frontier.pop() {
                    members.push(block);
                    frontier.extend(around(block).filter(|other| left.remove(other)));
                }
                let corners =
                    tracer.outline((first.column, first.row), Object::MAX_OUTLINE_POINTS)?;
                patches.push(OutsidePatch {
                    cause,
                    area_mm2: self.area_mm2(members.into_iter()),
                    outline_mm: corners.into_iter().map(|corner| self.on_slide(corner)).collect(),
                });
            }
        }
        patches.sort_by(|a, b| b.area_mm2.total_cmp(&a.area_mm2));
        patches.truncate(OutsidePatch::MAX_LISTED);
        Ok(patches)
    }

    /// A layer whose pixels are regions, so that they can be traced like an object's.
    fn pixel_for_each(&self, regions: &BTreeSet<Block>, scratch: &Path) -> io::Result<Layer<u8>> {
        let mut blocks = BTreeMap::new();
        for region in regions {
            let pixel = Rect::new(region.column, region.row, 1, 1);
            for block in Block::touching(pixel) {
                let values = blocks.entry(block).or_insert_with(|| vec![0; BLOCK_PIXELS]);
                pixel.copy(&[1], block.rect(), values);
            }
        }
        let spacing_um = SpacingUm::square(self.grid.spacing_um.x * f64::from(BLOCK_SIDE));
        let layer = Layer::new(self.grid.resampled(spacing_um), scratch)?;
        blocks.iter().try_for_each(|(block, values)| layer.put(*block, values))?;
        Ok(layer)
    }

    fn on_slide(&self, corner: MatrixPoint) -> SlidePointMm {
        let SlidePointMm(x, y) = self.placement.to_slide(MatrixPoint {
            x: (corner.x * f64::from(BLOCK_SIDE)).min(self.grid.columns.into()),
            y: (corner.y * f64::from(BLOCK_SIDE)).min(self.grid.rows.into()),
        });
        SlidePointMm(rounded(x), rounded(y))
    }

    fn area_mm2(&self, blocks: impl Iterator<Item = Block>) -> f64 {
        let scanned = blocks.filter_map(|block| block.rect().intersection(self.grid.bounds()));
        let pixels: usize = scanned.map(|rect| rect.pixel_count()).sum();
        rounded(pixels as f64 * self.grid.spacing_um.pixel_area_um2() / 1e6)
    }
}

fn excess(areas_mm2: [f64; 2], judged_mm2: f64, allowed_mm2: f64) -> String {
    let parts = Cause::ALL.into_iter().zip(areas_mm2).filter(|(_, area)| *area > 0.0).map(
        |(cause, area)| match cause {
            Cause::Color => format!("{area:.3} mm² has another colour, as of another stain"),
            Cause::Sharpness => {
                format!("{area:.3} mm² is blurred or featureless, below the least sharpness")
            }
        },
    );
    format!(
        "Tissue lies outside the bundle's limits: {}. Of the {judged_mm2:.3} mm² judged, {allowed_mm2:.3} mm² may.",
        parts.collect::<Vec<_>>().join(", and ")
    )
}

/// A block and its eight neighbours.
fn around(Block { row, column }: Block) -> impl Iterator<Item = Block> {
    (row - 1..=row + 1)
        .flat_map(move |row| (column - 1..=column + 1).map(move |column| Block { row, column }))
}
