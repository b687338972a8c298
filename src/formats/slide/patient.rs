//! Whether instances are of one patient.

use std::collections::BTreeSet;

use dicom_core::Tag;
use dicom_dictionary_std::tags;

use super::{Header, Role};

/// Tag, VR and length, for each of the attributes below.
const ELEMENT_HEAD_BYTES: usize = 8;
const TELLING: [Tag; 3] =
    [tags::ISSUER_OF_PATIENT_ID, tags::PATIENT_NAME, tags::PATIENT_BIRTH_DATE];

/// Whether no two of the levels among them state different IDs, issuers, names or dates of birth.
pub fn patients_agree<'a>(headers: impl IntoIterator<Item = &'a Header>) -> bool {
    let mut stated = BTreeSet::new();
    let mut levels =
        Vec::from_iter(headers.into_iter().filter(|header| header.role == Role::Volume));
    levels.dedup_by(|a, b| a.patient_id == b.patient_id && a.identity == b.identity);
    if levels.len() < 2 {
        return true;
    }
    for header in levels {
        stated.extend(header.patient_id.clone().map(|id| (tags::PATIENT_ID, id)));
        let elements = header.identity.elements().into_iter();
        let telling = elements.filter(|(tag, _)| TELLING.contains(tag));
        stated.extend(telling.filter_map(|(tag, element)| Some((tag, folded(&element)?))));
    }
    stated.iter().map(|(tag, _)| tag).collect::<BTreeSet<_>>().len() == stated.len()
}

/// An element's text, whatever its case and padding. Bytes that are no UTF-8 stay distinct.
fn folded(element: &[u8]) -> Option<String> {
    let bytes = element.get(ELEMENT_HEAD_BYTES..)?;
    let text =
        str::from_utf8(bytes).map_or_else(|_| bytes.escape_ascii().to_string(), str::to_lowercase);
    Some(text.trim_matches([' ', '^', '=', '\0']).to_owned()).filter(|text| !text.is_empty())
}
