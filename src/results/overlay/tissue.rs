//! The overview, with the findings on it.

use std::io;
use std::path::Path;

use super::canvas::{Canvas, INK, OPAQUE};
use crate::bundle::{Finding, FindingKind};
use crate::findings::{FindingLayers, Layer, Overview};
use crate::geometry::Rect;
use crate::results::{Inputs, colour, shrink};

const AREA_OPACITY: u8 = 70;
const OBJECT_OPACITY: u8 = 165;
/// A point covers a square of this side. Where that is less than a pixel, crowds show as a tint.
const DOT_UM: f64 = 4.0;
const MAX_DOT_PX: f64 = 5.0;
/// A flagged object of fewer pixels than this gets a ring, or the eye would miss it.
const SMALL_OBJECT_PX: f64 = 150.0;
const RING_RADIUS_PX: u32 = 14;
/// More would hide the tissue.
const MAX_RINGS: usize = 100;

pub fn opacity_of(finding: &Finding) -> u8 {
    if finding.kind == FindingKind::Area { AREA_OPACITY } else { OBJECT_OPACITY }
}

pub fn draw(inputs: &Inputs<'_>, overview: &Overview, scratch: &Path) -> io::Result<Canvas> {
    let bounds = overview.grid.bounds();
    let mut canvas = Canvas { bounds, pixels: overview.pixels.clone() };
    overview.unread.iter().for_each(|rect| canvas.hatch(*rect));
    let shrunk = |layer: &Layer<u8>| -> io::Result<Vec<u8>> {
        Ok(shrink::by_maximum(layer, overview.grid, scratch)?.read(bounds)?.unwrap_or_default())
    };

    // What can flag the slide lies on top, even of points.
    let flags = |finding: &Finding| inputs.manifest.threshold_of(&finding.name).is_some();
    let mut drawn: Vec<_> = inputs.drawn().collect();
    drawn.sort_by_key(|(finding, ..)| {
        (finding.kind == FindingKind::Objects, flags(finding), !inputs.decides(finding))
    });
    let (below, above) = drawn.split_at(drawn.partition_point(|(finding, ..)| !flags(finding)));
    let paint = |canvas: &mut Canvas,
                 finding: &Finding,
                 layers: &FindingLayers|
     -> io::Result<()> {
        let mask = shrunk(&layers.mask)?;
        if flags(finding) {
            outline(canvas, &mask);
        }
        match layers.probability.as_ref().filter(|_| inputs.decides(finding)) {
            Some(probability) => {
                for ((x, y), value) in present(bounds, &shrunk(probability)?) {
                    canvas.blend(x, y, colour::of_probability(value), OBJECT_OPACITY);
                }
            }
            None => {
                let (colour, opacity) = (colour::of(finding, inputs.manifest), opacity_of(finding));
                present(bounds, &mask).for_each(|((x, y), _)| canvas.blend(x, y, colour, opacity));
            }
        }
        Ok(())
    };
    below.iter().try_for_each(|(finding, layers, _)| paint(&mut canvas, finding, layers))?;
    dot(&mut canvas, inputs, overview);
    above.iter().try_for_each(|(finding, layers, _)| paint(&mut canvas, finding, layers))?;
    super::limits::draw(&mut canvas, inputs, overview);
    ring_small_objects(&mut canvas, inputs, overview);
    Ok(canvas)
}

fn dot(canvas: &mut Canvas, inputs: &Inputs<'_>, overview: &Overview) {
    let pixel_um = overview.grid.spacing_um;
    let dot_px = DOT_UM / pixel_um.x;
    let side = dot_px.round().clamp(1.0, MAX_DOT_PX);
    let opacity = (dot_px.powi(2).min(1.0) * f64::from(OPAQUE)).ceil() as u8;
    for (finding, found, _) in inputs.dotted() {
        let (colour, own_um) = (colour::of(finding, inputs.manifest), found.placement.spacing_um);
        let start = |at: f32, scale: f64| (f64::from(at) * scale - side / 2.0).round() as i64;
        for point in &found.points {
            let (x, y) =
                (start(point.x, own_um.x / pixel_um.x), start(point.y, own_um.y / pixel_um.y));
            canvas.fill(Rect::new(x, y, side as u32, side as u32), colour, opacity);
        }
    }
}

fn present(bounds: Rect, values: &[u8]) -> impl Iterator<Item = ((i64, i64), u8)> {
    bounds.tiles(1).zip(values.iter().copied()).filter(|(_, value)| *value > 0)
}

/// Just outside the mask, so that an object of one pixel keeps its colour.
fn outline(canvas: &mut Canvas, mask: &[u8]) {
    let bounds = canvas.bounds;
    let is_outside = |(x, y): &(i64, i64)| {
        bounds.contains(*x, *y) && mask[(y * i64::from(bounds.width) + x) as usize] == 0
    };
    for ((x, y), _) in present(bounds, mask) {
        for (x, y) in
            [(x - 1, y), (x + 1, y), (x, y - 1), (x, y + 1)].into_iter().filter(is_outside)
        {
            canvas.blend(x, y, INK, OPAQUE);
        }
    }
}

fn ring_small_objects(canvas: &mut Canvas, inputs: &Inputs<'_>, overview: &Overview) {
    let Some(level) = inputs.level else { return };
    let spacing_um = overview.grid.spacing_um;
    let placement = level.placement.resampled(spacing_um);
    let small_um2 = SMALL_OBJECT_PX * spacing_um.pixel_area_um2();
    let objects = inputs.outcome.objects.iter();
    for object in
        objects.filter(|object| object.flagged && object.area_um2 < small_um2).take(MAX_RINGS)
    {
        let centre = placement.to_matrix(object.centroid_mm);
        canvas.ring(centre.x as i64, centre.y as i64, RING_RADIUS_PX, INK);
    }
}
