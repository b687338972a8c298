//! A hash of the frames' bytes alone, without offset tables or the headers of items. It tells a
//! corrected header from other pixels.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use dicom_dictionary_std::tags;
use sha2::Digest;

use super::encoding::{ITEM, SEQUENCE_END, tag_of};
use super::parser::ParseError;
use super::{DicomFile, Sha256};

const READ_BYTES: usize = 256 << 10;

/// Where the value of Pixel Data starts.
#[derive(Clone, Copy)]
pub struct PixelStart {
    pub offset: u64,
    /// `None` if the pixels are encapsulated.
    length: Option<u32>,
}

impl PixelStart {
    /// The file need not be whole yet, as long as it reaches that far.
    pub fn find(path: &Path) -> Result<Self, ParseError> {
        let mut file = DicomFile::open(path)?;
        file.each_frame_groups(|_| false, |_| true)?;
        let element = file.reach(tags::PIXEL_DATA)?.ok_or(ParseError::NoPixelData)?;
        Ok(Self { offset: file.parser.position(), length: element.length })
    }

    /// `rest` is the file from `offset` on. A cut file is an error.
    pub fn digest(self, rest: impl Read) -> Result<Sha256, ParseError> {
        let reader = BufReader::with_capacity(READ_BYTES, rest);
        let mut rest = Rest { reader, position: self.offset };
        let mut hasher = sha2::Sha256::new();
        if let Some(length) = self.length {
            rest.pass(length, |bytes| hasher.update(bytes))?;
        } else {
            let offset_table = rest.next_item()?.ok_or(ParseError::NoPixelData)?;
            rest.pass(offset_table, |_| {})?;
            while let Some(length) = rest.next_item()? {
                rest.pass(length, |bytes| hasher.update(bytes))?;
            }
        }
        Ok(Sha256(hasher.finalize().into()))
    }
}

impl DicomFile {
    pub fn pixel_digest(path: &Path) -> Result<Sha256, ParseError> {
        let (start, mut file) = (PixelStart::find(path)?, File::open(path)?);
        file.seek(SeekFrom::Start(start.offset))?;
        start.digest(file)
    }
}

struct Rest<R> {
    reader: BufReader<R>,
    position: u64,
}

impl<R: Read> Rest<R> {
    fn pass(&mut self, length: u32, mut take: impl FnMut(&[u8])) -> Result<(), ParseError> {
        let mut value = (&mut self.reader).take(length.into());
        while value.limit() > 0 {
            let piece = value.fill_buf()?;
            let count = piece.len();
            if count == 0 {
                return Err(ParseError::Cut(self.position));
            }
            take(piece);
            value.consume(count);
            self.position += count as u64;
        }
        Ok(())
    }

    /// The length of the next item, or `None` after the last.
    fn next_item(&mut self) -> Result<Option<u32>, ParseError> {
        let (offset, mut head) = (self.position, [0; 8]);
        let mut unfilled = head.as_mut_slice();
        self.pass(8, |bytes| drop(io::Write::write(&mut unfilled, bytes)))?;
        let [a, b, c, d, length @ ..] = head;
        match tag_of([a, b, c, d]) {
            SEQUENCE_END => Ok(None),
            ITEM => Ok(Some(u32::from_le_bytes(length))),
            tag => Err(ParseError::Misplaced { tag, offset }),
        }
    }
}
