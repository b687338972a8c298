//! The directories of a TIFF or BigTIFF file. OpenSlide does not say where a tile's bytes lie, and
//! a file has to be known for a slide where OpenSlide is missing.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

pub const NEW_SUBFILE_TYPE: u16 = 254;
pub const IMAGE_WIDTH: u16 = 256;
pub const IMAGE_LENGTH: u16 = 257;
pub const BITS_PER_SAMPLE: u16 = 258;
pub const COMPRESSION: u16 = 259;
pub const PHOTOMETRIC_INTERPRETATION: u16 = 262;
pub const IMAGE_DESCRIPTION: u16 = 270;
pub const SAMPLES_PER_PIXEL: u16 = 277;
pub const PLANAR_CONFIGURATION: u16 = 284;
pub const TILE_WIDTH: u16 = 322;
pub const TILE_LENGTH: u16 = 323;
pub const TILE_OFFSETS: u16 = 324;
pub const TILE_BYTE_COUNTS: u16 = 325;
pub const JPEG_TABLES: u16 = 347;
pub const NDPI_FORMAT_FLAG: u16 = 65420;

const MAX_DIRECTORIES: usize = 256;
const MAX_ENTRIES: u64 = 4096;
const MAX_VALUE_BYTES: u64 = 128 << 20;

#[derive(Clone, Copy)]
pub struct Tiff<'a> {
    file: &'a File,
    is_big_endian: bool,
    /// 4, or 8 in a BigTIFF.
    offset_bytes: u64,
}

pub struct Directory<'a> {
    tiff: Tiff<'a>,
    entries: BTreeMap<u16, Entry>,
    next: u64,
}

struct Entry {
    item_bytes: u64,
    count: u64,
    /// Where the value, or its offset, lies in the file.
    position: u64,
}

impl<'a> Tiff<'a> {
    /// `None` if the file does not start as a TIFF does.
    pub fn of(file: &'a File) -> Option<Self> {
        let mut start = [0; 4];
        file.read_exact_at(&mut start, 0).ok()?;
        let (is_big_endian, offset_bytes) = match &start {
            b"II*\0" => (false, 4),
            b"MM\0*" => (true, 4),
            b"II+\0" => (false, 8),
            b"MM\0+" => (true, 8),
            _ => return None,
        };
        Some(Self { file, is_big_endian, offset_bytes })
    }

    pub fn first(self) -> io::Result<Directory<'a>> {
        self.directory(self.number_at(self.offset_bytes, self.offset_bytes)?)
    }

    pub fn directories(self) -> io::Result<Vec<Directory<'a>>> {
        let mut all = vec![self.first()?];
        while let Some(next) = all.last().map(|last| last.next).filter(|next| *next != 0) {
            if all.len() == MAX_DIRECTORIES {
                return Err(io::Error::other("its directories have no end"));
            }
            all.push(self.directory(next)?);
        }
        Ok(all)
    }

    fn directory(self, offset: u64) -> io::Result<Directory<'a>> {
        let count_bytes = if self.offset_bytes == 8 { 8 } else { 2 };
        let count = self.number_at(offset, count_bytes)?;
        if !(1..=MAX_ENTRIES).contains(&count) {
            return Err(io::Error::other(format!("a directory has {count} entries")));
        }
        let (start, entry_bytes) = (offset + count_bytes, 4 + 2 * self.offset_bytes);
        let table = self.bytes_at(start, count * entry_bytes)?;
        let entries = (0..).zip(table.chunks(entry_bytes as usize)).map(|(index, entry)| {
            // Bytes and text, SHORT, LONG and LONG8. No other type is read.
            let item_bytes = match self.number(&entry[2..4]) {
                3 => 2,
                4 => 4,
                16 => 8,
                _ => 1,
            };
            let count = self.number(&entry[4..][..self.offset_bytes as usize]);
            let position = start + index * entry_bytes + 4 + self.offset_bytes;
            (self.number(&entry[..2]) as u16, Entry { item_bytes, count, position })
        });
        let next = self.number_at(start + count * entry_bytes, self.offset_bytes)?;
        Ok(Directory { tiff: self, entries: entries.collect(), next })
    }

    fn bytes_at(self, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        bytes_at(self.file, offset, length)
    }

    fn number_at(self, offset: u64, length: u64) -> io::Result<u64> {
        Ok(self.number(&self.bytes_at(offset, length)?))
    }

    fn number(self, bytes: &[u8]) -> u64 {
        let append = |number: u64, byte: &u8| number << 8 | u64::from(*byte);
        match self.is_big_endian {
            true => bytes.iter().fold(0, append),
            false => bytes.iter().rev().fold(0, append),
        }
    }
}

pub fn bytes_at(file: &File, offset: u64, length: u64) -> io::Result<Vec<u8>> {
    if length > MAX_VALUE_BYTES {
        return Err(io::Error::other(format!("{length} bytes are stated for one value")));
    }
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, offset).map_err(|cause| match cause.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other("the file ends too early"),
        _ => cause,
    })?;
    Ok(bytes)
}

/// A value that is absent or unreadable is `None`.
impl Directory<'_> {
    pub fn has(&self, tag: u16) -> bool {
        self.entries.contains_key(&tag)
    }

    pub fn bytes(&self, tag: u16) -> Option<Vec<u8>> {
        let (tiff, entry) = (self.tiff, self.entries.get(&tag)?);
        let length = entry.count.checked_mul(entry.item_bytes)?;
        let offset = match length <= tiff.offset_bytes {
            true => entry.position,
            false => tiff.number_at(entry.position, tiff.offset_bytes).ok()?,
        };
        tiff.bytes_at(offset, length).ok()
    }

    pub fn numbers(&self, tag: u16) -> Option<Vec<u64>> {
        let item_bytes = self.entries.get(&tag)?.item_bytes as usize;
        Some(self.bytes(tag)?.chunks(item_bytes).map(|item| self.tiff.number(item)).collect())
    }

    pub fn number(&self, tag: u16) -> Option<u64> {
        self.numbers(tag)?.first().copied()
    }

    pub fn pair(&self, across: u16, down: u16) -> Option<(u32, u32)> {
        Some((self.number(across)?.try_into().ok()?, self.number(down)?.try_into().ok()?))
    }

    pub fn size(&self) -> Option<(u32, u32)> {
        self.pair(IMAGE_WIDTH, IMAGE_LENGTH)
    }

    /// Aperio and Philips start a line of the description with the picture's name.
    pub fn is_label_or_macro(&self) -> bool {
        const MACRO_SUBFILE_TYPE: u64 = 9;
        let description = self.bytes(IMAGE_DESCRIPTION).unwrap_or_default().to_ascii_lowercase();
        let mut lines = description.split(|byte| b"\r\n".contains(byte));
        lines.any(|line| line.starts_with(b"label") || line.starts_with(b"macro"))
            || self.number(NEW_SUBFILE_TYPE) == Some(MACRO_SUBFILE_TYPE)
    }
}
