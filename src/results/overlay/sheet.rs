//! The summary's picture: the verdict, and under it the overview beside the best objects. It is set
//! out for a viewer that fits it to a screen.

use std::io;
use std::path::Path;

use super::canvas::Canvas;
use super::page::Page;
use super::{close_up, tissue};
use crate::findings::{CloseUp, Overview, Verdict};
use crate::geometry::{Rect, SpacingUm};
use crate::results::{Inputs, description};

const OVERVIEW_PX: u32 = 1280;
const MAX_CLOSE_UPS: usize = 6;
/// So many stand in one column.
const FEW_CLOSE_UPS: usize = 3;
/// Thick enough to show when the picture is shrunk.
const LINE_PX: u32 = 2;

pub fn draw(inputs: &Inputs<'_>, scratch: &Path) -> io::Result<Canvas> {
    let mut left = Page::column(OVERVIEW_PX);
    for paragraph in paragraphs(inputs) {
        left.paragraph(&paragraph);
        left.gap();
    }
    if let Some(overview) = inputs.overview {
        let is_large = overview.grid.columns.max(overview.grid.rows) > OVERVIEW_PX;
        let halved = is_large.then(|| halved(overview));
        let overview = halved.as_ref().unwrap_or(overview);
        left.picture(&tissue::draw(inputs, overview, scratch)?, overview.grid.spacing_um.x);
        super::legend(&mut left, inputs, overview);
    }

    let best = inputs.close_ups.iter().take(MAX_CLOSE_UPS);
    let cards: Vec<_> = best.map(|close_up| card(inputs, close_up)).collect();
    let rows = cards.chunks(if cards.len() > FEW_CLOSE_UPS { 2 } else { 1 });
    let right = Canvas::stacked(&Vec::from_iter(rows.map(Canvas::side_by_side)));
    let body = Canvas::side_by_side(&[left.finish(), right]);

    let mut top = Page::spanning(body.bounds.width);
    top.banner(&description::headline(inputs), super::banner_colour(inputs.verdict()));
    Ok(Canvas::stacked(&[top.finish(), body]))
}

/// What the reader must not miss comes first.
fn paragraphs(inputs: &Inputs<'_>) -> Vec<String> {
    let (manifest, outcome) = (inputs.manifest, inputs.outcome);
    let gaps = outcome.coverage.shortfall().unwrap_or_default();
    let mut paragraphs = match inputs.verdict() {
        Verdict::NotAssessed => {
            vec!["This is no all-clear. Read the whole slide: nothing is marked here.".into(), gaps]
        }
        _ if !outcome.coverage.is_full() => vec![format!("Not all of the slide was read. {gaps}")],
        _ => Vec::new(),
    };
    paragraphs.extend(description::of_predecessor(inputs));
    let (slide, time) = (description::of_slide(inputs), outcome.provenance.created);
    let (name, version) = (&manifest.name, &manifest.version);
    paragraphs
        .push(format!("Slide {slide}, bundle {name} {version}, {}.", time.strftime("%F %R UTC")));
    let is_screened = matches!(inputs.verdict(), Verdict::Suspicious | Verdict::NotSuspicious);
    let caveat = if is_screened { "A screening flag, not a diagnosis. " } else { "" };
    paragraphs.push(format!("{caveat}{}", manifest.intended_use));
    paragraphs
}

fn card(inputs: &Inputs<'_>, close_up: &CloseUp) -> Canvas {
    let object = &inputs.outcome.objects[close_up.object];
    let mut page = Page::column(close_up.rect.width);
    page.paragraph(&format!("{} {}", object.finding, close_up.object + 1));
    page.paragraph(&description::of_object(object));
    page.picture(&close_up::draw(inputs, close_up, LINE_PX), close_up.placement.spacing_um.x);
    page.finish()
}

fn halved(overview: &Overview) -> Overview {
    let (whole, bounds) = (overview.grid, overview.grid.bounds());
    let grid =
        whole.resampled(SpacingUm { x: 2.0 * whole.spacing_um.x, y: 2.0 * whole.spacing_um.y });
    let mean = |(x, y): (i64, i64)| {
        let (right, below) =
            ((2 * x + 1).min(bounds.right() - 1), (2 * y + 1).min(bounds.bottom() - 1));
        let four = [(2 * x, 2 * y), (right, 2 * y), (2 * x, below), (right, below)]
            .map(|(x, y)| overview.pixels[(y * bounds.right() + x) as usize]);
        [0, 1, 2]
            .map(|channel| (four.iter().map(|rgb| u32::from(rgb[channel])).sum::<u32>() / 4) as u8)
    };
    let unread: Vec<Rect> = overview.unread.iter().map(|rect| whole.cover(*rect, &grid)).collect();
    Overview { grid, pixels: grid.bounds().tiles(1).map(mean).collect(), unread }
}
