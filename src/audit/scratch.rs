//! Where an audit keeps what it retrieves.

pub fn private_folder() -> std::io::Result<tempfile::TempDir> {
    fimbria_formats::disk::private_scratch("fimbria-audit-")
}
