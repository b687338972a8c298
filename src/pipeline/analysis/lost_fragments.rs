//! Where a level that is too large to read may hold tissue that the stage saw as empty.
//!
//! Tissue takes more bytes than glass. So of the level's frames over empty places, the largest are
//! decoded first, until a number of them have proved empty too.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use fimbria_formats::geometry::Rect;
use fimbria_formats::slide::vouching::PATCH_PX;
use fimbria_formats::slide::{Level, LevelReader, Rgb};

use super::miniature::{Miniature, is_flat};
use super::{OnProgress, Progress, cuts, tissue};

/// Of the frames of each kind, one in so many has to prove empty, within these bounds.
const ONE_IN: usize = 8;
const EMPTY_FRAMES: (usize, usize) = (4, 32);
/// A patch shows something else if a channel differs by this much.
const MIN_CONTRAST: u8 = 8;

/// A frame over an empty place.
struct Candidate {
    bytes: usize,
    frame: Rect,
    /// In the miniature.
    place: Rect,
    seen: Rgb,
}

/// Rectangles of the miniature that are empty in it, and not in `other`.
pub fn places(
    miniature: &Miniature,
    analysed: &Level,
    other: &LevelReader,
    progress: OnProgress<'_>,
) -> Vec<Rect> {
    // A writer's blank takes fewer bytes than glass, and so does a frame that the matrix cuts.
    let mut kinds = BTreeMap::<_, Vec<Candidate>>::new();
    let total = other.frames().count() as u64;
    for (frame, done) in other.frames().zip(0..) {
        progress(Progress { step: "coverage", done, total });
        let place = analysed.grid.cover(other.level().locate(frame, analysed), &miniature.grid);
        let Some(seen) = colour_if_empty(miniature, place) else { continue };
        let Some(bytes) = other.stored_bytes(frame) else { continue };
        let kind = kinds.entry((cuts::is_blank(seen), frame.width, frame.height)).or_default();
        kind.push(Candidate { bytes, frame, place, seen });
    }
    let (columns, rows) = other.level().tile_size;
    let raw_bytes = columns as usize * rows as usize * size_of::<Rgb>();
    let mut places = Vec::new();
    for mut candidates in kinds.into_values() {
        candidates.sort_by_key(|candidate| Reverse(candidate.bytes));
        let (mut empty, enough) =
            (0, (candidates.len() / ONE_IN).clamp(EMPTY_FRAMES.0, EMPTY_FRAMES.1));
        for (candidate, done) in candidates.iter().zip(0..) {
            progress(Progress { step: "coverage", done, total });
            if shows_tissue(other, candidate) {
                places.push(candidate.place);
            } else {
                // The size of a frame that is not compressed tells nothing of the next one.
                empty += usize::from(candidate.bytes < raw_bytes);
            }
            if empty == enough {
                break;
            }
        }
    }
    places
}

fn colour_if_empty(miniature: &Miniature, place: Rect) -> Option<Rgb> {
    let inside = cuts::inside(place);
    let rect = if inside.pixel_count() > 0 { inside } else { place };
    let colours = miniature.read(rect.intersection(miniature.grid.bounds())?);
    let (first, mut all) = (colours[0]?, colours.into_iter().flatten());
    let is_empty = (!tissue::is_surely_stained(first) && is_flat(all.clone()))
        || !all.any(tissue::is_stained_or_dark);
    is_empty.then_some(first)
}

fn shows_tissue(other: &LevelReader, candidate: &Candidate) -> bool {
    let grid = other.decoded_grid();
    let rect = other.level().grid.cover(candidate.frame, &grid);
    let patches = tissue::cells(&other.read(&grid, rect).pixels, rect, &grid, PATCH_PX);
    patches.iter().any(|patch| {
        let mut channels = patch.mean.into_iter().zip(candidate.seen);
        tissue::is_stained_or_dark(patch.mean)
            && channels.any(|(a, b)| a.abs_diff(b) >= MIN_CONTRAST)
    })
}
