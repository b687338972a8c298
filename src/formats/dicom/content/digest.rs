//! A hash of an object that survives an archive: storing, transcoding and its own bookkeeping.
//!
//! The audit log holds these for ever. Any change in how they are made needs new keys there.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use dicom_core::Tag;
use dicom_dictionary_std::tags;
use sha2::Digest;

use super::{Leaf, Pixels, Step, walk};
use crate::dicom::{Identity, ParseError, Sha256};

/// What an archive or a codec writes about its own work.
const BOOKKEEPING: [Tag; 16] = [
    tags::SPECIFIC_CHARACTER_SET,
    tags::INSTANCE_COERCION_DATE_TIME,
    tags::QUERY_RETRIEVE_VIEW,
    tags::RETRIEVE_AE_TITLE,
    tags::INSTANCE_AVAILABILITY,
    tags::RETRIEVE_URL,
    tags::DERIVATION_DESCRIPTION,
    tags::DERIVATION_CODE_SEQUENCE,
    tags::PLANAR_CONFIGURATION,
    tags::STORAGE_MEDIA_FILE_SET_ID,
    tags::STORAGE_MEDIA_FILE_SET_UID,
    tags::ICON_IMAGE_SEQUENCE,
    tags::ORIGINAL_ATTRIBUTES_SEQUENCE,
    tags::INSTANCE_ORIGIN_STATUS,
    tags::MAC_PARAMETERS_SEQUENCE,
    tags::DIGITAL_SIGNATURES_SEQUENCE,
];

/// A hash of each top-level attribute.
pub struct ContentDigest(BTreeMap<Tag, Sha256>);

impl ContentDigest {
    /// Compressed pixels are an error.
    pub fn of(path: &Path) -> Result<Self, ParseError> {
        let mut hashers = BTreeMap::<Tag, sha2::Sha256>::new();
        let pixels = walk(path, &mut |steps, tag, leaf| {
            let (top, item) = steps.first().copied().unwrap_or((tag, 0));
            // Others may sign after us.
            let is_appended = top == tags::CONTRIBUTING_EQUIPMENT_SEQUENCE && item > 0;
            if !BOOKKEEPING.contains(&top) && !is_appended {
                feed(hashers.entry(top).or_default(), steps, tag, &leaf);
            }
        })?;
        match pixels {
            Pixels::Absent => {}
            Pixels::Compressed(syntax) => return Err(ParseError::TransferSyntax(syntax)),
            Pixels::Native(frames) => {
                let hasher = hashers.entry(tags::PIXEL_DATA).or_default();
                for frame in 0..frames.count {
                    hasher.update(frames.read(frame)?);
                }
            }
        }
        Ok(Self(hashers.into_iter().map(|(tag, it)| (tag, Sha256(it.finalize().into()))).collect()))
    }

    pub fn whole(&self) -> Sha256 {
        self.over(|_| true)
    }

    /// Without patient, study and specimen.
    pub fn findings(&self) -> Sha256 {
        self.over(|tag| !Identity::covers(tag))
    }

    /// The attributes that only one of the two has, or that have other values.
    pub fn differences(&self, other: &Self) -> BTreeSet<Tag> {
        let tags = self.0.keys().chain(other.0.keys());
        tags.filter(|tag| self.0.get(tag) != other.0.get(tag)).copied().collect()
    }

    fn over(&self, wanted: impl Fn(Tag) -> bool) -> Sha256 {
        let hashes = self.0.iter().filter(|(tag, _)| wanted(**tag));
        Sha256::of(&hashes.flat_map(|(_, hash)| hash.0).collect::<Vec<_>>())
    }
}

fn feed(hasher: &mut sha2::Sha256, steps: &[Step], tag: Tag, leaf: &Leaf) {
    let bytes = match leaf {
        Leaf::Text(text) => text.as_bytes(),
        Leaf::Binary(_, bytes) => bytes,
    };
    hasher.update((steps.len() as u64).to_le_bytes());
    for (tag, number) in steps.iter().chain([&(tag, bytes.len())]) {
        hasher.update(tag.group().to_le_bytes());
        hasher.update(tag.element().to_le_bytes());
        hasher.update((*number as u64).to_le_bytes());
    }
    hasher.update(bytes);
}
