//! Checks of stored results, and what an auditor takes away. docs/audit.md describes them.

pub mod archive;
pub mod explain;
pub mod export;
mod parameters;
mod period;
mod records;
mod rehash;
pub mod reproduce;
mod stored;
mod tree;

pub use period::{Dates, Period};
pub use stored::{ReadError, Stored};

fn private_folder() -> std::io::Result<tempfile::TempDir> {
    fimbria_formats::disk::private_scratch("fimbria-audit-")
}
