//! Where tissue ends exactly at a frame's edge. No section does, so something is missing there.

use std::cell::LazyCell;
use std::ops::{Range, RangeInclusive};

use fimbria_formats::geometry::Rect;
use fimbria_formats::slide::{LevelReader, Rgb};

use super::miniature::{Miniature, is_flat};
use super::tissue;

/// A shorter cut may be a speck that happens to lie there.
pub const MIN_CUT_UM: f64 = 32.0;
/// Stain is judged over this many pixels of an edge.
const RUN_PX: u32 = 4;
/// A writer's blank is brighter or darker than this, which glass is.
const GLASS: Range<u8> = 200..253;
/// A round lumen could pass for a square frame of fewer of the miniature's pixels.
const MIN_SQUARE_PX: u32 = 16;
/// Left, right, up and down.
const SIDES: [(i64, i64); 4] = [(-1, 0), (1, 0), (0, -1), (0, 1)];

/// A line of a frame's last pixels, beyond which the matrix has no frame.
#[derive(Clone, Copy)]
pub struct OpenEdge {
    line: Rect,
    outward: (i64, i64),
}

impl OpenEdge {
    pub fn all(reader: &LevelReader) -> impl Iterator<Item = Self> {
        let sides = reader.frames().flat_map(|frame| SIDES.map(|outward| (frame, outward)));
        sides.flat_map(|(frame, (x, y))| {
            let outside = beside(frame, (x, y)).intersection(reader.level().grid.bounds());
            let open = outside.map_or(Vec::new(), |line| left_of(line, reader.frames_in(line)));
            open.into_iter().map(move |line| Self { line: moved(line, -x, -y), outward: (x, y) })
        })
    }

    /// The pixels that lie from so far to so far beyond it.
    pub fn beyond(self, distances_px: RangeInclusive<u32>) -> Rect {
        let [near, far] = [distances_px.start(), distances_px.end()].map(|&distance| {
            moved(
                self.line,
                self.outward.0 * i64::from(distance),
                self.outward.1 * i64::from(distance),
            )
        });
        Rect::spanning(
            near.x.min(far.x)..near.right().max(far.right()),
            near.y.min(far.y)..near.bottom().max(far.bottom()),
        )
    }

    /// The miniature spares the decoding of frames that have only glass there.
    pub fn cuts_tissue(self, reader: &LevelReader, miniature: &Miniature) -> bool {
        let grid = &reader.level().grid;
        let near = miniature.read(grid.cover(self.line, &miniature.grid).grown(1));
        if !near.into_iter().flatten().any(tissue::is_stained) {
            return false;
        }
        let cells = tissue::cells(&reader.read(grid, self.line).pixels, self.line, grid, RUN_PX);
        let stained = cells.iter().filter(|cell| tissue::is_surely_stained(cell.mean));
        let length_px: usize = stained.map(|cell| cell.rect.pixel_count()).sum();
        length_px as f64 * grid.spacing_um.coarsest() >= MIN_CUT_UM
    }
}

/// Whether it is a white, grey or black that a writer fills with, and no glass has.
pub fn is_blank(colour: Rgb) -> bool {
    !GLASS.contains(&colour[1]) && !tissue::is_surely_stained(colour)
}

/// The frames of one white, grey or black against which tissue ends, as rectangles of the miniature.
pub fn blank_frames(reader: &LevelReader, miniature: &Miniature) -> Vec<Rect> {
    let frames = || reader.frames().map(|frame| reader.level().grid.cover(frame, &miniature.grid));
    let colours = |rect: Rect| {
        let rect = rect.intersection(miniature.grid.bounds());
        rect.map_or(Vec::new(), |rect| miniature.read(rect)).into_iter().flatten()
    };
    let unstained_shade = |frame: Rect| {
        let corner = Rect { width: 1, height: 1, ..inside(frame) };
        let first = colours(corner).next().filter(|_| inside(frame).pixel_count() > 0)?;
        (!tissue::is_surely_stained(first)).then_some(first[1])
    };
    let sides_cut = |frame: Rect, quarters: usize| {
        let lines = SIDES.into_iter().map(|side| beside(frame, side));
        let stained = |line| colours(line).filter(|it| tissue::is_surely_stained(*it)).count();
        lines.filter(|line| 4 * stained(*line) >= quarters * line.pixel_count()).count()
    };
    // Some scanners make glass quite white, and a section may come close to it by chance.
    let white_is_no_glass = LazyCell::new(|| {
        let flat = frames().filter(|frame| is_flat(colours(inside(*frame))));
        let shades = Vec::from_iter(flat.filter_map(unstained_shade));
        10 * shades.iter().filter(|shade| GLASS.contains(shade)).count() >= shades.len()
    });
    let cuts_tissue = |&frame: &Rect| {
        let is_large = frame.width.min(frame.height) >= MIN_SQUARE_PX;
        let is_cut = match unstained_shade(frame) {
            None => false,
            Some(shade) if shade < GLASS.start => sides_cut(frame, 1) >= 1,
            Some(shade) if shade < GLASS.end => is_large && sides_cut(frame, 3) >= 3,
            Some(_) => {
                sides_cut(frame, 1) >= 2
                    || (is_large && sides_cut(frame, 3) >= 1 && *white_is_no_glass)
            }
        };
        is_cut && is_flat(colours(inside(frame)))
    };
    frames().filter(cuts_tissue).collect()
}

/// A frame's place in the miniature without its outermost cells, which lie partly in other frames.
pub fn inside(frame: Rect) -> Rect {
    Rect::spanning(frame.x + 1..frame.right() - 1, frame.y + 1..frame.bottom() - 1)
}

/// What is left of `rect` outside all the `holes`.
pub fn left_of(rect: Rect, holes: impl IntoIterator<Item = Rect>) -> Vec<Rect> {
    holes.into_iter().fold(vec![rect], |left, hole| {
        left.into_iter().flat_map(|part| subtract(part, hole)).collect()
    })
}

/// What is left of `rect` outside `hole`, in up to four pieces.
fn subtract(rect: Rect, hole: Rect) -> Vec<Rect> {
    let Some(hole) = rect.intersection(hole) else { return vec![rect] };
    let pieces = [
        Rect::spanning(rect.x..rect.right(), rect.y..hole.y),
        Rect::spanning(rect.x..rect.right(), hole.bottom()..rect.bottom()),
        Rect::spanning(rect.x..hole.x, hole.y..hole.bottom()),
        Rect::spanning(hole.right()..rect.right(), hole.y..hole.bottom()),
    ];
    pieces.into_iter().filter(|piece| piece.pixel_count() > 0).collect()
}

/// The line of pixels just outside one side.
fn beside(rect: Rect, (right, down): (i64, i64)) -> Rect {
    let span = |start: i64, end: i64, outward: i64| match outward {
        0 => start..end,
        1 => end..end + 1,
        _ => start - 1..start,
    };
    Rect::spanning(span(rect.x, rect.right(), right), span(rect.y, rect.bottom(), down))
}

fn moved(rect: Rect, right: i64, down: i64) -> Rect {
    Rect { x: rect.x + right, y: rect.y + down, ..rect }
}
