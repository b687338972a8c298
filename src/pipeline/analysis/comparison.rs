//! Holds what a stage saw against the slide's other images. They can withhold an all-clear, and
//! never add or remove a finding.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fimbria_formats::geometry::{MatrixPoint, Rect, SlidePointMm};
use fimbria_formats::parallel::in_parallel;
use fimbria_formats::slide::{Level, Slide};

use super::likeness::{Likeness, Overlay};
use super::miniature::Miniature;
use super::source::Source;
use super::{Progress, Resources, cuts, tissue};

/// The slide is compared in squares of this many of the miniature's pixels: about half a millimetre.
const PART_SIDE: u32 = 64;
/// A level of this spacing shows all that the miniature does. A finer one only costs more.
const BEST_UM: f64 = 4.5;
/// A coarser image than this is asked where there is no other, and settles nothing.
const SHARP_UM: f64 = 20.0;
/// A coarser one shows nothing.
const COARSEST_UM: f64 = 128.0;
/// Once a part is settled, further levels may still be of another section, or hold what the first two
/// both lost. So many pixels of each are read, and a quarter of that in a codec that is slow. A level
/// with more is only sampled where the stage saw stain, so a fragment that it alone holds is missed.
const SAMPLE_PIXELS: f64 = 32e6;

/// A part's row and column.
type Part = (i64, i64);

/// Sentences on where the source may not have shown the stage what was scanned.
pub fn gaps(slide: &Slide, source: &Source, resources: Resources<'_>) -> Vec<String> {
    let (miniature, analysed) = (source.take_miniature(), source.reader().level());
    let mut has_stain = BTreeMap::<Part, bool>::new();
    for (rect, colours) in miniature.seen() {
        let is_stained = colours.iter().any(|colour| tissue::is_surely_stained(*colour));
        parts_under(rect).for_each(|part| *has_stain.entry(part).or_default() |= is_stained);
    }
    let blank_frames = cuts::blank_frames(source.reader(), &miniature);
    let suspect: BTreeSet<Part> = blank_frames.iter().copied().flat_map(parts_under).collect();
    let mut unsettled: BTreeSet<Part> = has_stain.keys().copied().collect();

    let thumbnail = slide.thumbnail();
    for level in by_merit(slide, analysed, thumbnail.as_ref()) {
        let is_sharp = spacing_um(level) <= SHARP_UM;
        let mut parts = &unsettled | &suspect;
        if is_sharp && thumbnail.as_ref().is_none_or(|it| !std::ptr::eq(it, level)) {
            parts.extend(sample(&has_stain, level, &miniature));
        }
        if parts.is_empty() {
            continue;
        }
        let Ok(reader) = slide.open_beside(level, source.reader()) else { continue };
        let overlay = Overlay::new(&miniature, analysed, &reader);
        let mut differing = Vec::new();
        for (part, likeness) in compare(&overlay, &Vec::from_iter(parts), resources) {
            match likeness {
                Likeness::Same if is_sharp => drop(unsettled.remove(&part)),
                Likeness::Differs(rects) => differing.extend(rects),
                _ => {}
            }
        }
        if let Some(SlidePointMm(x, y)) = mark(source, &miniature, &differing) {
            return vec![format!(
                "Instance {} shows tissue at X {x:.2} mm, Y {y:.2} mm, where the analysed level, instance {}, shows something else.",
                level.uid(),
                analysed.uid()
            )];
        }
    }

    let is_unsettled = |frame: &Rect| parts_under(*frame).any(|part| unsettled.contains(&part));
    let blank_frames: Vec<Rect> = blank_frames.into_iter().filter(is_unsettled).collect();
    Vec::from_iter(mark(source, &miniature, &blank_frames).map(|SlidePointMm(x, y)| {
        format!(
            "The analysed level, instance {}, has a blank frame that cuts through tissue at X {x:.2} mm, Y {y:.2} mm, and no other image shows that place.",
            analysed.uid()
        )
    }))
}

