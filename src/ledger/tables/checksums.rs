//! The hashes that tell a sound copy of a result's file from a damaged one.

use std::collections::BTreeMap;
use std::path::Path;

use fimbria_formats::dicom::Sha256;
use fimbria_formats::findings::{RESULT_FILE, ResultFile};
use fimbria_lifecycle::{JobId, JobRecord};

use crate::columns::only;
use crate::folder::at;
use crate::{Result, Tx};

/// Of a job's files, by name.
pub struct Checksums(pub BTreeMap<String, Sha256>);

impl Checksums {
    pub fn of(files: &[ResultFile], folder: &Path) -> Result<Self> {
        let hashed = |name: &str| {
            let path = folder.join(name);
            Ok((name.into(), Sha256::of_file(&path).map_err(at(&path))?))
        };
        file_names(files).map(hashed).collect::<Result<_>>().map(Self)
    }
}

/// With `result.json`, which does not list itself.
pub(crate) fn file_names<'a>(
    files: impl IntoIterator<Item = &'a ResultFile>,
) -> impl Iterator<Item = &'a str> {
    files.into_iter().map(|file| file.name.as_str()).chain([RESULT_FILE])
}

impl Tx<'_> {
    /// Moves a finished job's synced folder from the scratch folder to its place.
    pub fn keep_results(
        &self,
        job: &JobRecord,
        folder: &Path,
        checksums: &Checksums,
    ) -> Result<()> {
        self.folder.keep(folder, &self.folder.results(job.uid_seed))?;
        checksums.0.iter().try_for_each(|(name, sha256)| self.save_checksum(job.id, name, *sha256))
    }

    pub fn save_checksum(&self, job: JobId, name: &str, sha256: Sha256) -> Result<()> {
        self.run("INSERT OR REPLACE INTO result_file VALUES (?, ?, ?)", &[&job, &name, &sha256])
            .map(drop)
    }

    /// `None` for a file that was missing already when the ledger began to keep them.
    pub fn checksum(&self, job: JobId, name: &str) -> Result<Option<Sha256>> {
        self.row(
            "SELECT sha256 FROM result_file WHERE job_id = ? AND name = ?",
            &[&job, &name],
            only,
        )
    }
}
