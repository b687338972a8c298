//! What one file says of itself.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use dicom_core::Tag;
use dicom_dictionary_std::{tags, uids};
use serde::{Deserialize, Serialize};

use super::image::Image;
use super::stain::stains;
use crate::dicom::{Code, DataSet, DicomFile, Identity, ParseError};

/// A hundred times what a fully described specimen takes.
const MAX_IDENTITY_BYTES: usize = 1 << 20;
/// Twice what the standard allows, since writers overrun it.
const MAX_UID_CHARACTERS: usize = 128;

/// What an instance says of itself, without its frames. Small: the ledger stores it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Header {
    pub sop_class_uid: String,
    pub sop_instance_uid: String,
    pub series_uid: String,
    pub study_uid: String,
    pub transfer_syntax_uid: String,
    pub frame_of_reference_uid: Option<String>,
    pub container_id: Option<String>,
    pub patient_id: Option<String>,
    pub accession_number: Option<String>,
    /// Its maker, model and serial number, as far as they are stated. No result rests on it.
    pub scanner: Option<String>,
    pub role: Role,
    /// Usual short names, such as "H&E" or "p53". Empty where the stain is unstated.
    pub stains: Vec<String>,
    pub organs: Vec<Code>,
    pub identity: Identity,
    pub image: Image,
}

/// The third value of Image Type or, where that is absent, of the shared Frame Type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// Also where the value is missing or unknown: tissue must not be passed over.
    #[default]
    Volume,
    Thumbnail,
    Label,
    Overview,
}

#[derive(Debug, thiserror::Error)]
pub enum HeaderError {
    #[error("not a DICOM file")]
    NotDicom,
    /// Another SOP class, a DICOMDIR, or a label, overview or thumbnail too broken to read.
    #[error("not a slide image")]
    NotASlide,
    #[error("{0}")]
    Unreadable(String),
}

impl HeaderError {
    pub(super) fn unreadable(cause: impl Display) -> Self {
        Self::Unreadable(cause.to_string())
    }
}

