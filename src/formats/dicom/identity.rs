//! Whose slide it is: the attributes that every result copies from its source.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use dicom_core::{Tag, VR};
use dicom_dictionary_std::tags;
use serde::{Deserialize, Serialize};

use super::dataset::{DataSet, Value, unpadded};
use super::encoding::{ITEM, has_long_length, tag_bytes, tag_of};
use super::{CharacterSet, Sha256};

const UTF_8: &[u8] = b"ISO_IR 192";

/// The Patient and Clinical Trial attributes fill these groups.
const GROUPS: [u16; 2] = [0x0010, 0x0012];

/// The other attributes of the Patient, General Study, Patient Study and Specimen modules,
/// and the time zone of their dates.
const OTHERS: [Tag; 38] = [
    tags::STUDY_DATE,
    tags::STUDY_TIME,
    tags::ACCESSION_NUMBER,
    tags::ISSUER_OF_ACCESSION_NUMBER_SEQUENCE,
    tags::REFERRING_PHYSICIAN_NAME,
    tags::REFERRING_PHYSICIAN_IDENTIFICATION_SEQUENCE,
    tags::CONSULTING_PHYSICIAN_NAME,
    tags::CONSULTING_PHYSICIAN_IDENTIFICATION_SEQUENCE,
    tags::TIMEZONE_OFFSET_FROM_UTC,
    tags::STUDY_DESCRIPTION,
    tags::PROCEDURE_CODE_SEQUENCE,
    tags::PHYSICIANS_OF_RECORD,
    tags::PHYSICIANS_OF_RECORD_IDENTIFICATION_SEQUENCE,
    tags::NAME_OF_PHYSICIANS_READING_STUDY,
    tags::PHYSICIANS_READING_STUDY_IDENTIFICATION_SEQUENCE,
    tags::ADMITTING_DIAGNOSES_DESCRIPTION,
    tags::ADMITTING_DIAGNOSES_CODE_SEQUENCE,
    tags::REFERENCED_STUDY_SEQUENCE,
    tags::REFERENCED_PATIENT_SEQUENCE,
    tags::STUDY_INSTANCE_UID,
    tags::STUDY_ID,
    tags::REQUESTING_SERVICE,
    tags::REQUESTING_SERVICE_CODE_SEQUENCE,
    tags::REASON_FOR_VISIT,
    tags::REASON_FOR_VISIT_CODE_SEQUENCE,
    tags::ADMISSION_ID,
    tags::ISSUER_OF_ADMISSION_ID_SEQUENCE,
    tags::SERVICE_EPISODE_ID,
    tags::SERVICE_EPISODE_DESCRIPTION,
    tags::ISSUER_OF_SERVICE_EPISODE_ID_SEQUENCE,
    tags::CONTAINER_IDENTIFIER,
    tags::ISSUER_OF_THE_CONTAINER_IDENTIFIER_SEQUENCE,
    tags::ALTERNATE_CONTAINER_IDENTIFIER_SEQUENCE,
    tags::CONTAINER_TYPE_CODE_SEQUENCE,
    tags::CONTAINER_DESCRIPTION,
    tags::CONTAINER_COMPONENT_SEQUENCE,
    tags::SPECIMEN_DESCRIPTION_SEQUENCE,
    tags::REASON_FOR_PERFORMED_PROCEDURE_CODE_SEQUENCE,
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    /// In the order of their tags.
    elements: Vec<Encoded>,
    /// A slide of thousands of instances compares them all at each arrival.
    #[serde(skip)]
    sha256: OnceLock<Sha256>,
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.sha256() == other.sha256()
    }
}

/// A whole element in Explicit VR Little Endian. Stored as hexadecimal digits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
struct Encoded(Tag, Vec<u8>);

impl TryFrom<String> for Encoded {
    type Error = hex::FromHexError;

    fn try_from(digits: String) -> Result<Self, Self::Error> {
        let bytes = hex::decode(digits)?;
        let &tag = bytes.first_chunk().ok_or(hex::FromHexError::InvalidStringLength)?;
        Ok(Self(tag_of(tag), bytes))
    }
}

impl From<Encoded> for String {
    fn from(element: Encoded) -> Self {
        hex::encode(element.1)
    }
}

/// That of an instance which says nothing.
impl Default for Identity {
    fn default() -> Self {
        Self::of(&DataSet::default())
    }
}

impl Identity {
    /// The attributes that say whose slide it is.
    pub const IDENTIFYING: [Tag; 7] = [
        tags::PATIENT_ID,
        tags::ISSUER_OF_PATIENT_ID,
        tags::PATIENT_NAME,
        tags::PATIENT_BIRTH_DATE,
        tags::ACCESSION_NUMBER,
        tags::STUDY_INSTANCE_UID,
        tags::CONTAINER_IDENTIFIER,
    ];

    /// Whether a top-level attribute is one of those that are copied.
    pub fn covers(tag: Tag) -> bool {
        GROUPS.contains(&tag.group()) || OTHERS.contains(&tag)
    }

    pub fn of(source: &DataSet) -> Self {
        let character_set = source.character_set().unwrap_or_default();
        let elements = match encode_all(source, Self::covers, Some(&character_set)) {
            Some(mut elements) => {
                elements.insert(0, utf8_declaration());
                elements
            }
            None => {
                let kept = |tag| Self::covers(tag) || tag == tags::SPECIFIC_CHARACTER_SET;
                encode_all(source, kept, None).unwrap_or_default()
            }
        };
        Self { elements, sha256: OnceLock::new() }
    }

