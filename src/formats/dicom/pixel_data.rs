//! Where each frame lies in a file (PS3.5 8 and A.4).

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use dicom_dictionary_std::tags;

use super::DicomFile;
use super::encoding::{ITEM, SEQUENCE_END};
use super::parser::ParseError;

const MAX_FRAGMENTS: usize = 20_000_000;

/// How a transfer syntax stores frames.
#[derive(Clone, Copy)]
pub enum Storage {
    Native {
        frame_bytes: u64,
    },
    /// `starts` holds the first bytes that a frame can have. If empty, a frame is one fragment.
    Encapsulated {
        starts: &'static [&'static [u8]],
    },
}

/// The frames that a file really holds, in order.
pub struct FrameTable {
    extents: Extents,
    /// Why the pixel data ends before it should.
    pub damage: Option<ParseError>,
}

enum Extents {
    Native {
        start: u64,
        frame_bytes: u64,
        count: usize,
    },
    /// From the header of a frame's first item to the end of its last.
    Encapsulated(Vec<Range<u64>>),
}

impl FrameTable {
    pub fn count(&self) -> usize {
        match &self.extents {
            Extents::Native { count, .. } => *count,
            Extents::Encapsulated(extents) => extents.len(),
        }
    }

    /// The bytes of a frame, counted from 0. One that takes more than `max_bytes` is an error.
    pub fn read(&self, path: &Path, frame: usize, max_bytes: u64) -> io::Result<Vec<u8>> {
        let extent = match self.extents {
            Extents::Native { start, frame_bytes, count } => (frame < count)
                .then(|| start + frame as u64 * frame_bytes)
                .map(|start| start..start + frame_bytes),
            Extents::Encapsulated(ref extents) => extents.get(frame).cloned(),
        };
        let extent = extent.ok_or(io::ErrorKind::UnexpectedEof)?;
        let length = extent.end - extent.start;
        if length > max_bytes {
            return Err(io::Error::other(format!("it takes {length} bytes, over {max_bytes}")));
        }
        // A file is opened for each frame, since a concatenation may have thousands of parts.
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(extent.start))?;
        let mut bytes = vec![0; length as usize];
        file.read_exact(&mut bytes)?;
        match self.extents {
            Extents::Native { .. } => Ok(bytes),
            Extents::Encapsulated(_) => {
                join_fragments(&bytes).ok_or_else(|| io::Error::other("the file has changed"))
            }
        }
    }
}

