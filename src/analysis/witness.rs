//! Asks a slide's other levels whether tissue lies outside the analysed level's frames. They can
//! withhold an all-clear, and never add a finding.

use super::tissue::{self, Cell};
use super::{OnProgress, Progress};
use crate::findings::Block;
use crate::geometry::{MatrixPoint, Rect, SlidePointMm};
use crate::slide::{Colour, Level, LevelReader, Slide, Wholeness};

/// Shrinking and rounding carry tissue's colour this far past its edge, in the witness's pixels.
const BLUR_PX: f64 = 3.0;
/// JPEG carries a faint tint this far: one coding unit.
const RINGING_PX: f64 = 16.0;
/// More than such a tint.
const STRONG_CHROMA: u8 = 24;
/// Darker than any glass, yet not the black that some writers pad with.
const DARK: std::ops::Range<u8> = 24..160;
/// A quarter of the smallest fragment that must count, which is 50 µm across.
const MIN_AREA_UM2: f64 = 500.0;
/// With more frames than this under a block, decoding it is quicker than proving it covered.
const MAX_FRAMES_TO_SUBTRACT: usize = 64;

/// Sentences on why the analysed level may not hold all that was scanned.
pub fn gaps(slide: &Slide, analysed: &LevelReader, progress: OnProgress<'_>) -> Vec<String> {
    let own = analysed.level();
    let is_dense = is_dense(analysed);
    let mut is_vouched_for = own.wholeness != Wholeness::Unproven;
    for level in slide.levels().iter().filter(|level| name(level) != name(own)) {
        let witness = Witness { level, analysed };
        let matrix = witness.in_analysed(level.grid.bounds());
        let is_within =
            own.grid.bounds().grown(witness.reach(BLUR_PX)).intersection(matrix) == Some(matrix);
        let testimony = if is_dense && is_within {
            Testimony::NothingOutside
        } else {
            witness.testify(progress)
        };
        match testimony {
            Testimony::TissueAt(SlidePointMm(x, y)) => {
                return vec![format!(
                    "Instance {} shows tissue at X {x:.2} mm, Y {y:.2} mm, outside the frames of the analysed level, instance {}.",
                    name(level),
                    name(own)
                )];
            }
            Testimony::NothingOutside => is_vouched_for |= witness.can_vouch(),
            Testimony::Unsure => {}
        }
    }
    if is_vouched_for {
        return Vec::new();
    }
    vec![format!(
        "The analysed level, instance {}, is a sparse concatenation that states no total, and no coarser level shows that it is whole.",
        name(own)
    )]
}

enum Testimony {
    TissueAt(SlidePointMm),
    NothingOutside,
    /// Some of the level could not be read.
    Unsure,
}

struct Witness<'a> {
    level: &'a Level,
    analysed: &'a LevelReader,
}

impl Witness<'_> {
    fn testify(&self, progress: OnProgress<'_>) -> Testimony {
        let Ok(reader) = LevelReader::open(self.level, Colour::AsScanned) else {
            return Testimony::Unsure;
        };
        let grid = &self.level.grid;
        let blocks: std::collections::BTreeSet<_> =
            reader.frames().flat_map(Block::touching).collect();
        let mut is_sure = reader.missing().is_empty();
        let mut outside_um2 = 0.0;
        for (done, block) in blocks.iter().enumerate() {
            progress(Progress { step: "coverage", done: done as u64, total: blocks.len() as u64 });
            let Some(rect) = block.rect().intersection(grid.bounds()) else { continue };
            if self.is_covered(rect) {
                continue;
            }
            let region = reader.read(grid, rect);
            is_sure &= region.faults.is_empty();
            for cell in tissue::cells(&region.pixels, rect, grid) {
                if self.is_tissue_outside(&cell) {
                    outside_um2 +=
                        cell.rect.pixel_count() as f64 * grid.spacing_um.pixel_area_um2();
                    if outside_um2 >= MIN_AREA_UM2 {
                        let corner = MatrixPoint { x: cell.rect.x as f64, y: cell.rect.y as f64 };
                        return Testimony::TissueAt(self.level.placement.to_slide(corner));
                    }
                }
            }
        }
        if is_sure { Testimony::NothingOutside } else { Testimony::Unsure }
    }

    /// A level vouches if it is whole, coarser, and still fine enough to show one absent frame.
    fn can_vouch(&self) -> bool {
        let (columns, rows) = self.analysed.level().tile_size;
        self.level.wholeness == Wholeness::Whole
            && self.scale() > 1.0
            && f64::from(columns.min(rows)) / self.scale() > 2.0 * (BLUR_PX + 1.0)
    }

    fn is_tissue_outside(&self, cell: &Cell) -> bool {
        let is_strong = cell.chroma() >= STRONG_CHROMA || DARK.contains(&cell.darkest_channel());
        if !is_strong && !cell.is_stained() {
            return false;
        }
        let reach = self.reach(if is_strong { BLUR_PX } else { RINGING_PX });
        self.analysed.frames_in(self.in_analysed(cell.rect).grown(reach)).is_empty()
    }

    fn is_covered(&self, rect: Rect) -> bool {
        let (rect, reach) = (self.in_analysed(rect), self.reach(BLUR_PX));
        let frames = self.analysed.frames_in(rect.grown(reach));
        frames.len() <= MAX_FRAMES_TO_SUBTRACT
            && (frames.iter())
                .fold(vec![rect], |left, frame| {
                    left.into_iter().flat_map(|part| subtract(part, frame.grown(reach))).collect()
                })
                .is_empty()
    }

    /// Through slide coordinates, since a level may be a crop with an origin of its own.
    fn in_analysed(&self, rect: Rect) -> Rect {
        let [a, b] = [(rect.x, rect.y), (rect.right(), rect.bottom())].map(|(x, y)| {
            let on_slide = self.level.placement.to_slide(MatrixPoint { x: x as f64, y: y as f64 });
            self.analysed.level().placement.to_matrix(on_slide)
        });
        // The limit keeps an absurd origin from overflowing. It still lies outside every frame.
        let span = |a: f64, b: f64| {
            a.min(b).floor().clamp(-1e12, 1e12) as i64..a.max(b).ceil().clamp(-1e12, 1e12) as i64
        };
        Rect::spanning(span(a.x, b.x), span(a.y, b.y))
    }

    /// So many pixels of the coarser of the two levels, in the analysed level's.
    fn reach(&self, pixels: f64) -> u32 {
        (pixels * self.scale().max(1.0)).ceil() as u32
    }

    fn scale(&self) -> f64 {
        self.level.grid.spacing_um.coarsest() / self.analysed.level().grid.spacing_um.coarsest()
    }
}

fn name(level: &Level) -> &str {
    level.instances.first().map_or("", |instance| &instance.header.sop_instance_uid)
}

/// Whether frames fill every tile of the level's matrix.
fn is_dense(reader: &LevelReader) -> bool {
    let Level { grid, tile_size: (width, height), .. } = reader.level();
    let tile_at =
        |frame: &Rect| Rect::new(frame.x, frame.y, *width, *height).intersection(grid.bounds());
    let on_grid = reader.frames().filter(|frame| {
        frame.x % i64::from(*width) == 0
            && frame.y % i64::from(*height) == 0
            && tile_at(frame) == Some(*frame)
    });
    let tiles = u64::from(grid.columns.div_ceil(*width)) * u64::from(grid.rows.div_ceil(*height));
    on_grid.collect::<std::collections::HashSet<_>>().len() as u64 == tiles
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