    fn sha256(&self) -> &Sha256 {
        let bytes = || Vec::from_iter(self.elements.iter().flat_map(|it| &it.1).copied());
        self.sha256.get_or_init(|| Sha256::of(&bytes()))
    }

    /// The Patient, General Study, Patient Study, Clinical Trial and Specimen attributes that the
    /// source has, as Explicit VR Little Endian bytes for each top-level element, whole, by tag.
    /// Specific Character Set is among them: ISO_IR 192, or the source's where it would not decode.
    pub fn elements(&self) -> Vec<(Tag, Vec<u8>)> {
        self.elements.iter().map(|Encoded(tag, bytes)| (*tag, bytes.clone())).collect()
    }

    /// The tags of the attributes that only one of the two has, or in which they differ. Some come twice.
    pub fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = Tag> {
        let only_in = |one: &'a Self, two: &'a Self| {
            one.elements.iter().filter(|it| !two.elements.contains(it))
        };
        only_in(self, other).chain(only_in(other, self)).map(|element| element.0)
    }

    /// Whether `elements` declares UTF-8. If not, only ASCII is safe beside them.
    pub fn is_utf8(&self) -> bool {
        self.elements.first() == Some(&utf8_declaration())
    }

    pub fn byte_count(&self) -> usize {
        self.elements.iter().map(|element| element.1.len()).sum()
    }

    /// A short attribute's text, to show. Bytes that did not decode come back escaped.
    pub fn text(&self, tag: Tag) -> Option<String> {
        let Encoded(_, bytes) = self.elements.iter().find(|found| found.0 == tag)?;
        let value = bytes.get(if bytes.get(4..6)? == b"UN" { 12 } else { 8 }..)?;
        unpadded(&str::from_utf8(value).map_or(value.escape_ascii().to_string(), Into::into))
    }
}

fn utf8_declaration() -> Encoded {
    encode(tags::SPECIFIC_CHARACTER_SET, VR::CS, UTF_8.to_vec())
}

/// Turns text from `recode_from` into UTF-8, or fails. With `None`, keeps it as it is.
fn encode_all(
    dataset: &DataSet,
    wanted: impl Fn(Tag) -> bool,
    recode_from: Option<&CharacterSet>,
) -> Option<Vec<Encoded>> {
    let sorted: BTreeMap<Tag, &Value> =
        dataset.elements().filter(|(tag, _)| wanted(*tag)).collect();
    let mut elements = Vec::new();
    for (tag, value) in sorted {
        let (vr, bytes) = match (value, recode_from) {
            (Value::InFile(_), _) => continue,
            // Other parsers lose their place after a number that is cut short.
            (Value::Bytes(vr, bytes), _) if bytes.len() % number_bytes(*vr) != 0 => continue,
            (_, Some(_)) if tag == tags::SPECIFIC_CHARACTER_SET => continue,
            (Value::Items(items), _) => (VR::SQ, encode_items(items, recode_from)?),
            (Value::Bytes(vr, bytes), Some(character_set)) if is_text(*vr) => {
                let text = character_set.decode(bytes, *vr)?;
                (*vr, text.trim_end_matches([' ', '\0']).into())
            }
            (Value::Bytes(vr, bytes), _) => (*vr, bytes.clone()),
        };
        elements.push(encode(tag, vr, bytes));
    }
    Some(elements)
}

fn encode_items(items: &[DataSet], recode_from: Option<&CharacterSet>) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    for item in items {
        let own = item.character_set();
        let recode_from = recode_from.map(|inherited| own.as_ref().unwrap_or(inherited));
        let elements = encode_all(item, |_| true, recode_from)?;
        let content: Vec<u8> = elements.into_iter().flat_map(|element| element.1).collect();
        bytes.extend(tag_bytes(ITEM));
        bytes.extend((content.len() as u32).to_le_bytes());
        bytes.extend(content);
    }
    Some(bytes)
}

fn is_text(vr: VR) -> bool {
    matches!(vr, VR::SH | VR::LO | VR::UC | VR::ST | VR::LT | VR::UT | VR::PN)
}

fn number_bytes(vr: VR) -> usize {
    match vr {
        VR::OW | VR::SS | VR::US => 2,
        VR::AT | VR::FL | VR::OF | VR::OL | VR::SL | VR::UL => 4,
        VR::FD | VR::OD | VR::OV | VR::SV | VR::UV => 8,
        _ => 1,
    }
}

fn encode(tag: Tag, vr: VR, mut value: Vec<u8>) -> Encoded {
    if value.len() % 2 == 1 {
        value.push(if matches!(vr, VR::UI | VR::OB | VR::UN) { 0 } else { b' ' });
    }
    let mut bytes = tag_bytes(tag).to_vec();
    match u16::try_from(value.len()) {
        Ok(length) if !has_long_length(vr) => {
            bytes.extend(vr.to_bytes());
            bytes.extend(length.to_le_bytes());
        }
        _ => {
            // A value too long for its own representation travels as UN (PS3.5 6.2.2).
            bytes.extend(if has_long_length(vr) { vr } else { VR::UN }.to_bytes());
            bytes.extend([0, 0]);
            bytes.extend((value.len() as u32).to_le_bytes());
        }
    }
    bytes.extend(value);
    Encoded(tag, bytes)
}
