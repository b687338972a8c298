//! What every reader and writer of elements has to know (PS3.5 7, PS3.10 7.1).

use dicom_core::{Tag, VR};

pub const ITEM: Tag = Tag(0xFFFE, 0xE000);
pub const ITEM_END: Tag = Tag(0xFFFE, 0xE00D);
pub const SEQUENCE_END: Tag = Tag(0xFFFE, 0xE0DD);
pub const UNDEFINED_LENGTH: u32 = u32::MAX;

pub const PREAMBLE_BYTES: usize = 128;
/// Retired, so the dictionary's name for it is deprecated.
pub const EXPLICIT_VR_BIG_ENDIAN: &str = "1.2.840.10008.1.2.2";

/// Whether explicit VR gives it a length of four bytes (PS3.5 7.1.2).
pub fn has_long_length(vr: VR) -> bool {
    use VR::*;
    matches!(vr, OB | OD | OF | OL | OV | OW | SQ | SV | UC | UN | UR | UT | UV)
}

/// In little endian.
pub fn tag_bytes(Tag(group, element): Tag) -> [u8; 4] {
    (u32::from(element) << 16 | u32::from(group)).to_le_bytes()
}

pub fn tag_of([a, b, c, d]: [u8; 4]) -> Tag {
    Tag(u16::from_le_bytes([a, b]), u16::from_le_bytes([c, d]))
}
