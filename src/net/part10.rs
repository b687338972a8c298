//! The head of a DICOM file (PS3.10 7.1).

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;

use dicom_dictionary_std::tags;
use dicom_object::FileMetaTableBuilder;
use fimbria_formats::dicom::encoding::PREAMBLE_BYTES;
use fimbria_formats::dicom::uid::IMPLEMENTATION_CLASS_UID;

use super::elements::{Elements, Vr};
use super::{Offer, SendError};

/// File meta information takes about 300 bytes.
const MAX_HEAD_BYTES: u64 = 64 << 10;

pub struct Meta {
    pub offer: Offer,
    /// Where the data set starts.
    pub length: usize,
}

impl Meta {
    /// Reads the first bytes of a file. The group's stated length is often wrong, and is ignored.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let group = bytes.get(PREAMBLE_BYTES..)?.strip_prefix(b"DICM")?;
        let mut elements = Elements::new(group, Vr::Explicit);
        while elements.rest().starts_with(&[2, 0]) {
            elements.take()?;
        }
        let data_set_bytes = elements.rest().len();
        let group = Elements::new(group.get(..group.len() - data_set_bytes)?, Vr::Explicit);
        let offer = Offer {
            sop_class_uid: group.uid(tags::MEDIA_STORAGE_SOP_CLASS_UID)?,
            sop_instance_uid: group.uid(tags::MEDIA_STORAGE_SOP_INSTANCE_UID)?,
            transfer_syntax_uid: group.uid(tags::TRANSFER_SYNTAX_UID)?,
        };
        Some(Self { offer, length: bytes.len() - data_set_bytes })
    }

    /// Opens a file to send, at the start of its data set.
    pub fn open(path: &Path) -> Result<(Self, File), SendError> {
        let open = || {
            let mut file = File::open(path)?;
            let mut head = Vec::new();
            (&mut file).take(MAX_HEAD_BYTES).read_to_end(&mut head)?;
            let not_dicom = || io::Error::new(ErrorKind::InvalidData, "not a DICOM file");
            let meta = Self::parse(&head).ok_or_else(not_dicom)?;
            file.seek(SeekFrom::Start(meta.length as u64))?;
            Ok((meta, file))
        };
        open().map_err(|error: io::Error| {
            let sentence = format!("{}: {error}", path.display());
            match error.kind() {
                ErrorKind::NotFound | ErrorKind::InvalidData => SendError::Refused(sentence),
                _ => SendError::Outage(sentence),
            }
        })
    }
}

/// The bytes that go before a received data set. They don't depend on who sent it, or how.
pub fn head(offer: &Offer, version_name: &str) -> io::Result<Vec<u8>> {
    let table = FileMetaTableBuilder::new()
        .media_storage_sop_class_uid(&offer.sop_class_uid)
        .media_storage_sop_instance_uid(&offer.sop_instance_uid)
        .transfer_syntax(&offer.transfer_syntax_uid)
        .implementation_class_uid(IMPLEMENTATION_CLASS_UID)
        .implementation_version_name(version_name)
        .build()
        .map_err(io::Error::other)?;
    let mut bytes = [&[0; PREAMBLE_BYTES][..], b"DICM"].concat();
    table.write(&mut bytes).map_err(io::Error::other)?;
    Ok(bytes)
}