fn join_fragments(mut items: &[u8]) -> Option<Vec<u8>> {
    let mut frame = Vec::with_capacity(items.len());
    while let Some(([_, _, _, _, length @ ..], rest)) = items.split_first_chunk::<8>() {
        let (fragment, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        frame.extend_from_slice(fragment);
        items = rest;
    }
    Some(frame)
}

/// The whole items after the offset table.
#[derive(Default)]
struct Fragments {
    /// Of each item's header, then of the end of the last.
    offsets: Vec<u64>,
    /// Those that begin as a frame does.
    with_start: Vec<usize>,
}

impl DicomFile {
    /// Indexes the pixel data. The per-frame functional groups must have been walked.
    /// `None` if the pixel data is not stored as `storage` says.
    pub fn frame_table(
        &mut self,
        storage: Storage,
        declared_frames: usize,
    ) -> Result<Option<FrameTable>, ParseError> {
        let element = self.reach(tags::PIXEL_DATA)?.ok_or(ParseError::NoPixelData)?;
        Ok(match (storage, element.length) {
            (Storage::Native { frame_bytes }, Some(length)) => {
                let (start, remaining) = (self.parser.position(), self.parser.remaining());
                let count = remaining.min(length.into()).checked_div(frame_bytes).unwrap_or(0);
                let extents = Extents::Native { start, frame_bytes, count: count as usize };
                let cut = remaining < length.into();
                Some(FrameTable {
                    extents,
                    damage: cut.then_some(ParseError::Cut(start + remaining)),
                })
            }
            (Storage::Encapsulated { starts }, None) => {
                Some(self.encapsulated_frames(starts, declared_frames)?)
            }
            _ => None,
        })
    }

    /// The length of the next item of encapsulated pixel data, or `None` after the last.
    fn next_fragment(&mut self) -> Result<Option<u64>, ParseError> {
        let offset = self.parser.position();
        match self.parser.tag_and_length()? {
            (SEQUENCE_END, _) => Ok(None),
            (ITEM, length) if u64::from(length) <= self.parser.remaining() => {
                Ok(Some(length.into()))
            }
            (ITEM, _) => Err(ParseError::Cut(self.parser.position() + self.parser.remaining())),
            (tag, _) => Err(ParseError::Misplaced { tag, offset }),
        }
    }

    /// Passes the Basic Offset Table, and gives the offsets of whichever table has one for each frame.
    fn offset_table(&mut self, frames: usize) -> Result<Vec<u64>, ParseError> {
        let length = self.next_fragment()?.ok_or(ParseError::NoPixelData)?;
        let end = self.parser.position() + length;
        let mut offsets = Vec::new();
        if let Some(value) = self.dataset.get(tags::EXTENDED_OFFSET_TABLE).cloned() {
            let bytes = self.bytes(&value, 8 * frames as u64)?.unwrap_or_default();
            offsets.extend(bytes.as_chunks().0.iter().map(|entry| u64::from_le_bytes(*entry)));
        }
        if offsets.len() != frames {
            offsets.clear();
            if length == 4 * frames as u64 {
                for _ in 0..frames {
                    offsets.push(u32::from_le_bytes(self.parser.array()?).into());
                }
            }
        }
        self.parser.seek(end)?;
        Ok(offsets)
    }

    fn walk_fragments(
        &mut self,
        starts: &[&[u8]],
        found: &mut Fragments,
    ) -> Result<(), ParseError> {
        found.offsets.push(self.parser.position());
        while let Some(length) = self.next_fragment()? {
            let index = found.offsets.len() - 1;
            if index >= MAX_FRAGMENTS {
                return Err(ParseError::TooManyFragments(MAX_FRAGMENTS));
            }
            let end = self.parser.position() + length;
            let first_bytes = &mut [0; 8][..length.min(8) as usize];
            self.parser.fill(first_bytes)?;
            if index == 0 || starts.iter().any(|start| first_bytes.starts_with(start)) {
                found.with_start.push(index);
            }
            self.parser.seek(end)?;
            found.offsets.push(end);
        }
        Ok(())
    }

    /// The items themselves are walked: a table may be absent, wrong, or wrapped round at 4 GB.
    fn encapsulated_frames(
        &mut self,
        starts: &[&[u8]],
        declared: usize,
    ) -> Result<FrameTable, ParseError> {
        let table = self.offset_table(declared)?;
        let mut fragments = Fragments::default();
        let damage = self.walk_fragments(starts, &mut fragments).err();
        let count = fragments.offsets.len() - 1;
        let firsts = fragments.firsts_in(&table).unwrap_or_else(|| {
            let one_each = starts.is_empty() || (count == declared && damage.is_none());
            if one_each { (0..count).collect() } else { fragments.with_start.clone() }
        });
        let mut bounds = firsts.clone();
        bounds.sort_unstable();
        let extent = |&first: &usize| {
            let next = bounds.get(bounds.partition_point(|&bound| bound <= first));
            fragments.offsets[first]..fragments.offsets[next.copied().unwrap_or(count)]
        };
        Ok(FrameTable {
            extents: Extents::Encapsulated(firsts.iter().map(extent).collect()),
            damage,
        })
    }
}

impl Fragments {
    /// Each frame's first fragment, if the table names a different one for each and leaves none out.
    fn firsts_in(&self, table: &[u64]) -> Option<Vec<usize>> {
        let (_, items) = self.offsets.split_last()?;
        let base = *items.first()?;
        let find = |offset: &u64| items.binary_search(&base.checked_add(*offset)?).ok();
        let firsts: Vec<usize> = table.iter().map(find).collect::<Option<_>>()?;
        let mut distinct = firsts.clone();
        distinct.sort_unstable();
        distinct.dedup();
        // More starts than entries, one to a fragment, are frames that the table would hide.
        let hides = self.with_start.len() == items.len() && items.len() > table.len();
        (distinct.len() == firsts.len() && distinct.first() == Some(&0) && !hides).then_some(firsts)
    }
}
