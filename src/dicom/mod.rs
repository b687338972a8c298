//! Bounded parsing, values, codes and UIDs.

mod code;
mod digest;
mod identity;
pub mod uid;
pub mod write;

pub use code::Code;
pub use digest::Sha256;
pub use identity::Identity;
