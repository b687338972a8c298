//! Each bundle that has been in service.

use fimbria_formats::bundle::Bundle;
use fimbria_formats::dicom::Sha256;

use crate::columns::{only, pair};
use crate::{Result, Tx};

impl Tx<'_> {
    pub fn add_bundle(&self, bundle: &Bundle) -> Result<()> {
        let (sql, manifest) =
            ("INSERT OR IGNORE INTO bundle VALUES (?, ?, ?, ?)", bundle.manifest());
        self.run(sql, &[&bundle.sha256(), &manifest.name, &manifest.version, &self.now]).map(drop)
    }

    pub fn bundles(&self) -> Result<Vec<Sha256>> {
        self.rows("SELECT sha256 FROM bundle", &[], only)
    }

    /// Its name and version.
    pub fn bundle_title(&self, sha256: Sha256) -> Result<(String, String)> {
        let sql = "SELECT name, version FROM bundle WHERE sha256 = ?";
        Ok(self.row(sql, &[&sha256], pair)?.unwrap_or_default())
    }
}
