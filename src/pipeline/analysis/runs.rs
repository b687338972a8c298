//! The pixels that exceed a finding's threshold, as runs along rows. Each pixel is looked at once,
//! by the thread that got its answer; labelling and painting then cost only as much as the runs.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::Path;

use fimbria_formats::findings::{BLOCK_PIXELS, BLOCK_SIDE, Block, BlockFile, bits_of_row};
use fimbria_formats::geometry::Grid;
use multiversion::multiversion;

const SIDE: usize = BLOCK_SIDE as usize;
/// A run on disk: its first pixel in the block (2 bytes), its length (1), the sum of its
/// probabilities (8), and then a byte for each.
const HEADER_BYTES: usize = 11;

/// Pixels side by side in one row of one block.
pub struct Run<'a> {
    pub y: i64,
    pub columns: Range<i64>,
    pub probability_sum: f64,
    /// Each pixel's probability as 1..=255.
    pub bytes: &'a [u8],
    /// Which of the band's blocks it lies in, and where in that block's pixels.
    pub place: (usize, Range<usize>),
}

pub struct RunLayer {
    grid: Grid,
    file: BlockFile,
}

impl RunLayer {
    pub fn new(grid: Grid, scratch: &Path) -> io::Result<Self> {
        Ok(Self { grid, file: BlockFile::new(scratch)? })
    }

    pub fn grid(&self) -> &Grid {
        &self.grid
    }

    /// Keeps those of a block's probabilities that exceed `above` where `open` is 1.
    pub fn put(
        &self,
        block: Block,
        probabilities: &[f32],
        open: &[u8],
        above: f32,
    ) -> io::Result<()> {
        let encoded = encode(probabilities, open, above);
        if encoded.is_empty() { Ok(()) } else { self.file.put(block, &encoded) }
    }

    /// From the top down.
    pub fn bands(&self) -> impl ExactSizeIterator<Item = io::Result<Band>> {
        let mut rows: BTreeMap<i64, Vec<Block>> = BTreeMap::new();
        self.file
            .blocks()
            .into_iter()
            .for_each(|block| rows.entry(block.row).or_default().push(block));
        rows.into_values().map(|row| {
            let read = |block| Ok((block, self.file.get(block)?.unwrap_or_default()));
            Ok(Band { blocks: row.into_iter().map(read).collect::<io::Result<_>>()? })
        })
    }
}

#[multiversion(targets("x86_64+avx2+bmi1"))]
fn encode(probabilities: &[f32], open: &[u8], above: f32) -> Vec<u8> {
    let mut encoded = Vec::new();
    let rows = probabilities.as_chunks::<SIDE>().0.iter().zip(open.as_chunks::<SIDE>().0);
    for (line, (row, open)) in rows.enumerate() {
        let mut exceeds = [0_u8; SIDE];
        for ((flag, value), open) in exceeds.iter_mut().zip(row).zip(open) {
            *flag = u8::from(*value > above) & open;
        }
        let mut left = bits_of_row(&exceeds);
        if left == 0 {
            continue;
        }
        let mut bytes = [0_u8; SIDE];
        for (byte, value) in bytes.iter_mut().zip(row) {
            // Adding 2^23 leaves the nearest whole number in the low bits, and unlike a cast it is vector code.
            *byte = ((value * 255.0 + 8_388_608.0).to_bits() as u8).max(1);
        }
        encoded.reserve(if encoded.is_empty() { BLOCK_PIXELS } else { 0 });
        while left != 0 {
            let start = left.trailing_zeros();
            let length = (left >> start).trailing_ones();
            left &= u128::MAX.checked_shl(start + length).unwrap_or(0);
            let run = start as usize..(start + length) as usize;
            let sum: f64 = row[run.clone()].iter().copied().map(f64::from).sum();
            encoded.extend(((line * SIDE + run.start) as u16).to_le_bytes());
            encoded.push(length as u8);
            encoded.extend(sum.to_le_bytes());
            encoded.extend_from_slice(&bytes[run]);
        }
    }
    encoded
}

/// One row of blocks, left to right.
pub struct Band {
    blocks: Vec<(Block, Vec<u8>)>,
}

impl Band {
    pub fn blocks(&self) -> impl ExactSizeIterator<Item = Block> {
        self.blocks.iter().map(|(block, _)| *block)
    }

    /// As [`Self::for_each_run`], but without the first row if the band lies `under_cut`.
    pub fn for_each_run_of_strip(&self, under_cut: bool, mut visit: impl FnMut(Run<'_>)) {
        self.for_each_run(|run| {
            if !under_cut || run.place.1.start >= SIDE {
                visit(run);
            }
        });
    }

    /// Visits the runs row by row, left to right.
    pub fn for_each_run(&self, mut visit: impl FnMut(Run<'_>)) {
        let mut unread: Vec<_> =
            self.blocks.iter().map(|(block, bytes)| (block.rect(), &bytes[..])).collect();
        for line in 0..SIDE {
            for (index, (corner, unread)) in unread.iter_mut().enumerate() {
                while let Some((&[low, high, length, ref sum @ ..], rest)) =
                    unread.split_first_chunk::<HEADER_BYTES>()
                    && let first = usize::from(u16::from_le_bytes([low, high]))
                    && first / SIDE == line
                {
                    let (bytes, rest) = rest.split_at(length.into());
                    *unread = rest;
                    let x = corner.x + (first % SIDE) as i64;
                    visit(Run {
                        y: corner.y + line as i64,
                        columns: x..x + i64::from(length),
                        probability_sum: f64::from_le_bytes(*sum),
                        bytes,
                        place: (index, first..first + bytes.len()),
                    });
                }
            }
        }
    }
}
