//! Patient, study and specimen, copied from the source and completed to valid modules.

use dicom_core::Tag;
use dicom_dictionary_std::tags::*;
use fimbria_formats::dicom::write::{DataSet, Repertoire};
use fimbria_formats::slide::Header;

use super::common::stand_in_uid;

const SPECIMEN_MODULE: [Tag; 7] = [
    CONTAINER_IDENTIFIER,
    ISSUER_OF_THE_CONTAINER_IDENTIFIER_SEQUENCE,
    ALTERNATE_CONTAINER_IDENTIFIER_SEQUENCE,
    CONTAINER_TYPE_CODE_SEQUENCE,
    CONTAINER_DESCRIPTION,
    CONTAINER_COMPONENT_SEQUENCE,
    SPECIMEN_DESCRIPTION_SEQUENCE,
];
const CLINICAL_TRIAL_SUBJECT_MODULE: [Tag; 9] = [
    CLINICAL_TRIAL_SPONSOR_NAME,
    CLINICAL_TRIAL_PROTOCOL_ID,
    CLINICAL_TRIAL_PROTOCOL_NAME,
    CLINICAL_TRIAL_SITE_ID,
    CLINICAL_TRIAL_SITE_NAME,
    CLINICAL_TRIAL_SUBJECT_ID,
    CLINICAL_TRIAL_SUBJECT_READING_ID,
    CLINICAL_TRIAL_PROTOCOL_ETHICS_COMMITTEE_NAME,
    CLINICAL_TRIAL_PROTOCOL_ETHICS_COMMITTEE_APPROVAL_NUMBER,
];
const ALWAYS_PRESENT: [Tag; 9] = [
    PATIENT_NAME,
    PATIENT_ID,
    PATIENT_BIRTH_DATE,
    PATIENT_SEX,
    STUDY_DATE,
    STUDY_TIME,
    REFERRING_PHYSICIAN_NAME,
    STUDY_ID,
    ACCESSION_NUMBER,
];
/// Where any of the first has a value, all of the second are type 2.
const PRESENT_WITH: [(&[Tag], &[Tag]); 4] = [
    (
        &[CLINICAL_TRIAL_SPONSOR_NAME],
        &[CLINICAL_TRIAL_PROTOCOL_NAME, CLINICAL_TRIAL_SITE_ID, CLINICAL_TRIAL_SITE_NAME],
    ),
    (
        &[
            CLINICAL_TRIAL_TIME_POINT_DESCRIPTION,
            LONGITUDINAL_TEMPORAL_OFFSET_FROM_EVENT,
            CONSENT_FOR_CLINICAL_TRIAL_USE_SEQUENCE,
        ],
        &[CLINICAL_TRIAL_TIME_POINT_ID],
    ),
    (
        &[CLINICAL_TRIAL_SERIES_ID, CLINICAL_TRIAL_SERIES_DESCRIPTION],
        &[CLINICAL_TRIAL_COORDINATING_CENTER_NAME],
    ),
    (
        &[PATIENT_SPECIES_DESCRIPTION, PATIENT_SPECIES_CODE_SEQUENCE],
        &[
            PATIENT_BREED_DESCRIPTION,
            PATIENT_BREED_CODE_SEQUENCE,
            BREED_REGISTRATION_SEQUENCE,
            RESPONSIBLE_PERSON,
            RESPONSIBLE_ORGANIZATION,
            PATIENT_SEX_NEUTERED,
        ],
    ),
];
/// Attributes with enumerated values.
const ENUMERATED: [(Tag, &[&[u8]]); 3] = [
    (PATIENT_SEX, &[b"M", b"F", b"O"]),
    (PATIENT_IDENTITY_REMOVED, &[b"YES", b"NO"]),
    (QUALITY_CONTROL_SUBJECT, &[b"YES", b"NO"]),
];

pub struct Subject {
    /// With the character set, and the time zone if the source states one.
    pub patient_and_study: DataSet,
    /// The Specimen module, or nothing if the source names no container: viewers compare the
    /// identifier with the source's, so an invented one would hide the result.
    pub specimen: DataSet,
}

impl Subject {
    pub fn of(header: &Header) -> Self {
        let identity = &header.identity;
        let repertoire = if identity.is_utf8() { Repertoire::Utf8 } else { Repertoire::Ascii };
        let elements = identity.elements().into_iter();
        let copied = elements.map(|(_, encoded)| DataSet::copied(&encoded, repertoire));
        let mut copied = copied.fold(DataSet::new(), DataSet::merged).revised(&completed_item);
        let specimen = specimen(copied.take(|tag| SPECIMEN_MODULE.contains(&tag)), header);
        let patient_and_study =
            patient_and_study(copied).bytes(STUDY_INSTANCE_UID, header.study_uid.as_str());
        Self { patient_and_study, specimen }
    }

    /// With no specimen to say where the tissue is from, General Series needs Laterality.
    pub fn specimen_or_laterality(&self) -> DataSet {
        match self.specimen.contains(CONTAINER_IDENTIFIER) {
            true => self.specimen.clone(),
            false => DataSet::new().empty(LATERALITY),
        }
    }
}

