//! One channel over a whole slide: sparse, compressed and on disk, so that memory does not follow
//! the slide's size.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::marker::PhantomData;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use bytemuck::Pod;

use crate::geometry::{Grid, Rect};

pub const BLOCK_SIDE: u32 = 128;
pub const BLOCK_PIXELS: usize = (BLOCK_SIDE * BLOCK_SIDE) as usize;

/// A square of a stage's grid. Blocks sort row by row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Block {
    pub row: i64,
    pub column: i64,
}

impl Block {
    pub fn touching(rect: Rect) -> impl Iterator<Item = Self> {
        rect.tiles(BLOCK_SIDE).map(|(column, row)| Self { row, column })
    }

    pub fn rect(self) -> Rect {
        let side = i64::from(BLOCK_SIDE);
        Rect::new(self.column * side, self.row * side, BLOCK_SIDE, BLOCK_SIDE)
    }
}

/// Values on a grid. What was never put is zero.
pub struct Layer<T> {
    grid: Grid,
    /// Has no name, so it vanishes with the process.
    file: Mutex<File>,
    /// Offset and length in the file.
    stored: BTreeMap<Block, (u64, usize)>,
    value: PhantomData<T>,
}

impl<T: Pod> Layer<T> {
    pub fn new(grid: Grid, scratch: &Path) -> io::Result<Self> {
        let file = Mutex::new(tempfile::tempfile_in(scratch)?);
        Ok(Self { grid, file, stored: BTreeMap::new(), value: PhantomData })
    }

    pub fn grid(&self) -> &Grid {
        &self.grid
    }

    /// Stores a block's [`BLOCK_PIXELS`] values, row by row.
    pub fn put(&mut self, block: Block, values: &[T]) -> io::Result<()> {
        let bytes: &[u8] = bytemuck::cast_slice(values);
        if bytes.iter().fold(0, |any, byte| any | byte) != 0 {
            let packed = lz4_flex::block::compress(bytes);
            let file = self.file.get_mut().unwrap_or_else(PoisonError::into_inner);
            let offset = file.seek(SeekFrom::End(0))?;
            file.write_all(&packed)?;
            self.stored.insert(block, (offset, packed.len()));
        }
        Ok(())
    }

    /// The blocks that are not all zero, row by row.
    pub fn blocks(&self) -> impl Iterator<Item = Block> + '_ {
        self.stored.keys().copied()
    }

    /// A block's values, or `None` if all are zero.
    pub fn block(&self, block: Block) -> io::Result<Option<Vec<T>>> {
        let Some(&(offset, length)) = self.stored.get(&block) else { return Ok(None) };
        let mut packed = vec![0; length];
        {
            let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
            file.seek(SeekFrom::Start(offset))?;
            file.read_exact(&mut packed)?;
        }
        let mut values = vec![T::zeroed(); BLOCK_PIXELS];
        lz4_flex::block::decompress_into(&packed, bytemuck::cast_slice_mut(&mut values))
            .map_err(io::Error::other)?;
        Ok(Some(values))
    }

    /// `rect` of the layer's own grid, or `None` if it touches no stored block.
    pub fn read(&self, rect: Rect) -> io::Result<Option<Vec<T>>> {
        let mut region = None;
        for block in Block::touching(rect) {
            if let Some(values) = self.block(block)? {
                let region = region.get_or_insert_with(|| vec![T::zeroed(); rect.pixel_count()]);
                block.rect().copy(&values, rect, region);
            }
        }
        Ok(region)
    }

    /// `rect` of another grid, each pixel taking the value under its centre; or `None` if it
    /// touches no stored block.
    pub fn sample(&self, onto: &Grid, rect: Rect) -> io::Result<Option<Vec<T>>> {
        if onto.spacing_um == self.grid.spacing_um {
            return self.read(rect);
        }
        let cover = onto.cover(rect, &self.grid);
        let Some(source) = self.read(cover)? else { return Ok(None) };
        let (columns, rows) = onto.nearest(rect, &self.grid);
        let mut region = Vec::with_capacity(rect.pixel_count());
        for row in rows {
            let line = &source[(row - cover.y) as usize * cover.width as usize..];
            region.extend(columns.iter().map(|column| line[(column - cover.x) as usize]));
        }
        Ok(Some(region))
    }
}
