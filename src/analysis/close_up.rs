//! The tissue round the best flagged objects, which outlives the slide's pixels.

use super::Sources;
use crate::bundle::Manifest;
use crate::findings::{CloseUp, Object};
use crate::geometry::{MatrixPoint, Rect, SlidePointMm, SpacingUm};

const MAX_CLOSE_UPS: usize = 10;
const SIDE_PX: u32 = 512;
/// Beyond this, cells can't be made out, so a larger object is shown in part.
const MAX_SHRINKING: f64 = 4.0;

pub fn of_best(objects: &[Object], sources: &Sources, manifest: &Manifest) -> Vec<CloseUp> {
    let flagged = objects.iter().enumerate().filter(|(_, object)| object.flagged);
    let close_ups = flagged.take(MAX_CLOSE_UPS).filter_map(|(index, object)| {
        let source = sources.named(&manifest.finding(&object.finding)?.stage);
        let SlidePointMm(x, y) = object.centroid_mm;
        let distance_um =
            |point: &SlidePointMm| (point.0 - x).abs().max((point.1 - y).abs()) * 1000.0;
        let reach_um = object.outline_mm.iter().map(distance_um).fold(0.0, f64::max);
        let stage_um = source.grid().spacing_um.x;
        let shrinking = (2.0 * reach_um / stage_um / f64::from(SIDE_PX)).floor() + 1.0;
        // A large object may curve round its centroid, so the picture goes to its edge.
        let centre = match shrinking <= MAX_SHRINKING {
            true => object.centroid_mm,
            false => *object
                .outline_mm
                .iter()
                .min_by(|a, b| distance_um(a).total_cmp(&distance_um(b)))?,
        };
        let grid =
            source.grid().resampled(SpacingUm::square(stage_um * shrinking.min(MAX_SHRINKING)));
        let placement = source.placement().resampled(grid.spacing_um);
        let MatrixPoint { x, y } = placement.to_matrix(centre);
        let rect = Rect::new(x.round() as i64, y.round() as i64, 0, 0).grown(SIDE_PX / 2);
        // Coverage has already counted any frame that fails here.
        let pixels = source.reader().read(&grid, rect).pixels;
        Some(CloseUp { object: index, placement, rect, pixels })
    });
    let close_ups = close_ups.collect();
    sources.iter().for_each(|source| source.forget_pixels());
    close_ups
}
