//! Writes Part 10 files in Explicit VR Little Endian, which every archive has to accept, or with
//! frames that are compressed already.
//!
//! dicom-object keeps a whole object in memory and lets values grow past their VR's limits. Here one
//! sequence and the pixel data are streamed, and text is made to fit.

mod copied;
mod data_set;
mod encapsulated;
mod file;
mod value;

pub use data_set::DataSet;
pub use encapsulated::{EncapsulatedFile, write_without_pixels};
pub use file::{MAX_PIXEL_DATA_BYTES, Part10File};
pub use value::{Repertoire, decimal_string, is_decimal_string};

#[cfg(test)]
mod tests;
