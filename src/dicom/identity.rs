//! Whose slide it is: the attributes that every result copies from its source.
#![allow(unused)]

use dicom_object::InMemDicomObject;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {}

impl Identity {
    /// The Patient, General Study, Patient Study, Clinical Trial and Specimen attributes that the
    /// source has, as Explicit VR Little Endian bytes for each top-level element, whole, by tag.
    /// Specific Character Set is among them: ISO_IR 192, or the source's where it would not decode.
    pub fn elements(&self) -> Vec<(dicom_core::Tag, Vec<u8>)> {
        todo!()
    }

    /// The same attributes, to read values from.
    pub fn dataset(&self) -> InMemDicomObject {
        todo!()
    }

    /// Whether `elements` declares UTF-8. If not, only ASCII is safe beside them.
    pub fn is_utf8(&self) -> bool {
        todo!()
    }
}
