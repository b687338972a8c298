//! What a stage saw, as the mean colours of the tissue mask's cells, which are about 8 µm wide.

use std::collections::{BTreeSet, HashMap};

use fimbria_formats::findings::{BLOCK_SIDE, Block};
use fimbria_formats::geometry::{Grid, Rect, SpacingUm};
use fimbria_formats::slide::{Rgb, WHITE};

use super::tissue::{self, Cell};

/// A block whose cells differ by no more than this is kept as one colour, so glass takes no memory.
const FLAT: u8 = 2;

pub struct Miniature {
    /// A pixel for each cell that lies wholly inside the scan.
    pub grid: Grid,
    cell_px: u32,
    /// Row by row; one colour for all; or none where the stage saw nothing. Other blocks are white.
    blocks: HashMap<Block, Box<[Rgb]>>,
}

impl Miniature {
    /// Of `blocks` of `grid`, none of which has been seen yet.
    pub fn new(grid: &Grid, blocks: &BTreeSet<Block>) -> Self {
        let cell_px = tissue::cell_side_px(grid);
        let (SpacingUm { x, y }, scale) = (grid.spacing_um, f64::from(cell_px));
        // The last pixel may be partly the white beyond the scan.
        let [columns, rows] =
            [grid.columns, grid.rows].map(|side| side.saturating_sub(1) / cell_px);
        Self {
            grid: Grid { columns, rows, spacing_um: SpacingUm { x: x * scale, y: y * scale } },
            cell_px,
            blocks: blocks.iter().map(|block| (*block, Box::default())).collect(),
        }
    }

    /// What `put` takes, of a block's cells.
    pub fn colours_of(cells: &[Cell], block: Block, grid: &Grid) -> Box<[Rgb]> {
        let (cell_px, corner) = (tissue::cell_side_px(grid), block.rect());
        if let Some(first) = cells.first()
            && is_flat(cells.iter().map(|cell| cell.mean))
        {
            return [first.mean].into();
        }
        let side = (BLOCK_SIDE / cell_px) as usize;
        let mut colours = vec![WHITE; side * side];
        for cell in cells {
            let [x, y] = [cell.rect.x - corner.x, cell.rect.y - corner.y]
                .map(|offset| offset as usize >> cell_px.trailing_zeros());
            colours[y * side + x] = cell.mean;
        }
        colours.into()
    }

    pub fn put(&mut self, block: Block, colours: Box<[Rgb]>) {
        self.blocks.insert(block, colours);
    }

    /// Where each block that was seen lies, and its colours, in no order.
    pub fn seen(&self) -> impl Iterator<Item = (Rect, &[Rgb])> {
        let seen = self.blocks.iter().filter(|(_, colours)| !colours.is_empty());
        seen.map(|(block, colours)| (block.rect().reduced(self.cell_px), &colours[..]))
    }

    pub fn blocks_under(&self, rect: Rect) -> impl Iterator<Item = Block> + use<> {
        Block::touching(rect.magnified(self.cell_px))
    }

    /// Row by row, with `None` for what was not seen.
    pub fn read(&self, rect: Rect) -> Vec<Option<Rgb>> {
        let mut read = vec![Some(WHITE); rect.pixel_count()];
        for block in self.blocks_under(rect) {
            let own = block.rect().reduced(self.cell_px);
            let (Some(colours), Some(shared)) = (self.blocks.get(&block), own.intersection(rect))
            else {
                continue;
            };
            for (from, to) in own.rows_of(shared).zip(rect.rows_of(shared)) {
                match colours.get(from).filter(|_| colours.len() > 1) {
                    Some(row) => read[to].iter_mut().zip(row).for_each(|(to, it)| *to = Some(*it)),
                    None => read[to].fill(colours.first().copied()),
                }
            }
        }
        read
    }
}

pub fn is_flat(mut colours: impl Iterator<Item = Rgb>) -> bool {
    let Some(first) = colours.next() else { return true };
    colours.all(|colour| (0..3).all(|channel| colour[channel].abs_diff(first[channel]) <= FLAT))
}
