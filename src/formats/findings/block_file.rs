//! Bytes for each of some blocks, on disk, so that memory does not follow the slide's size.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::Block;

/// Threads share one, for reading and writing.
pub struct BlockFile {
    /// Has no name, so it vanishes with the process.
    file: File,
    end: AtomicU64,
    /// Offset and length in the file.
    stored: Mutex<BTreeMap<Block, (u64, usize)>>,
}

impl BlockFile {
    pub fn new(scratch: &Path) -> io::Result<Self> {
        Ok(Self { file: tempfile::tempfile_in(scratch)?, end: 0.into(), stored: Mutex::default() })
    }

    pub fn put(&self, block: Block, bytes: &[u8]) -> io::Result<()> {
        let offset = self.end.fetch_add(bytes.len() as u64, Relaxed);
        self.file.write_all_at(bytes, offset)?;
        self.stored.lock().insert(block, (offset, bytes.len()));
        Ok(())
    }

    pub fn get(&self, block: Block) -> io::Result<Option<Vec<u8>>> {
        let Some((offset, length)) = self.stored.lock().get(&block).copied() else {
            return Ok(None);
        };
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(Some(bytes))
    }

    /// Row by row.
    pub fn blocks(&self) -> Vec<Block> {
        self.stored.lock().keys().copied().collect()
    }
}
