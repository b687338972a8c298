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

/// Whether that release wrote no shares or densities, and no figures in a picture's legend.
pub fn lacks_statistics(software: &str) -> bool {
    is_before_0_3(software)
}

/// Whether that release's results don't say which node made them.
pub fn names_no_node(software: &str) -> bool {
    is_before_0_3(software)
}

fn is_before_0_3(software: &str) -> bool {
    ["fimbria 0.1.", "fimbria 0.2."].iter().any(|release| software.starts_with(release))
}
