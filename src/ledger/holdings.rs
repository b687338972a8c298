//! The files that a ledger names, and copying them with their hashes checked.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rusqlite::types::FromSqlError;
use uuid::Uuid;
use walkdir::WalkDir;

use super::folder::{at, make_private_folder, open_private, sync};
use super::{DataFolder, EventKind, JobId, LedgerError, Result, SlideId, Tx};
use crate::bundle::{Bundle, Location};
use crate::dicom::Sha256;

/// None changes once the ledger names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Holding {
    Instance(SlideId, Sha256),
    Results(JobId, Uuid),
    Bundle(Sha256),
}

impl Holding {
    pub(super) fn place(self, folder: &DataFolder) -> PathBuf {
        match self {
            Self::Instance(_, file) => folder.spooled(file),
            Self::Results(_, uid_seed) => folder.results(uid_seed),
            Self::Bundle(sha256) => folder.bundle(sha256),
        }
    }
}

/// A holding, or a file in it, that is missing or damaged and so was not copied.
pub struct Loss {
    pub holding: Holding,
    pub path: PathBuf,
}

impl Tx<'_> {
    pub(super) fn all_holdings(&self) -> Result<Vec<Holding>> {
        let bundles = "SELECT sha256 FROM bundle";
        let mut all = self.rows(bundles, [], |row| Ok(Holding::Bundle(row.get(0)?)))?;
        let results = "SELECT id, uid_seed FROM job WHERE summary IS NOT NULL";
        all.extend(self.rows(results, [], |row| {
            let uid_seed = row.get::<_, String>(1)?.parse().map_err(FromSqlError::other)?;
            Ok(Holding::Results(row.get(0)?, uid_seed))
        })?);
        let instances = "SELECT slide_id, file_sha256 FROM instance WHERE spooled";
        all.extend(
            self.rows(instances, [], |row| Ok(Holding::Instance(row.get(0)?, row.get(1)?)))?,
        );
        Ok(all)
    }

    /// Does nothing if `to` has it. Returns the bytes that it has copied.
    pub(super) fn copy(
        &self,
        holding: Holding,
        from: &DataFolder,
        to: &DataFolder,
        losses: &mut Vec<Loss>,
    ) -> Result<u64> {
        let (source, place) = (holding.place(from), holding.place(to));
        if place.try_exists().map_err(at(&place))? {
            return Ok(0);
        }
        let scratch = to.scratch_folder()?;
        let copy = scratch.path().join("copy");
        let bytes = match copy_tree(&source, &copy) {
            Err(LedgerError::File { .. }) if matches!(source.try_exists(), Ok(false)) => None,
            copied => Some(copied?),
        };
        let is_sound = bytes.is_some()
            && match holding {
                Holding::Instance(_, file) => Sha256::of_file(&copy).map_err(at(&copy))? == file,
                Holding::Bundle(sha256) => Bundle::load(&Location::Folder(copy.clone()))
                    .is_ok_and(|bundle| bundle.sha256() == sha256),
                Holding::Results(job, _) => {
                    let lost = self.drop_damaged_results(job, &copy)?.into_iter();
                    losses.extend(lost.map(|name| Loss { holding, path: source.join(name) }));
                    true
                }
            };
        if !is_sound {
            losses.push(Loss { holding, path: source });
            return Ok(0);
        }
        to.keep(&copy, &place).map(|()| bytes.unwrap_or(0))
    }

    /// Returns the names of the DICOM files that are absent, or were not as the log has them.
    fn drop_damaged_results(&self, job: JobId, folder: &Path) -> Result<Vec<String>> {
        let job = self.job(job)?;
        let mut entries = self.entries_about(self.task(job.task)?.slide)?;
        entries.retain(|entry| entry.event.kind == EventKind::Analysed);
        let mut lost = Vec::new();
        for file in job.summary.into_iter().flat_map(|summary| summary.files) {
            let (Some(dicom), path) = (file.dicom, folder.join(&file.name)) else { continue };
            let mut logged = entries.iter().flat_map(|entry| &entry.event.objects);
            let logged = logged.find(|object| object.sop_instance_uid == dicom.sop_instance_uid);
            match Sha256::of_file(&path) {
                Ok(now) if logged.and_then(|it| it.sha256).is_none_or(|it| it == now) => continue,
                Ok(_) => std::fs::remove_file(&path).map_err(at(&path))?,
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
                Err(cause) => return Err(at(&path)(cause)),
            }
            lost.push(file.name);
        }
        Ok(lost)
    }
}

/// A file or a folder. The copy is private and synced.
fn copy_tree(from: &Path, to: &Path) -> Result<u64> {
    if !from.is_dir() {
        return copy_file(from, to);
    }
    let mut bytes = 0;
    for entry in WalkDir::new(from).contents_first(true) {
        let entry = entry.map_err(|error| at(from)(error.into()))?;
        let copy = to.join(entry.path().strip_prefix(from).unwrap_or(Path::new("")));
        if entry.path().is_dir() {
            make_private_folder(&copy)?;
            sync(&copy)?;
        } else {
            make_private_folder(copy.parent().unwrap_or(to))?;
            bytes += copy_file(entry.path(), &copy)?;
        }
    }
    Ok(bytes)
}

pub(super) fn copy_file(from: &Path, to: &Path) -> Result<u64> {
    let (mut source, mut copy) = (File::open(from).map_err(at(from))?, open_private(to)?);
    let bytes = io::copy(&mut source, &mut copy).and_then(|bytes| copy.sync_all().map(|()| bytes));
    // The error may be of either disk.
    bytes.map_err(|cause| {
        at(from)(io::Error::new(cause.kind(), format!("copying to {}: {cause}", to.display())))
    })
}
