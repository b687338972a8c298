//! What tells a sound copy of a file from a damaged one.

use std::collections::BTreeMap;
use std::fs;
use std::io::Cursor;
use std::path::Path;

use fimbria_formats::dicom::Sha256;
use fimbria_formats::findings::{Outcome, RESULT_FILE, ResultFile};
use serde::de::IgnoredAny;

use super::folder::at;
use super::{EventKind, JobRecord, Result, Tx};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Proof {
    Hash(Sha256),
    /// Releases before 0.3.0 hashed only DICOM. This shows a cut or blanked file, not every change.
    Form,
    /// It is checked with the rest of its folder.
    Elsewhere,
}

impl Proof {
    /// `file` is a copy of `original`, whose name gives the format.
    pub fn holds_for(self, file: &Path, original: &Path) -> Result<bool> {
        match self {
            Self::Hash(hash) => Ok(Sha256::of_file(file).map_err(at(file))? == hash),
            Self::Form => Ok(is_well_formed(&fs::read(file).map_err(at(file))?, original)),
            Self::Elsewhere => Ok(true),
        }
    }
}

fn is_well_formed(content: &[u8], name: &Path) -> bool {
    match name.extension().and_then(|it| it.to_str()) {
        Some("json" | "geojson") => serde_json::from_slice::<IgnoredAny>(content).is_ok(),
        Some("png") => png::Decoder::new(Cursor::new(content))
            .read_info()
            .is_ok_and(|mut picture| picture.finish().is_ok()),
        Some("jpg") => content.starts_with(b"\xFF\xD8") && content.ends_with(b"\xFF\xD9"),
        Some("xml") => {
            content.trim_ascii_end().ends_with(b"</ASAP_Annotations>") && !content.contains(&0)
        }
        _ => content.iter().any(|&byte| byte != 0),
    }
}

/// Of a job's files that are not DICOM, by name. The audit log has those of the others.
pub struct FileHashes(BTreeMap<String, Sha256>);

impl FileHashes {
    pub fn of(outcome: &Outcome, folder: &Path) -> Result<Self> {
        let hashed = |name: &str| {
            let path = folder.join(name);
            Ok((name.into(), Sha256::of_file(&path).map_err(at(&path))?))
        };
        names(outcome.files.iter().filter(|file| file.dicom.is_none()))
            .map(hashed)
            .collect::<Result<_>>()
            .map(Self)
    }
}

/// With `result.json`, which does not list itself.
pub(super) fn names<'a>(
    files: impl IntoIterator<Item = &'a ResultFile>,
) -> impl Iterator<Item = &'a str> {
    files.into_iter().map(|file| file.name.as_str()).chain([RESULT_FILE])
}

fn memo_name(job: &JobRecord) -> String {
    format!("file_hashes_of {}", job.uid_seed)
}

impl Tx<'_> {
    pub fn save_file_hashes(&self, job: &JobRecord, hashes: &FileHashes) -> Result<()> {
        self.set_memo(&memo_name(job), &hashes.0)
    }

    /// Whether one of a job's files is still what the ledger knows it as.
    pub fn is_as_made(&self, job: &JobRecord, name: &str) -> Result<bool> {
        let path = self.folder.results(job.uid_seed).join(name);
        self.proof_of(job, name)?.holds_for(&path, &path)
    }

    /// After the node has rewritten a file that is not DICOM.
    pub fn renew_file_hash(&self, job: &JobRecord, name: &str) -> Result<()> {
        let path = self.folder.results(job.uid_seed).join(name);
        let mut hashes = FileHashes(self.memo(&memo_name(job))?.unwrap_or_default());
        hashes.0.insert(name.into(), Sha256::of_file(&path).map_err(at(&path))?);
        self.save_file_hashes(job, &hashes)
    }

    /// For one of a job's files.
    pub(super) fn proof_of(&self, job: &JobRecord, name: &str) -> Result<Proof> {
        let mut files = job.summary.iter().flat_map(|summary| &summary.files);
        let hash = match files.find(|it| it.name == name).and_then(|it| it.dicom.as_ref()) {
            Some(dicom) => self.logged_hash(job, &dicom.sop_instance_uid)?,
            None => self
                .memo::<BTreeMap<String, Sha256>>(&memo_name(job))?
                .and_then(|mut hashes| hashes.remove(name)),
        };
        Ok(hash.map_or(Proof::Form, Proof::Hash))
    }

    fn logged_hash(&self, job: &JobRecord, sop_instance_uid: &str) -> Result<Option<Sha256>> {
        let entries = self.entries_about(self.task(job.task)?.slide)?;
        let events = entries.into_iter().map(|entry| entry.event);
        let mut made = events.filter(|it| it.kind == EventKind::Analysed).flat_map(|it| it.objects);
        Ok(made.find(|it| it.sop_instance_uid == sop_instance_uid).and_then(|it| it.sha256))
    }
}
