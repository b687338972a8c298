//! Which windows a stage looks through, and in what order.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use crate::bundle::Stage;
use crate::findings::{BLOCK_SIDE, Block};
use crate::geometry::Rect;

/// The slide is worked through in vertical strips of about this width, so that the caches and the
/// unfinished blocks don't grow with it.
const STRIP_PX: i64 = 3072;

/// Window `i` keeps pixels `i * stride .. i * stride + core` along each axis, for `i` from 0.
#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    stride: i64,
    core: u32,
}

/// A window, and the blocks of one strip that its kept centre adds to.
pub struct Window {
    pub core: Rect,
    pub blocks: Vec<Block>,
}

impl Tiling {
    pub fn of(stage: &Stage) -> Self {
        Self { stride: stage.stride_px().into(), core: stage.core_px() }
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

    /// Every window over `blocks`. One that straddles two strips comes once for each.
    pub fn windows(self, blocks: &BTreeSet<Block>) -> impl Iterator<Item = Window> + Send + use<> {
        let mut strips: BTreeMap<i64, Vec<Block>> = BTreeMap::new();
        let strip_blocks = self.strip_px() / i64::from(BLOCK_SIDE);
        for &block in blocks {
            strips.entry(block.column / strip_blocks).or_default().push(block);
        }
        strips.into_values().flat_map(move |strip| {
            let mut windows: BTreeMap<(i64, i64), Vec<Block>> = BTreeMap::new();
            for block in strip {
                let (columns, rows) = self.over(block);
                for place in rows.flat_map(|row| columns.clone().map(move |column| (row, column))) {
                    windows.entry(place).or_default().push(block);
                }
            }
            windows.into_iter().map(move |((row, column), blocks)| Window {
                core: Rect::new(column * self.stride, row * self.stride, self.core, self.core),
                blocks,
            })
        })
    }

    /// Whole blocks, and whole strides too where that fits, so that no window is run twice.
    fn strip_px(&self) -> i64 {
        let widths = (STRIP_PX / 2..=STRIP_PX * 3 / 2).step_by(BLOCK_SIDE as usize);
        let aligned = widths.filter(|width| width % self.stride == 0);
        aligned.min_by_key(|width| width.abs_diff(STRIP_PX)).unwrap_or(STRIP_PX)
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
