//! Where on the overview the analysis saw nothing.

use std::collections::BTreeMap;

use fimbria_formats::findings::Overview;
use fimbria_formats::geometry::{Grid, Rect};

use super::source::{Source, Sources};

/// Each block that a stage could not read, and all that lies outside the frames of the `short`
/// sources: where a level may lack frames, their absence does not mean glass.
pub fn mark(overview: &mut Overview, sources: &Sources, short: &[&Source]) {
    let (grid, bounds) = (overview.grid, overview.grid.bounds());
    let mut is_unread = vec![false; bounds.pixel_count()];
    let fill = |mask: &mut [bool], rect: Rect, value: bool| {
        let rows = rect.intersection(bounds).into_iter().flat_map(|rect| bounds.rows_of(rect));
        rows.for_each(|row| mask[row].fill(value));
    };
    for source in short {
        let (level, mut outside) = (source.reader().level().grid, vec![true; is_unread.len()]);
        for frame in source.reader().frames() {
            fill(&mut outside, centred_in(frame, &level, &grid), false);
        }
        is_unread.iter_mut().zip(outside).for_each(|(unread, outside)| *unread |= outside);
    }
    for source in sources.iter() {
        for block in source.blocks().iter().filter(|block| source.is_unreadable(**block)) {
            fill(&mut is_unread, source.grid().cover(block.rect(), &grid), true);
        }
    }
    overview.unread = rectangles(&is_unread, bounds.width as usize);
}

/// The pixels of `onto` whose centres lie in `rect`. The last one counts even if the scan ends in it.
fn centred_in(rect: Rect, own: &Grid, onto: &Grid) -> Rect {
    let edge = |at: i64, size: u32, scale: f64| match at == i64::from(size) {
        true => (at as f64 * scale).ceil() as i64 + 1,
        false => (at as f64 * scale).round() as i64,
    };
    let x = |at| edge(at, own.columns, own.spacing_um.x / onto.spacing_um.x);
    let y = |at| edge(at, own.rows, own.spacing_um.y / onto.spacing_um.y);
    Rect::spanning(x(rect.x)..x(rect.right()), y(rect.y)..y(rect.bottom()))
}

/// Each row's runs, joined with equal ones in the rows below.
fn rectangles(mask: &[bool], width: usize) -> Vec<Rect> {
    let (mut all, mut above) = (Vec::<Rect>::new(), BTreeMap::new());
    for (row, y) in mask.chunks(width.max(1)).zip(0..) {
        let (mut x, mut here) = (0, BTreeMap::new());
        for run in row.chunk_by(|a, b| a == b) {
            let length = run.len() as u32;
            if run[0] {
                let index = above.remove(&(x, length)).unwrap_or_else(|| {
                    all.push(Rect::new(x, y, length, 0));
                    all.len() - 1
                });
                all[index].height += 1;
                here.insert((x, length), index);
            }
            x += i64::from(length);
        }
        above = here;
    }
    all
}