/// The other images: sharp coarser levels, which cost little, then finer ones, then the rest.
fn by_merit<'a>(
    slide: &'a Slide,
    analysed: &Level,
    thumbnail: Option<&'a Level>,
) -> Vec<&'a Level> {
    let is_other = |level: &&Level| level.instances != analysed.instances;
    let mut levels: Vec<&Level> = slide.levels().iter().filter(is_other).collect();
    let rank = |level: &Level| match spacing_um(level) {
        um if um < spacing_um(analysed) => (2, -um),
        um if um <= BEST_UM => (0, -um),
        um if um <= SHARP_UM => (1, um),
        um => (3, um),
    };
    levels.sort_by(|a, b| rank(a).0.cmp(&rank(b).0).then(rank(a).1.total_cmp(&rank(b).1)));
    levels.extend(thumbnail);
    levels.retain(|level| level.check_spacing().is_ok() && spacing_um(level) <= COARSEST_UM);
    levels
}

/// Every part if `level` is small enough, and else parts from all over the tissue.
fn sample(has_stain: &BTreeMap<Part, bool>, level: &Level, miniature: &Miniature) -> Vec<Part> {
    let allowed = if level.is_quick_to_shrink() { SAMPLE_PIXELS } else { SAMPLE_PIXELS / 4.0 };
    let seen_um2 = miniature.seen().map(|(rect, _)| rect.pixel_count() as f64).sum::<f64>()
        * miniature.grid.spacing_um.pixel_area_um2();
    let share = allowed * level.grid.spacing_um.pixel_area_um2() / seen_um2;
    if share >= 1.0 {
        return has_stain.keys().copied().collect();
    }
    let count = ((share * has_stain.len() as f64) as usize).max(1);
    let stained: Vec<Part> = has_stain.iter().filter(|it| *it.1).map(|it| *it.0).collect();
    let step = stained.len().div_ceil(count).max(1);
    stained.into_iter().skip(step / 2).step_by(step).collect()
}

/// There is at least one part.
fn compare(
    overlay: &Overlay<'_>,
    parts: &[Part],
    resources: Resources<'_>,
) -> BTreeMap<Part, Likeness> {
    let (next, side) = (AtomicUsize::new(0), i64::from(PART_SIDE));
    let compare_next = || {
        let done = next.fetch_add(1, Relaxed);
        let &(row, column) = parts.get(done)?;
        let (done, total) = (done as u64, parts.len() as u64);
        (resources.progress)(Progress { step: "coverage", done, total });
        let rect = Rect::new(column * side, row * side, PART_SIDE, PART_SIDE);
        Some(((row, column), overlay.likeness(rect)))
    };
    let threads = 0..resources.threads.clamp(1, parts.len());
    let found = in_parallel(threads, |_| Vec::from_iter(std::iter::from_fn(compare_next)));
    found.into_iter().flatten().collect()
}

/// Has the overview show these rectangles of the miniature as unread, and gives the middle one's place.
fn mark(source: &Source, miniature: &Miniature, rects: &[Rect]) -> Option<SlidePointMm> {
    let blocks = rects.iter().flat_map(|rect| miniature.blocks_under(*rect));
    blocks.for_each(|block| source.mark_unanswered(block));
    let rect = rects.get(rects.len() / 2)?;
    let middle = |start: i64, end: i64| (start + end) as f64 / 2.0;
    let centre = MatrixPoint { x: middle(rect.x, rect.right()), y: middle(rect.y, rect.bottom()) };
    Some(source.placement().resampled(miniature.grid.spacing_um).to_slide(centre))
}

fn parts_under(rect: Rect) -> impl Iterator<Item = Part> {
    rect.tiles(PART_SIDE).map(|(column, row)| (row, column))
}

fn spacing_um(level: &Level) -> f64 {
    level.grid.spacing_um.coarsest()
}
