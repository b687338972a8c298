//! What an instance means, given what is already known under its UID.

use std::collections::BTreeSet;

use dicom_dictionary_std::tags;

use crate::ledger::Received;
use crate::slide::Header;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Receipt {
    New,
    /// Nothing that a result rests on or copies has changed.
    Repeated,
    /// The same pixels under other details.
    Corrected,
    OtherPixels,
}

pub fn classify(known: Option<&Received>, new: &Received) -> Receipt {
    let Some(known) = known else { return Receipt::New };
    // An archive may store with implicit what it was sent with explicit VR.
    let transfer_syntax_uid = known.header.transfer_syntax_uid.clone();
    if known.file_sha256 == new.file_sha256 {
        Receipt::Repeated
    } else if known.pixel_sha256 != new.pixel_sha256 {
        Receipt::OtherPixels
    } else if known.header == (Header { transfer_syntax_uid, ..new.header.clone() }) {
        Receipt::Repeated
    } else {
        Receipt::Corrected
    }
}

/// Whether no two of the headers state different IDs, issuers, names or dates of birth.
pub fn name_one_patient(headers: &[&Header]) -> bool {
    /// Tag, VR and length, for each of these attributes.
    const ELEMENT_HEAD_BYTES: usize = 8;
    let elements: Vec<_> = headers.iter().flat_map(|header| header.identity.elements()).collect();
    let telling = [
        tags::PATIENT_ID,
        tags::ISSUER_OF_PATIENT_ID,
        tags::PATIENT_NAME,
        tags::PATIENT_BIRTH_DATE,
    ];
    telling.into_iter().all(|wanted| {
        let values = elements.iter().filter(|(tag, _)| *tag == wanted).filter_map(|(_, bytes)| {
            let text = String::from_utf8_lossy(bytes.get(ELEMENT_HEAD_BYTES..)?);
            Some(text.trim_matches([' ', '^', '=', '\0']).to_lowercase())
                .filter(|it| !it.is_empty())
        });
        values.collect::<BTreeSet<_>>().len() <= 1
    })
}
