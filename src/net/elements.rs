//! The small little-endian data sets of the protocols themselves: commands, file meta information
//! and Storage Commitment. Values are borrowed, so no declared length is ever allocated.

use dicom_core::{Tag, VR};
use fimbria_formats::dicom::encoding::{ITEM, ITEM_END, SEQUENCE_END, UNDEFINED_LENGTH};
use fimbria_formats::dicom::encoding::{has_long_length, tag_bytes, tag_of};
use fimbria_formats::dicom::uid::is_tolerable;

/// Sequences and items both count.
const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vr {
    Implicit,
    Explicit,
}

/// A run of elements or of items. Whatever is cut or malformed reads as `None`.
#[derive(Clone, Copy)]
pub struct Elements<'a> {
    bytes: &'a [u8],
    vr: Vr,
}

impl<'a> Elements<'a> {
    pub fn new(bytes: &'a [u8], vr: Vr) -> Self {
        Self { bytes, vr }
    }

    /// The bytes that have not been taken.
    pub fn rest(self) -> &'a [u8] {
        self.bytes
    }

    /// Takes the next element, and returns its tag and its value.
    pub fn take(&mut self) -> Option<(Tag, Self)> {
        self.take_at_depth(0)
    }

    /// Whether nothing is cut at this level.
    pub fn is_whole(mut self) -> bool {
        while !self.bytes.is_empty() {
            if self.take().is_none() {
                return false;
            }
        }
        true
    }

    pub fn get(self, wanted: Tag) -> Option<Self> {
        self.all().find_map(|(tag, value)| (tag == wanted).then_some(value))
    }

    pub fn u16(self, tag: Tag) -> Option<u16> {
        Some(u16::from_le_bytes(self.get(tag)?.bytes.try_into().ok()?))
    }

    /// A UID without its padding, if it is safe to print and to send back.
    pub fn uid(self, tag: Tag) -> Option<String> {
        let text = str::from_utf8(self.get(tag)?.bytes).ok()?.trim_matches(['\0', ' ']);
        is_tolerable(text).then(|| text.to_owned())
    }

    /// The items of a sequence, of which an absent one has none.
    pub fn items(self, tag: Tag) -> Option<Vec<Self>> {
        let Some(sequence) = self.get(tag) else { return Some(Vec::new()) };
        let items = sequence.all().map(|(tag, item)| (tag == ITEM).then_some(item));
        sequence.is_whole().then(|| items.collect())?
    }

    fn all(mut self) -> impl Iterator<Item = (Tag, Self)> {
        std::iter::from_fn(move || self.take())
    }

    fn take_at_depth(&mut self, depth: usize) -> Option<(Tag, Self)> {
        let tag = tag_of(self.array()?);
        let mut vr = self.vr;
        let length = if vr == Vr::Implicit || tag.group() == ITEM.group() {
            u32::from_le_bytes(self.array()?)
        } else {
            let name = self.array()?;
            let short_length = u16::from_le_bytes(self.array()?);
            if &name == b"UN" {
                vr = Vr::Implicit; // PS3.5 6.2.2
            }
            // A VR of a later edition will have a long length.
            match VR::from_binary(name).is_some_and(|vr| !has_long_length(vr)) {
                true => short_length.into(),
                false => u32::from_le_bytes(self.array()?),
            }
        };
        if length != UNDEFINED_LENGTH {
            let bytes = self.bytes.split_off(..usize::try_from(length).ok()?)?;
            return Some((tag, Self { bytes, vr }));
        }
        if depth == MAX_DEPTH {
            return None;
        }
        let end = if tag == ITEM { ITEM_END } else { SEQUENCE_END };
        let mut inside = Self { bytes: self.bytes, vr };
        loop {
            let bytes = self.bytes.get(..self.bytes.len() - inside.bytes.len())?;
            if inside.take_at_depth(depth + 1)?.0 == end {
                self.bytes = inside.bytes;
                return Some((tag, Self { bytes, vr }));
            }
        }
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes.split_off(..N)?.try_into().ok()
    }
}

/// An element's or item's header in Implicit VR Little Endian.
pub fn implicit_header(tag: Tag, length: u32) -> Vec<u8> {
    [tag_bytes(tag), length.to_le_bytes()].concat()
}

/// An element or item in Implicit VR Little Endian. An odd value is padded as a UID is.
pub fn implicit(tag: Tag, value: impl AsRef<[u8]>) -> Vec<u8> {
    let mut value = value.as_ref().to_vec();
    value.resize(value.len().next_multiple_of(2), 0);
    [implicit_header(tag, value.len() as u32), value].concat()
}
