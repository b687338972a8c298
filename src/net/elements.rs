//! The small little-endian data sets of the protocols themselves: commands, file meta information
//! and Storage Commitment. Values are borrowed, so no declared length is ever allocated.

use dicom_core::Tag;

pub const ITEM: Tag = Tag(0xFFFE, 0xE000);
pub const ITEM_END: Tag = Tag(0xFFFE, 0xE00D);
pub const SEQUENCE_END: Tag = Tag(0xFFFE, 0xE0DD);
pub const UNDEFINED_LENGTH: u32 = u32::MAX;

/// Sequences and items both count.
const MAX_DEPTH: usize = 32;

/// The VRs whose explicit length has 16 bits (PS3.5 7.1.2).
const SHORT_VRS: [&[u8; 2]; 21] = [
    b"AE", b"AS", b"AT", b"CS", b"DA", b"DS", b"DT", b"FD", b"FL", b"IS", b"LO", b"LT", b"PN",
    b"SH", b"SL", b"SS", b"ST", b"TM", b"UI", b"UL", b"US",
];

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
        is_uid(text).then(|| text.to_owned())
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
        let tag = Tag(u16::from_le_bytes(self.array()?), u16::from_le_bytes(self.array()?));
        let mut vr = self.vr;
        let length = if vr == Vr::Implicit || tag.group() == ITEM.group() {
            u32::from_le_bytes(self.array()?)
        } else {
            let name = self.array()?;
            let short_length = u16::from_le_bytes(self.array()?);
            if &name == b"UN" {
                vr = Vr::Implicit; // PS3.5 6.2.2
            }
            match SHORT_VRS.contains(&&name) {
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

/// Looser than PS3.5 9.1, because real equipment writes components with leading zeros.
pub fn is_uid(text: &str) -> bool {
    text.len() <= 64
        && text.starts_with(|first: char| first.is_ascii_digit())
        && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
}

/// An element's or item's header in Implicit VR Little Endian.
pub fn implicit_header(tag: Tag, length: u32) -> Vec<u8> {
    [&tag.group().to_le_bytes()[..], &tag.element().to_le_bytes(), &length.to_le_bytes()].concat()
}

/// An element or item in Implicit VR Little Endian. An odd value is padded as a UID is.
pub fn implicit(tag: Tag, value: impl AsRef<[u8]>) -> Vec<u8> {
    let mut value = value.as_ref().to_vec();
    value.resize(value.len().next_multiple_of(2), 0);
    [implicit_header(tag, value.len() as u32), value].concat()
}
