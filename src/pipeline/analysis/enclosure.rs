//! Clear spaces within tissue. A lumen or torn fat looks like glass, and is part of what is measured.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fimbria_formats::findings::Block;
use fimbria_formats::parallel::in_parallel;
use parking_lot::Mutex;

use super::source::Source;
use super::windows::Tiling;
use super::{Progress, Resources};

/// The blocks from which no path across and down leads out between the walls.
pub struct Enclosed {
    /// The first column of each run of them, by its row and the column after it.
    runs: BTreeMap<(i64, i64), i64>,
}

impl Enclosed {
    /// It goes by runs, since a sparse slide's frames may lie any distance apart.
    pub fn by(walls: &BTreeSet<Block>) -> Self {
        let walls = Vec::from_iter(walls);
        let rows: BTreeSet<_> = walls.iter().map(|block| block.row).collect();
        let (mut runs, mut outside) = (BTreeMap::new(), Vec::<(i64, Range<i64>)>::new());
        for line in walls.chunk_by(|a, b| a.row == b.row) {
            let (row, mut start) = (line[0].row, line[0].column);
            outside.push((row, i64::MIN..start));
            for &&Block { column, .. } in line {
                runs.extend((start < column).then_some(((row, column), start)));
                start = column + 1;
            }
            outside.push((row, start..i64::MAX));
            let empty = [row - 1, row + 1].into_iter().filter(|near| !rows.contains(near));
            outside.extend(empty.map(|near| (near, i64::MIN..i64::MAX)));
        }
        while let Some((row, columns)) = outside.pop() {
            for near in [row - 1, row + 1] {
                while let Some((&(_, end), &start)) =
                    runs.range((near, columns.start + 1)..=(near, i64::MAX)).next()
                    && start < columns.end
                {
                    runs.remove(&(near, end));
                    outside.push((near, start..end));
                }
            }
        }
        Self { runs }
    }

    /// Reads all of `source`, in the order of the windows, which its caches are made for.
    pub fn by_tissue(source: &Source, tiling: Tiling, resources: Resources<'_>) -> Self {
        let windows = Mutex::new(tiling.windows(source.blocks()));
        let (done, total) = (AtomicU64::new(0), source.blocks().len() as u64);
        let found = in_parallel(0..resources.threads, |_| {
            let mut tissue = Vec::new();
            for window in std::iter::from_fn(|| windows.lock().next()) {
                let is_first = |block: &Block| tiling.first_over(*block) == window.core;
                for block in window.blocks.iter().copied().filter(is_first) {
                    tissue.extend(source.has_tissue(block).then_some(block));
                    let done = done.fetch_add(1, Relaxed) + 1;
                    (resources.progress)(Progress { step: "surveying", done, total });
                }
            }
            tissue
        });
        Self::by(&found.into_iter().flatten().collect())
    }

    pub fn contains(&self, Block { row, column }: Block) -> bool {
        let next = self.runs.range((row, column + 1)..=(row, i64::MAX)).next();
        next.is_some_and(|(_, &start)| start <= column)
    }

    pub fn count(&self) -> u64 {
        self.runs.iter().map(|(&(_, end), &start)| end.abs_diff(start)).sum()
    }

    pub fn blocks(&self) -> impl Iterator<Item = Block> {
        let run = |(&(row, end), &start): (&(_, _), _)| {
            (start..end).map(move |column| Block { row, column })
        };
        self.runs.iter().flat_map(run)
    }
}
