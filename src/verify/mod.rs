//! Checks of stored results, and what an auditor takes away. docs/audit.md describes them.

pub mod archive;
pub mod explain;
pub mod export;
mod heritage;
mod parameters;
mod period;
mod records;
pub mod reproduce;
mod stored;
mod tree;

pub use period::{Dates, Period};
pub use stored::{ReadError, Stored};

/// Results name a patient, and a slide may be many gigabytes. `TMPDIR` says where they go.
fn private_folder() -> std::io::Result<tempfile::TempDir> {
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    tempfile::Builder::new().prefix("fimbria-audit-").permissions(private).tempdir()
}
