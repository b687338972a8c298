//! Outlines the tissue that lies outside the bundle's limits. The tissue itself stays to be seen.

use super::canvas::{Canvas, INK, OPAQUE};
use super::page::{Key, Page};
use crate::findings::{Cause, OutsidePatch, Overview};
use crate::geometry::Rect;
use crate::results::{Inputs, codes, colour};

pub fn draw(canvas: &mut Canvas, inputs: &Inputs<'_>, overview: &Overview) {
    let Some(level) = inputs.level else { return };
    let placement = level.placement.resampled(overview.grid.spacing_um);
    let dots = |patch: &OutsidePatch| {
        let corners: Vec<_> = patch.outline_mm.iter().map(|at| placement.to_matrix(*at)).collect();
        let edges = corners.iter().zip(corners.iter().cycle().skip(1));
        let dots = edges.flat_map(|(from, to)| {
            let (across, down) = (to.x - from.x, to.y - from.y);
            let steps = across.abs().max(down.abs()).ceil();
            (0..steps as u32).map(move |step| {
                let along = f64::from(step) / steps;
                Rect::new((from.x + along * across) as i64, (from.y + along * down) as i64, 1, 1)
            })
        });
        dots.collect::<Vec<_>>()
    };
    for patch in inputs.outcome.coverage.outside() {
        let dots = dots(patch);
        for (radius, colour) in [(3, INK), (2, colour::of_cause(patch.cause))] {
            dots.iter().for_each(|dot| canvas.fill(dot.grown(radius), colour, OPAQUE));
        }
    }
}

pub fn legend(page: &mut Page, inputs: &Inputs<'_>) {
    let outside = inputs.outcome.coverage.outside();
    for cause in Cause::ALL.into_iter().filter(|cause| outside.iter().any(|it| it.cause == *cause))
    {
        page.legend(
            Key::Fill(colour::of_cause(cause), OPAQUE),
            &codes::outside(cause).code().meaning,
        );
    }
}
