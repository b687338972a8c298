//! The bytes of a file: PS3.10 7.1 and PS3.5 7.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use dicom_core::{Tag, VR};
use dicom_dictionary_std::{tags, uids};

use super::data_set::{DataSet, Value, vr_of};
use super::value::{Repertoire, fitted};
use crate::dicom::encoding::{ITEM, ITEM_END, PREAMBLE_BYTES, SEQUENCE_END, UNDEFINED_LENGTH};
use crate::dicom::encoding::{has_long_length, tag_bytes};
use crate::dicom::uid::{IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION_NAME};

/// The longest value that a 32-bit length can state.
pub const MAX_PIXEL_DATA_BYTES: u64 = UNDEFINED_LENGTH as u64 - 1;
pub(super) const BUFFER_BYTES: usize = 1 << 18;

/// A file that has all its elements but Pixel Data.
#[must_use = "the file is whole only once it is finished"]
pub struct Part10File {
    writer: BufWriter<File>,
}

impl Part10File {
    /// `streamed` gives the items of the sequence that [`DataSet::streamed`] marked.
    pub fn create(
        path: &Path,
        data_set: &DataSet,
        mut streamed: impl Iterator<Item = DataSet>,
    ) -> io::Result<Self> {
        let mut writer = BufWriter::with_capacity(BUFFER_BYTES, File::create(path)?);
        write_elements(&mut writer, uids::EXPLICIT_VR_LITTLE_ENDIAN, data_set, &mut streamed)?;
        Ok(Self { writer })
    }

    /// Ends the file with native Pixel Data: frames of `frame_bytes` each, an even number.
    pub fn finish_with_frames(
        mut self,
        frame_bytes: usize,
        frames: impl ExactSizeIterator<Item = io::Result<Vec<u8>>>,
    ) -> io::Result<()> {
        let length = stated(tags::PIXEL_DATA, frame_bytes.saturating_mul(frames.len()))?;
        header(&mut self.writer, tags::PIXEL_DATA, VR::OB, length)?;
        for frame in frames {
            self.writer.write_all(&frame?)?;
        }
        self.finish()
    }

    /// Syncs the file.
    pub fn finish(self) -> io::Result<()> {
        self.writer.into_inner()?.sync_all()
    }
}

/// The preamble, the File Meta Information and the data set.
pub(super) fn write_elements(
    out: &mut dyn Write,
    transfer_syntax_uid: &str,
    data_set: &DataSet,
    streamed: &mut dyn Iterator<Item = DataSet>,
) -> io::Result<()> {
    let repertoire = match data_set.value(tags::SPECIFIC_CHARACTER_SET) {
        Some(b"ISO_IR 192") => Repertoire::Utf8,
        _ => Repertoire::Ascii,
    };
    let mut encoder = Encoder { repertoire, streamed };
    out.write_all(&[0; PREAMBLE_BYTES])?;
    out.write_all(b"DICM")?;

    let copied = |tag| data_set.value(tag).unwrap_or_default();
    let meta = DataSet::new()
        .bytes(tags::FILE_META_INFORMATION_VERSION, [0, 1])
        .bytes(tags::MEDIA_STORAGE_SOP_CLASS_UID, copied(tags::SOP_CLASS_UID))
        .bytes(tags::MEDIA_STORAGE_SOP_INSTANCE_UID, copied(tags::SOP_INSTANCE_UID))
        .text(tags::TRANSFER_SYNTAX_UID, transfer_syntax_uid)
        .text(tags::IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_CLASS_UID)
        .text(tags::IMPLEMENTATION_VERSION_NAME, IMPLEMENTATION_VERSION_NAME);
    let mut group = Vec::new();
    encoder.data_set(&mut group, &meta)?;
    let length_tag = tags::FILE_META_INFORMATION_GROUP_LENGTH;
    element(out, length_tag, VR::UL, &(group.len() as u32).to_le_bytes())?;
    out.write_all(&group)?;

    encoder.data_set(out, data_set)
}

