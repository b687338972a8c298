//! What a file means that comes under a known UID.

use std::collections::BTreeSet;

use dicom_core::Tag;
use dicom_dictionary_std::{tags, uids};

use super::{Arrival, Details, InstanceRecord};
use crate::event::Refusal;

/// The attributes that say whose slide it is.
const IDENTIFYING: [Tag; 7] = [
    tags::PATIENT_ID,
    tags::ISSUER_OF_PATIENT_ID,
    tags::PATIENT_NAME,
    tags::PATIENT_BIRTH_DATE,
    tags::ACCESSION_NUMBER,
    tags::STUDY_INSTANCE_UID,
    tags::CONTAINER_IDENTIFIER,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Receipt {
    /// Nothing that a result rests on or copies has changed.
    Repeated,
    /// The same pixels under other details.
    Corrected,
    /// It is from before another source's correction, and brings nothing else of weight.
    Stale,
}

/// What one correction can change, and another can leave alone.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Detail {
    /// One of those that results copy.
    Attribute(Tag),
    Series,
    Stains,
    Organs,
    Image,
    Codec,
    Layout,
}

impl Details {
    fn differences(&self, other: &Self) -> BTreeSet<Detail> {
        let (own, others) = (&self.header, &other.header);
        // An archive may store with implicit VR what it was sent with explicit.
        let codecs = [own, others].map(|it| match it.transfer_syntax_uid.as_str() {
            uids::IMPLICIT_VR_LITTLE_ENDIAN => uids::EXPLICIT_VR_LITTLE_ENDIAN,
            syntax => syntax,
        });
        let series = [own, others].map(|it| (&it.series_uid, &it.frame_of_reference_uid));
        let others_differ = [
            (Detail::Series, series[0] != series[1]),
            (Detail::Stains, own.stains != others.stains),
            (Detail::Organs, own.organs != others.organs),
            (Detail::Image, (own.role, &own.image) != (others.role, &others.image)),
            (Detail::Codec, codecs[0] != codecs[1]),
            (Detail::Layout, self.layout_sha256 != other.layout_sha256),
        ];
        let attributes = own.identity.differences(&others.identity).map(Detail::Attribute);
        attributes.chain(others_differ.into_iter().filter(|it| it.1).map(|it| it.0)).collect()
    }

    /// Whether a change of it must not be dropped in silence. Gateways add attributes as they pass
    /// a file on, so an addition to those that are only copied has no weight.
    fn is_weighty(&self, detail: Detail) -> bool {
        match detail {
            Detail::Attribute(tag) => {
                IDENTIFYING.contains(&tag) && self.header.identity.text(tag).is_some()
            }
            _ => true,
        }
    }
}

impl InstanceRecord {
    pub(crate) fn classify(&self, arrival: &Arrival) -> Result<Receipt, Refusal> {
        let (known, new) = (&self.received, &arrival.received);
        if known.file_sha256 == new.file_sha256 {
            return Ok(Receipt::Repeated);
        } else if known.pixel_sha256 != new.pixel_sha256 {
            return Err(Refusal::OtherPixels);
        }
        let changed = known.details.differences(&new.details);
        if changed.is_empty() {
            return Ok(Receipt::Repeated);
        }
        let sender = &arrival.origin.source;
        // Whether a source other than the sender has corrected the version at this index, or a later one.
        let is_overruled = |index: usize, detail: Option<Detail>| {
            let later =
                self.earlier[index + 1..].iter().map(|it| (&it.source, it.details.as_ref()));
            let later = later.chain([(&self.source, Some(&known.details))]);
            self.earlier[index..].iter().zip(later).any(|(before, (source, after))| {
                let compared = before.details.as_ref().zip(after).zip(detail);
                source != sender
                    && compared.is_none_or(|((a, b), it)| a.differences(b).contains(&it))
            })
        };
        let last_with = |detail: &Detail| {
            let has_it = |old: &Details| !old.differences(&new.details).contains(detail);
            self.earlier.iter().rposition(|it| it.details.as_ref().is_some_and(has_it))
        };
        let undoes =
            changed.iter().any(|it| last_with(it).is_some_and(|at| is_overruled(at, Some(*it))));
        let mut novel = changed.iter().filter(|it| last_with(it).is_none());
        if undoes {
            let is_weighty = novel.any(|it| known.details.is_weighty(*it));
            return if is_weighty { Err(Refusal::UndoesCorrection) } else { Ok(Receipt::Stale) };
        }

        // Of a version from an older ledger, only the sender and the file's hash are known.
        let unknown = self.earlier.iter().enumerate().filter(|(_, it)| it.details.is_none());
        let overruled =
            Vec::from_iter(unknown.filter(|(at, _)| is_overruled(*at, None)).map(|it| it.1));
        let is_only_copied = novel.all(|it| matches!(it, Detail::Attribute(_)));
        if overruled.iter().any(|old| old.file_sha256 == new.file_sha256) {
            Ok(Receipt::Stale)
        } else if overruled.is_empty() || self.source == *sender {
            Ok(Receipt::Corrected)
        } else if is_only_copied && overruled.iter().any(|old| old.source == *sender) {
            Ok(Receipt::Stale)
        } else {
            Err(Refusal::UndoesCorrection)
        }
    }
}
