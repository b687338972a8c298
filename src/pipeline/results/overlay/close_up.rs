//! `object-N.png`: one flagged object, outlined on its tissue. Where the close-up holds only a part
//! of it, the whole object stands beside that.

use std::io;
use std::path::Path;

use fimbria_formats::findings::{CloseUp, Object, Overview, ResultFile, ResultKind};
use fimbria_formats::geometry::{MatrixPoint, Placement, Rect, SpacingUm};
use fimbria_formats::slide::{Rgb, WHITE};

use super::canvas::{Canvas, INK, OPAQUE};
use super::page::{self, SMALL};
use crate::results::Inputs;

/// No stain in H&E is green. A reader who lacks red or green cones sees it as ochre on blue.
const OUTLINE: Rgb = [0, 200, 0];
/// How much of its picture a whole object may take.
const WHOLE_SHARE: f64 = 0.94;
/// The overview's pixels would show beyond this.
const MAX_MAGNIFICATION: f64 = 2.0;

pub fn write(inputs: &Inputs<'_>, close_up: &CloseUp, folder: &Path) -> io::Result<ResultFile> {
    let (object, place) = (&inputs.outcome.objects[close_up.object], close_up.object + 1);
    let texts = [
        ("Title", format!("{} {place}", object.finding)),
        ("Description", format!("{} µm a pixel", close_up.placement.spacing_um.x)),
        ("Disclaimer", inputs.manifest.intended_use.clone()),
    ];
    let mut parts = vec![with_scale(draw(inputs, close_up, 1), close_up.placement)];
    let overview = inputs.overview.filter(|_| !close_up.is_whole);
    parts.extend(overview.map(|overview| whole(object, close_up, overview)));
    let name = format!("object-{place}.png");
    super::save(&Canvas::side_by_side(&parts), texts.into_iter(), &folder.join(&name))?;
    Ok(ResultFile { name, kind: ResultKind::CloseUp, dicom: None })
}

pub fn draw(inputs: &Inputs<'_>, close_up: &CloseUp, line_px: u32) -> Canvas {
    let mut canvas = Canvas { bounds: close_up.rect, pixels: close_up.pixels.clone() };
    outline(&mut canvas, &inputs.outcome.objects[close_up.object], close_up.placement, line_px);
    canvas
}

/// Frames what a close-up shows, on a picture with this spacing, and gives that part.
pub fn frame(picture: &mut Canvas, close_up: &CloseUp, spacing_um: SpacingUm) -> Rect {
    let (own, rect) = (close_up.placement.spacing_um, close_up.rect);
    let [left, right] = [rect.x, rect.right()].map(|x| (x as f64 * own.x / spacing_um.x) as i64);
    let [top, bottom] = [rect.y, rect.bottom()].map(|y| (y as f64 * own.y / spacing_um.y) as i64);
    let part = Rect::spanning(left..right, top..bottom);
    for (margin, colour) in [INK, INK, WHITE].into_iter().enumerate() {
        picture.frame(part.grown(margin as u32), colour);
    }
    part
}

fn outline(canvas: &mut Canvas, object: &Object, placement: Placement, line_px: u32) {
    let corners = Vec::from_iter(object.outline_mm.iter().map(|point| placement.to_matrix(*point)));
    let half = i64::from(line_px / 2);
    for (x, y) in Canvas::dots_along(&corners) {
        canvas.fill(Rect::new(x - half, y - half, line_px, line_px), OUTLINE, OPAQUE);
    }
}

/// Cut from the overview, since a large object's own pixels would be slow to read again.
fn whole(object: &Object, close_up: &CloseUp, overview: &Overview) -> Canvas {
    let (own_um, side_px) = (overview.grid.spacing_um, close_up.rect.width);
    let on_overview = close_up.placement.resampled(own_um);
    let corners =
        Vec::from_iter(object.outline_mm.iter().map(|point| on_overview.to_matrix(*point)));
    let (middle, extent_px) =
        CloseUp::extent(&corners).unwrap_or((MatrixPoint { x: 0.0, y: 0.0 }, 0.0));
    let shrinking = (extent_px / WHOLE_SHARE / f64::from(side_px)).max(1.0 / MAX_MAGNIFICATION);
    let spacing_um = SpacingUm { x: own_um.x * shrinking, y: own_um.y * shrinking };
    let [x, y] = [middle.x, middle.y].map(|at| (at / shrinking).round() as i64);
    let bounds = Rect::new(x, y, 0, 0).grown(side_px / 2);
    let pixels = bounds.tiles(1).map(|(x, y)| mean_under(overview, x, y, shrinking)).collect();

    let (mut canvas, placement) = (Canvas { bounds, pixels }, on_overview.resampled(spacing_um));
    outline(&mut canvas, object, placement, 1);
    frame(&mut canvas, close_up, spacing_um);
    canvas.fill(Rect { width: 4, ..bounds }, WHITE, OPAQUE);
    with_scale(canvas, placement)
}

/// Of the overview's pixels that one of a grid so many times coarser touches.
fn mean_under(overview: &Overview, x: i64, y: i64, shrinking: f64) -> Rgb {
    let span = |at: i64| {
        (at as f64 * shrinking).floor() as i64..((at + 1) as f64 * shrinking).ceil() as i64
    };
    let bounds = overview.grid.bounds();
    let Some(under) = Rect::spanning(span(x), span(y)).intersection(bounds) else { return WHITE };
    let mut sums = [0; 3];
    for pixel in bounds.rows_of(under).flat_map(|row| &overview.pixels[row]) {
        sums.iter_mut().zip(pixel).for_each(|(sum, value)| *sum += usize::from(*value));
    }
    sums.map(|sum| (sum / under.pixel_count()) as u8)
}

/// In the lower left corner.
fn with_scale(mut canvas: Canvas, placement: Placement) -> Canvas {
    let (length_px, label) = page::scale(canvas.bounds.width / 2, placement.spacing_um.x);
    let (left, height) = (canvas.bounds.x, SMALL.height());
    let top = canvas.bounds.bottom() - i64::from(height);
    let bar = Rect::new(left + 8, top + i64::from(height / 2) - 1, length_px, 3);
    canvas.fill(
        Rect::new(left, top, length_px + SMALL.width_of(&label) + 20, height),
        WHITE,
        OPAQUE,
    );
    canvas.fill(bar, INK, OPAQUE);
    canvas.text(bar.right() + 6, top, &label, SMALL, INK);
    canvas
}