struct Encoder<'a> {
    repertoire: Repertoire,
    streamed: &'a mut dyn Iterator<Item = DataSet>,
}

impl Encoder<'_> {
    fn data_set(&mut self, out: &mut dyn Write, data_set: &DataSet) -> io::Result<()> {
        for (&tag, value) in &data_set.elements {
            let vr = vr_of(tag);
            match value {
                Value::Bytes(bytes) => element(out, tag, vr, bytes)?,
                Value::Texts(texts) => {
                    let values = texts.iter().map(|text| fitted(text, vr, self.repertoire));
                    element(out, tag, vr, values.collect::<Vec<_>>().join("\\").as_bytes())?;
                }
                // Readers can skip a sequence of stated length, so each has one that can.
                Value::Items(items) if !items.iter().any(holds_stream) => {
                    let mut encoded = Vec::new();
                    items.iter().try_for_each(|item| self.item(&mut encoded, item))?;
                    element(out, tag, VR::SQ, &encoded)?;
                }
                Value::Items(items) => {
                    header(out, tag, VR::SQ, UNDEFINED_LENGTH)?;
                    items.iter().try_for_each(|item| self.item(out, item))?;
                    marker(out, SEQUENCE_END, 0)?;
                }
                Value::Streamed => {
                    header(out, tag, VR::SQ, UNDEFINED_LENGTH)?;
                    while let Some(item) = self.streamed.next() {
                        self.item(out, &item)?;
                    }
                    marker(out, SEQUENCE_END, 0)?;
                }
            }
        }
        Ok(())
    }

    fn item(&mut self, out: &mut dyn Write, item: &DataSet) -> io::Result<()> {
        if holds_stream(item) {
            marker(out, ITEM, UNDEFINED_LENGTH)?;
            self.data_set(out, item)?;
            marker(out, ITEM_END, 0)
        } else {
            let mut encoded = Vec::new();
            self.data_set(&mut encoded, item)?;
            marker(out, ITEM, stated(ITEM, encoded.len())?)?;
            out.write_all(&encoded)
        }
    }
}

fn holds_stream(data_set: &DataSet) -> bool {
    data_set.elements.values().any(|value| match value {
        Value::Streamed => true,
        Value::Items(items) => items.iter().any(holds_stream),
        Value::Texts(_) | Value::Bytes(_) => false,
    })
}

fn element(out: &mut dyn Write, tag: Tag, vr: VR, value: &[u8]) -> io::Result<()> {
    let padding: &[u8] = match vr {
        _ if value.len().is_multiple_of(2) => b"",
        VR::UI | VR::OB => b"\0",
        _ => b" ",
    };
    header(out, tag, vr, stated(tag, value.len() + padding.len())?)?;
    out.write_all(value)?;
    out.write_all(padding)
}

pub(super) fn header(out: &mut dyn Write, tag: Tag, vr: VR, length: u32) -> io::Result<()> {
    out.write_all(&tag_bytes(tag))?;
    out.write_all(&vr.to_bytes())?;
    if has_long_length(vr) {
        out.write_all(&[0; 2])?;
        out.write_all(&length.to_le_bytes())
    } else {
        let length = u16::try_from(length).map_err(|_| too_long(tag, length as usize))?;
        out.write_all(&length.to_le_bytes())
    }
}

/// The start or end of an item or sequence, which has no VR.
pub(super) fn marker(out: &mut dyn Write, tag: Tag, length: u32) -> io::Result<()> {
    out.write_all(&tag_bytes(tag))?;
    out.write_all(&length.to_le_bytes())
}

pub(super) fn stated(tag: Tag, length: usize) -> io::Result<u32> {
    let stated = u32::try_from(length).ok().filter(|length| *length != UNDEFINED_LENGTH);
    stated.ok_or_else(|| too_long(tag, length))
}

fn too_long(tag: Tag, length: usize) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, format!("{tag} cannot hold {length} bytes"))
}
