//! `object-N.png`: one flagged object, outlined on its tissue.

use std::io;
use std::path::Path;

use super::canvas::{Canvas, OPAQUE};
use crate::findings::{CloseUp, ResultFile, ResultKind};
use crate::geometry::Rect;
use crate::results::Inputs;
use crate::slide::Rgb;

/// No stain in H&E is green.
const OUTLINE: Rgb = [0, 200, 0];

pub fn write(inputs: &Inputs<'_>, close_up: &CloseUp, folder: &Path) -> io::Result<ResultFile> {
    let (object, place) = (&inputs.outcome.objects[close_up.object], close_up.object + 1);
    let texts = [
        ("Title", format!("{} {place}", object.finding)),
        ("Description", format!("{} µm a pixel", close_up.placement.spacing_um.x)),
        ("Disclaimer", inputs.manifest.intended_use.clone()),
    ];
    let name = format!("object-{place}.png");
    super::save(&draw(inputs, close_up, 1), texts.into_iter(), &folder.join(&name))?;
    Ok(ResultFile { name, kind: ResultKind::CloseUp, dicom: None })
}

pub fn draw(inputs: &Inputs<'_>, close_up: &CloseUp, line_px: u32) -> Canvas {
    let object = &inputs.outcome.objects[close_up.object];
    let mut canvas = Canvas { bounds: close_up.rect, pixels: close_up.pixels.clone() };
    let corners = object.outline_mm.iter().map(|point| close_up.placement.to_matrix(*point));
    for (from, to) in corners.clone().zip(corners.cycle().skip(1)) {
        let steps = (to.x - from.x).hypot(to.y - from.y).ceil().max(1.0);
        for share in (0..steps as u32).map(|step| f64::from(step) / steps) {
            let (x, y) = (from.x + (to.x - from.x) * share, from.y + (to.y - from.y) * share);
            let [x, y] = [x, y].map(|at| at.round() as i64 - i64::from(line_px / 2));
            canvas.fill(Rect::new(x, y, line_px, line_px), OUTLINE, OPAQUE);
        }
    }
    canvas
}
