//! Bounded parsing, values, codes and UIDs.

mod charset;
mod code;
pub mod content;
mod dataset;
mod digest;
pub mod encoding;
mod file;
mod identity;
mod parser;
mod pixel_data;
mod pixel_digest;
#[cfg(test)]
mod tests;
pub mod uid;
pub mod write;

pub use charset::CharacterSet;
pub use code::Code;
pub use dataset::{DataSet, Value};
pub use digest::Sha256;
pub use file::{DicomFile, transfer_syntax_name};
pub use identity::Identity;
pub use parser::ParseError;
pub use pixel_data::{FrameTable, Storage};
pub use pixel_digest::PixelStart;