impl From<ParseError> for HeaderError {
    fn from(error: ParseError) -> Self {
        match error {
            ParseError::NotDicom => Self::NotDicom,
            error => Self::unreadable(error),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    pub path: PathBuf,
    pub header: Header,
}

impl Instance {
    /// Reads the header of a Part 10 file, up to the first frame's functional groups.
    pub fn read(path: &Path) -> Result<Self, HeaderError> {
        let mut file = DicomFile::open(path)?;
        // The class comes first, so that nothing more of another kind of object is parsed.
        let start = file.read_before(tags::SOP_INSTANCE_UID);
        let class = file.dataset.ascii(tags::SOP_CLASS_UID);
        let Some(class) = class.or_else(|| file.meta.ascii(tags::MEDIA_STORAGE_SOP_CLASS_UID))
        else {
            start?;
            return Err(HeaderError::unreadable("it has no SOP Class UID"));
        };
        if class != uids::VL_WHOLE_SLIDE_MICROSCOPY_IMAGE_STORAGE {
            return Err(HeaderError::NotASlide);
        }
        match start.map_err(HeaderError::from).and_then(|()| Header::read(&mut file, class)) {
            Ok(header) => Ok(Self { path: path.into(), header }),
            Err(_) if Role::of(&file.dataset) != Role::Volume => Err(HeaderError::NotASlide),
            Err(error) => Err(error),
        }
    }

    pub(super) fn uid(&self) -> &str {
        &self.header.sop_instance_uid
    }
}

impl Role {
    fn of(dataset: &DataSet) -> Self {
        let third =
            |values: Vec<String>| values.into_iter().nth(2).filter(|value| !value.is_empty());
        let value = third(dataset.ascii_values(tags::IMAGE_TYPE)).or_else(|| {
            let shared = dataset.item(tags::SHARED_FUNCTIONAL_GROUPS_SEQUENCE)?;
            let group = shared.item(tags::WHOLE_SLIDE_MICROSCOPY_IMAGE_FRAME_TYPE_SEQUENCE)?;
            third(group.ascii_values(tags::FRAME_TYPE))
        });
        match value.map(|value| value.to_ascii_uppercase()).as_deref() {
            Some("THUMBNAIL") => Self::Thumbnail,
            Some("LABEL") => Self::Label,
            Some("OVERVIEW" | "LOCALIZER" | "REGIONLOCALIZER") => Self::Overview,
            _ => Self::Volume,
        }
    }
}

impl Header {
    fn read(file: &mut DicomFile, sop_class_uid: String) -> Result<Self, HeaderError> {
        file.read_before(tags::PER_FRAME_FUNCTIONAL_GROUPS_SEQUENCE)?;
        let mut first_frame = DataSet::default();
        let groups = file.each_frame_groups(
            |_| true,
            |groups| {
                first_frame = groups;
                false
            },
        );
        // Other damage from here on is for the reader to name, in the slide's report.
        if let Err(error @ (ParseError::Io(_) | ParseError::TooDeep(_))) = groups {
            return Err(error.into());
        }

        let dataset = &file.dataset;
        let header = Self::of(file, sop_class_uid, &first_frame);
        if header.identity.byte_count() > MAX_IDENTITY_BYTES {
            return Err(HeaderError::unreadable(format_args!(
                "its patient, study and specimen take {} bytes, over the limit of {MAX_IDENTITY_BYTES}",
                header.identity.byte_count()
            )));
        }
        Ok(Self {
            sop_instance_uid: uid(dataset, tags::SOP_INSTANCE_UID, "SOP Instance UID")?,
            series_uid: uid(dataset, tags::SERIES_INSTANCE_UID, "Series Instance UID")?,
            study_uid: uid(dataset, tags::STUDY_INSTANCE_UID, "Study Instance UID")?,
            ..header
        })
    }

    /// As much as a file that is cut or damaged says before its fault, if that names its study.
    pub fn read_remains(path: &Path) -> Option<Self> {
        let mut file = DicomFile::open(path).ok()?;
        let _ = file.read_before(tags::PER_FRAME_FUNCTIONAL_GROUPS_SEQUENCE);
        let stated = |tag| uid(&file.dataset, tag, "").ok();
        let header = Self {
            sop_instance_uid: stated(tags::SOP_INSTANCE_UID).unwrap_or_default(),
            series_uid: stated(tags::SERIES_INSTANCE_UID).unwrap_or_default(),
            study_uid: stated(tags::STUDY_INSTANCE_UID)?,
            ..Self::of(&file, String::new(), &DataSet::default())
        };
        Some(header).filter(|it| it.identity.byte_count() <= MAX_IDENTITY_BYTES)
    }

    /// Without its UIDs, which must be checked.
    fn of(file: &DicomFile, sop_class_uid: String, first_frame: &DataSet) -> Self {
        let dataset = &file.dataset;
        let character_set = dataset.character_set().unwrap_or_default();
        let text = |tag| dataset.text(tag, &character_set);
        let specimens = dataset.items(tags::SPECIMEN_DESCRIPTION_SEQUENCE);
        let structures = specimens.iter().chain([dataset]);
        let mut organs: Vec<Code> = structures
            .flat_map(|item| item.codes(tags::PRIMARY_ANATOMIC_STRUCTURE_SEQUENCE, &character_set))
            .chain(dataset.codes(tags::ANATOMIC_REGION_SEQUENCE, &character_set))
            .collect();
        organs.dedup();
        let scanner =
            [tags::MANUFACTURER, tags::MANUFACTURER_MODEL_NAME, tags::DEVICE_SERIAL_NUMBER];
        let scanner =
            scanner.into_iter().filter_map(text).reduce(|one, next| format!("{one}, {next}"));
        Self {
            sop_class_uid,
            transfer_syntax_uid: file.transfer_syntax_uid(),
            frame_of_reference_uid: dataset.ascii(tags::FRAME_OF_REFERENCE_UID),
            container_id: text(tags::CONTAINER_IDENTIFIER),
            patient_id: text(tags::PATIENT_ID),
            accession_number: text(tags::ACCESSION_NUMBER),
            scanner,
            role: Role::of(dataset),
            stains: stains(specimens, &character_set),
            organs,
            identity: Identity::of(dataset),
            image: Image::of(dataset, first_frame),
            ..Self::default()
        }
    }
}

/// These go into messages unquoted, so they must be printable.
fn uid(dataset: &DataSet, tag: Tag, name: &str) -> Result<String, HeaderError> {
    let Some(uid) = dataset.ascii(tag) else {
        return Err(HeaderError::unreadable(format_args!("it has no {name}")));
    };
    if uid.len() > MAX_UID_CHARACTERS || !uid.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(HeaderError::unreadable(format_args!("its {name} is not a UID")));
    }
    Ok(uid)
}
