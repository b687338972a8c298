//! Whether a file is one that was hashed earlier, once an archive has rewritten its head.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use dicom_dictionary_std::tags;
use fimbria_formats::dicom::{DicomFile, ParseError, Sha256};
use fimbria_net::{Offer, part10_head};

/// The hash of the file's data set behind the File Meta Information that `software`, such as
/// "fimbria 0.1.0", gives to what it receives and writes.
pub fn hash_as_kept_by(software: &str, path: &Path) -> Result<Sha256, ParseError> {
    let file = DicomFile::open(path)?;
    let stated = |tag| file.meta.ascii(tag).unwrap_or_default();
    let offer = Offer {
        sop_class_uid: stated(tags::MEDIA_STORAGE_SOP_CLASS_UID),
        sop_instance_uid: stated(tags::MEDIA_STORAGE_SOP_INSTANCE_UID),
        transfer_syntax_uid: file.transfer_syntax_uid(),
    };
    let head = part10_head(&offer, &software.replace("fimbria ", "FIMBRIA_"))?;
    let mut data_set = File::open(path)?;
    data_set.seek(SeekFrom::Start(file.position()))?;
    Ok(Sha256::of_reader(head.as_slice().chain(data_set))?)
}
