//! Which windows a stage looks through, and in what order.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::RangeInclusive;

use fimbria_formats::bundle::Stage;
use fimbria_formats::findings::{BLOCK_SIDE, Block};
use fimbria_formats::geometry::Rect;

/// The slide is worked through in vertical strips of about this width, so that the caches and the
/// unfinished blocks don't grow with it.
const STRIP_PX: i64 = 6144;

/// Window `i` keeps pixels `i * stride .. i * stride + core` along each axis, for `i` from 0.
#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    stride: i64,
    core: u32,
    /// The width of a strip, in blocks.
    strip: i64,
}

/// Row and column of a window.
type Place = (i64, i64);

/// A window, and the blocks of one strip that its kept centre adds to.
pub struct Window {
    pub core: Rect,
    pub blocks: Vec<Block>,
}

impl Tiling {
    /// One for each of `stages`, with the same strips.
    pub fn of(stages: &[Stage]) -> Vec<Self> {
        let strides = || stages.iter().map(|stage| i64::from(stage.stride_px()));
        // Whole blocks, and whole strides too where that fits, so that no window is run twice.
        let widths = (STRIP_PX / 2..=STRIP_PX * 3 / 2).step_by(BLOCK_SIDE as usize);
        let misfits = |width: i64| strides().filter(|stride| width % stride != 0).count();
        let best = widths.min_by_key(|&width| (misfits(width), width.abs_diff(STRIP_PX)));
        let strip = best.unwrap_or(STRIP_PX) / i64::from(BLOCK_SIDE);
        let tiling = |(stage, stride): (&Stage, _)| Self { stride, core: stage.core_px(), strip };
        stages.iter().zip(strides()).map(tiling).collect()
    }

    pub fn overlaps(&self) -> bool {
        self.stride < self.core.into()
    }

    /// How many windows keep this column, or this row.
    pub fn depth_at(&self, position: i64) -> usize {
        self.keeping(position, position + 1).count()
    }

    pub fn count_over(&self, block: Block) -> usize {
        let (columns, rows) = self.over(block);
        columns.count() * rows.count()
    }

    /// The kept centre of the first window over the block.
    pub fn first_over(&self, block: Block) -> Rect {
        let (columns, rows) = self.over(block);
        self.core_at((*rows.start(), *columns.start()))
    }

    /// Every window over `blocks`. One that straddles two strips comes once for each.
    pub fn windows(self, blocks: &BTreeSet<Block>) -> impl Iterator<Item = Window> + Send + use<> {
        let mut strips: BTreeMap<i64, Vec<Block>> = BTreeMap::new();
        for &block in blocks {
            strips.entry(block.column / self.strip).or_default().push(block);
        }
        strips.into_values().flat_map(move |strip| {
            let mut windows: BTreeMap<Place, Vec<Block>> = BTreeMap::new();
            for block in strip {
                for place in self.places_over(block) {
                    windows.entry(place).or_default().push(block);
                }
            }
            windows
                .into_iter()
                .map(move |(place, blocks)| Window { core: self.core_at(place), blocks })
        })
    }

    fn core_at(&self, (row, column): Place) -> Rect {
        Rect::new(column * self.stride, row * self.stride, self.core, self.core)
    }

    fn places_over(&self, block: Block) -> impl Iterator<Item = Place> + use<> {
        let (columns, rows) = self.over(block);
        rows.flat_map(move |row| columns.clone().map(move |column| (row, column)))
    }

    fn over(&self, block: Block) -> (RangeInclusive<i64>, RangeInclusive<i64>) {
        let rect = block.rect();
        (self.keeping(rect.x, rect.right()), self.keeping(rect.y, rect.bottom()))
    }

    fn keeping(&self, start: i64, end: i64) -> RangeInclusive<i64> {
        let first = (start - i64::from(self.core)).div_euclid(self.stride) + 1;
        first.max(0)..=(end - 1).div_euclid(self.stride)
    }
}

/// Releases the windows of [`Tiling::windows`] as an earlier stage finishes their blocks, in any order.
pub struct Readiness {
    tiling: Tiling,
    /// By strip and place, each with the count of its blocks that are still to come.
    waiting: HashMap<(i64, Place), (usize, Window)>,
}

impl Readiness {
    pub fn new(tiling: Tiling) -> Self {
        Self { tiling, waiting: HashMap::new() }
    }

    /// Each of `all` must be among the `finished` once.
    pub fn after(&mut self, finished: &[Block], all: &BTreeSet<Block>) -> Vec<Window> {
        let (tiling, mut ready) = (self.tiling, Vec::new());
        for &block in finished {
            let strip = block.column / tiling.strip;
            for place in tiling.places_over(block) {
                let (to_come, _) = self.waiting.entry((strip, place)).or_insert_with(|| {
                    let core = tiling.core_at(place);
                    let is_own =
                        |block: &Block| block.column / tiling.strip == strip && all.contains(block);
                    let blocks: Vec<_> = Block::touching(core).filter(is_own).collect();
                    (blocks.len(), Window { core, blocks })
                });
                *to_come -= 1;
                if *to_come == 0 {
                    ready.extend(self.waiting.remove(&(strip, place)).map(|(_, window)| window));
                }
            }
        }
        ready
    }
}
