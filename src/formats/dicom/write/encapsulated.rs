//! A file of compressed frames, with an Extended Offset Table (PS3.5 A.4, PS3.3 C.7.6.3.1.8).

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use dicom_core::VR;
use dicom_dictionary_std::tags;

use super::DataSet;
use super::file::{BUFFER_BYTES, header, marker, stated, write_elements};
use crate::dicom::encoding::{ITEM, SEQUENCE_END, UNDEFINED_LENGTH};

const ITEM_HEADER_BYTES: u64 = 8;

/// Frames go to disk as they come, and the elements before them are written again at the end.
#[must_use = "the file is whole only once it is finished"]
pub struct EncapsulatedFile {
    writer: BufWriter<File>,
    transfer_syntax_uid: &'static str,
    start_bytes: usize,
    lengths: Vec<u64>,
}

impl EncapsulatedFile {
    pub fn create(
        path: &Path,
        transfer_syntax_uid: &'static str,
        data_set: DataSet,
        frames: usize,
    ) -> io::Result<Self> {
        let start = start(transfer_syntax_uid, data_set, &vec![0; frames])?;
        let mut writer = BufWriter::with_capacity(BUFFER_BYTES, File::create(path)?);
        writer.write_all(&start)?;
        Ok(Self { writer, transfer_syntax_uid, start_bytes: start.len(), lengths: Vec::new() })
    }

    pub fn push(&mut self, frame: &[u8]) -> io::Result<()> {
        let length = frame.len().next_multiple_of(2);
        marker(&mut self.writer, ITEM, stated(ITEM, length)?)?;
        self.lengths.push(length as u64);
        self.writer.write_all(frame)?;
        self.writer.write_all(&[0][..length - frame.len()])
    }

    pub fn frame_bytes(&self) -> u64 {
        self.lengths.iter().sum()
    }

    /// `data_set` may differ from the first in its values, but not in its length. It does not sync.
    pub fn finish(mut self, data_set: DataSet) -> io::Result<()> {
        marker(&mut self.writer, SEQUENCE_END, 0)?;
        let start = start(self.transfer_syntax_uid, data_set, &self.lengths)?;
        if start.len() != self.start_bytes {
            return Err(io::Error::other("the header no longer fits before the frames"));
        }
        self.writer.into_inner()?.write_all_at(&start, 0)
    }
}

/// A file that describes an image, and that no reader can take for the image.
pub fn write_without_pixels(
    path: &Path,
    transfer_syntax_uid: &str,
    data_set: &DataSet,
) -> io::Result<()> {
    let mut bytes = Vec::new();
    write_elements(&mut bytes, transfer_syntax_uid, data_set, &mut std::iter::empty())?;
    fs::write(path, bytes)
}

/// Everything before the first frame's item.
fn start(transfer_syntax_uid: &str, data_set: DataSet, lengths: &[u64]) -> io::Result<Vec<u8>> {
    let offsets = lengths
        .iter()
        .scan(0, |next, length| Some(std::mem::replace(next, *next + ITEM_HEADER_BYTES + length)));
    let offsets = Vec::from_iter(offsets.flat_map(u64::to_le_bytes));
    let lengths = Vec::from_iter(lengths.iter().flat_map(|length| length.to_le_bytes()));
    let data_set = data_set
        .bytes(tags::EXTENDED_OFFSET_TABLE, offsets)
        .bytes(tags::EXTENDED_OFFSET_TABLE_LENGTHS, lengths);
    let mut bytes = Vec::new();
    write_elements(&mut bytes, transfer_syntax_uid, &data_set, &mut std::iter::empty())?;
    header(&mut bytes, tags::PIXEL_DATA, VR::OB, UNDEFINED_LENGTH)?;
    // The Basic Offset Table, which can't reach past 4 GB, stays empty.
    marker(&mut bytes, ITEM, 0)?;
    Ok(bytes)
}
