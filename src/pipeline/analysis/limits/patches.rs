//! Joins the regions that lie outside a limit into outlined patches.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use fimbria_formats::findings::{
    BLOCK_PIXELS, BLOCK_SIDE, Block, Cause, Layer, Object, OutsidePatch,
};
use fimbria_formats::geometry::{MatrixPoint, Rect, SlidePointMm, SpacingUm};

use super::regions::{Regions, around};
use crate::analysis::outline::Tracer;
use crate::analysis::rounded;

/// `outside` has the regions of each of [`Cause::ALL`].
pub fn of(
    regions: &Regions,
    outside: [BTreeSet<Block>; 3],
    scratch: &Path,
) -> io::Result<Vec<OutsidePatch>> {
    let mut patches = Vec::new();
    for (cause, mut left) in Cause::ALL.into_iter().zip(outside) {
        let layer = pixel_for_each(regions, &left, scratch)?;
        let mut tracer = Tracer::new(&layer);
        while let Some(first) = left.pop_first() {
            let (mut members, mut frontier) = (Vec::new(), vec![first]);
            while let Some(block) = frontier.pop() {
                members.push(block);
                frontier.extend(around(block).filter(|other| left.remove(other)));
            }
            let corners = tracer.outline((first.column, first.row), Object::MAX_OUTLINE_POINTS)?;
            patches.push(OutsidePatch {
                cause,
                area_mm2: regions.area_mm2(members),
                outline_mm: corners.into_iter().map(|corner| on_slide(regions, corner)).collect(),
            });
        }
    }
    patches.sort_by(|a, b| b.area_mm2.total_cmp(&a.area_mm2));
    patches.truncate(OutsidePatch::MAX_LISTED);
    Ok(patches)
}

/// A layer whose pixels are regions, so that they can be traced like an object's.
fn pixel_for_each(
    regions: &Regions,
    chosen: &BTreeSet<Block>,
    scratch: &Path,
) -> io::Result<Layer<u8>> {
    let mut blocks = BTreeMap::new();
    for region in chosen {
        let pixel = Rect::new(region.column, region.row, 1, 1);
        for block in Block::touching(pixel) {
            let values = blocks.entry(block).or_insert_with(|| vec![0; BLOCK_PIXELS]);
            pixel.copy(&[1], block.rect(), values);
        }
    }
    let layer = Layer::new(regions.grid.resampled(SpacingUm::square(regions.side_um())), scratch)?;
    blocks.iter().try_for_each(|(block, values)| layer.put(*block, values))?;
    Ok(layer)
}

fn on_slide(regions: &Regions, corner: MatrixPoint) -> SlidePointMm {
    let SlidePointMm(x, y) = regions.placement.to_slide(MatrixPoint {
        x: (corner.x * f64::from(BLOCK_SIDE)).min(regions.grid.columns.into()),
        y: (corner.y * f64::from(BLOCK_SIDE)).min(regions.grid.rows.into()),
    });
    SlidePointMm(rounded(x), rounded(y))
}