fn patient_and_study(mut copied: DataSet) -> DataSet {
    for (tag, allowed) in ENUMERATED {
        if copied.value(tag).is_some_and(|value| !allowed.contains(&value)) {
            copied.take(|other| other == tag);
        }
    }
    let names_trial_subject =
        has_all(&copied, &[CLINICAL_TRIAL_SPONSOR_NAME, CLINICAL_TRIAL_PROTOCOL_ID])
            && has_any(&copied, &[CLINICAL_TRIAL_SUBJECT_ID, CLINICAL_TRIAL_SUBJECT_READING_ID]);
    if !names_trial_subject {
        copied.take(|tag| CLINICAL_TRIAL_SUBJECT_MODULE.contains(&tag));
    }
    if copied.value(PATIENT_IDENTITY_REMOVED) == Some(b"YES")
        && !has_any(&copied, &[DEIDENTIFICATION_METHOD, DEIDENTIFICATION_METHOD_CODE_SEQUENCE])
    {
        copied = copied.text(DEIDENTIFICATION_METHOD, "Not stated by the source image");
    }
    for (given, type_2) in PRESENT_WITH {
        if has_any(&copied, given) {
            copied = with_type_2(copied, type_2);
        }
    }
    with_type_2(copied, &ALWAYS_PRESENT)
}

fn specimen(copied: DataSet, header: &Header) -> DataSet {
    let Some(container) = copied.value(CONTAINER_IDENTIFIER) else { return DataSet::new() };
    let mut stated = copied.items_of(SPECIMEN_DESCRIPTION_SEQUENCE).to_vec();
    if stated.is_empty() {
        stated.push(DataSet::new());
    }
    let descriptions = stated.into_iter().enumerate().map(|(index, stated)| {
        DataSet::new()
            .bytes(SPECIMEN_IDENTIFIER, container)
            .text(SPECIMEN_UID, stand_in_uid(header, &format!("specimen {index}")))
            .empty(ISSUER_OF_THE_SPECIMEN_IDENTIFIER_SEQUENCE)
            .empty(SPECIMEN_PREPARATION_SEQUENCE)
            .merged(stated)
    });
    let descriptions: Vec<_> = descriptions.collect();
    let type_2 = [ISSUER_OF_THE_CONTAINER_IDENTIFIER_SEQUENCE, CONTAINER_TYPE_CODE_SEQUENCE];
    with_type_2(copied, &type_2).items(SPECIMEN_DESCRIPTION_SEQUENCE, descriptions)
}

/// An item of `sequence` with its type 2 attributes, or `None` if it lacks a type 1 attribute.
fn completed_item(sequence: Tag, item: DataSet) -> Option<DataSet> {
    const CODE_VALUES: [Tag; 3] = [CODE_VALUE, LONG_CODE_VALUE, URN_CODE_VALUE];
    let is_whole = match sequence {
        SPECIMEN_DESCRIPTION_SEQUENCE => true,
        SPECIMEN_PREPARATION_SEQUENCE => {
            item.has_value(SPECIMEN_PREPARATION_STEP_CONTENT_ITEM_SEQUENCE)
        }
        SPECIMEN_PREPARATION_STEP_CONTENT_ITEM_SEQUENCE
        | SPECIMEN_LOCALIZATION_CONTENT_ITEM_SEQUENCE => is_content_item(&item),
        CONTAINER_COMPONENT_SEQUENCE => item.has_value(CONTAINER_COMPONENT_TYPE_CODE_SEQUENCE),
        ALTERNATE_CONTAINER_IDENTIFIER_SEQUENCE => {
            let item = with_type_2(item, &[ISSUER_OF_THE_CONTAINER_IDENTIFIER_SEQUENCE]);
            return item.has_value(CONTAINER_IDENTIFIER).then_some(item);
        }
        OTHER_PATIENT_I_DS_SEQUENCE => {
            let item = DataSet::new().text(TYPE_OF_PATIENT_ID, "TEXT").merged(item);
            return item.has_value(PATIENT_ID).then_some(item);
        }
        REFERENCED_STUDY_SEQUENCE | REFERENCED_PATIENT_SEQUENCE => {
            has_all(&item, &[REFERENCED_SOP_CLASS_UID, REFERENCED_SOP_INSTANCE_UID])
        }
        _ if item.has_value(UNIVERSAL_ENTITY_ID) => item.has_value(UNIVERSAL_ENTITY_ID_TYPE),
        _ if has_any(&item, &CODE_VALUES)
            || has_any(&item, &[CODE_MEANING, CODING_SCHEME_DESIGNATOR]) =>
        {
            has_any(&item, &CODE_VALUES)
                && has_any(&item, &[CODING_SCHEME_DESIGNATOR, URN_CODE_VALUE])
                && item.has_value(CODE_MEANING)
        }
        _ => item != DataSet::new(),
    };
    is_whole.then_some(item)
}

/// PS3.3 10.2.
fn is_content_item(item: &DataSet) -> bool {
    let value: &[Tag] = match item.value(VALUE_TYPE).unwrap_or_default() {
        b"TEXT" => &[TEXT_VALUE],
        b"CODE" => &[CONCEPT_CODE_SEQUENCE],
        b"NUMERIC" => &[NUMERIC_VALUE, MEASUREMENT_UNITS_CODE_SEQUENCE],
        b"DATETIME" => &[DATE_TIME],
        b"DATE" => &[DATE],
        b"TIME" => &[TIME],
        b"PNAME" => &[PERSON_NAME],
        b"UIDREF" => &[UID],
        b"COMPOSITE" | b"IMAGE" => &[REFERENCED_SOP_SEQUENCE],
        _ => return false,
    };
    item.has_value(CONCEPT_NAME_CODE_SEQUENCE) && has_all(item, value)
}

fn with_type_2(data_set: DataSet, tags: &[Tag]) -> DataSet {
    tags.iter().copied().fold(DataSet::new(), DataSet::empty).merged(data_set)
}

fn has_all(data_set: &DataSet, tags: &[Tag]) -> bool {
    tags.iter().all(|tag| data_set.has_value(*tag))
}

fn has_any(data_set: &DataSet, tags: &[Tag]) -> bool {
    tags.iter().any(|tag| data_set.has_value(*tag))
}
