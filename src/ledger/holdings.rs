//! The files that a ledger names, and copying them with their hashes checked.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rusqlite::types::FromSqlError;
use uuid::Uuid;
use walkdir::WalkDir;

use super::folder::{at, make_private_folder, open_private, sync};
use super::{DataFolder, EventKind, JobId, Result, SlideId, Tx};
use crate::bundle::{Bundle, Location};
use crate::dicom::Sha256;

/// None changes once the ledger names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
        let instances = "SELECT slide_id, file_sha256 FROM instance WHERE spooled ORDER BY id";
        let instance = |row: &rusqlite::Row<'_>| Ok(Holding::Instance(row.get(0)?, row.get(1)?));
        all.extend(self.rows(instances, [], instance)?);
        Ok(all)
    }

    /// The hash that the log has for a result's file.
    fn logged_hash(&self, slide: SlideId, sop_instance_uid: &str) -> Result<Option<Sha256>> {
        let events = self.entries_about(slide)?.into_iter().map(|entry| entry.event);
        let mut made = events.filter(|it| it.kind == EventKind::Analysed).flat_map(|it| it.objects);
        Ok(made.find(|it| it.sop_instance_uid == sop_instance_uid).and_then(|it| it.sha256))
    }
}

/// Brings one folder's holdings to another. A sound copy never gives way to a damaged source.
pub(super) struct Copier<'a> {
    from: &'a DataFolder,
    to: &'a DataFolder,
    /// Whether a file that is there already is read. If not, its size decides.
    rereads: bool,
    pub new_bytes: u64,
}

impl<'a> Copier<'a> {
    pub fn new(from: &'a DataFolder, to: &'a DataFolder, rereads: bool) -> Self {
        Self { from, to, rereads, new_bytes: 0 }
    }

    pub fn copy(&mut self, tx: &Tx<'_>, holdings: &[Holding]) -> Result<Vec<Loss>> {
        let mut losses = Vec::new();
        for &holding in holdings {
            let (source, place) = (holding.place(self.from), holding.place(self.to));
            let lost = match holding {
                Holding::Instance(_, file) => Vec::from_iter(
                    (!self.file(&source, &place, || Ok(Some(file)))?).then_some(source),
                ),
                Holding::Bundle(sha256) => {
                    Vec::from_iter((!self.bundle(&source, &place, sha256)?).then_some(source))
                }
                Holding::Results(job, _) => self.results(tx, &source, &place, job)?,
            };
            losses.extend(lost.into_iter().map(|path| Loss { holding, path }));
        }
        Ok(losses)
    }

    /// Returns the files that are lost.
    fn results(
        &mut self,
        tx: &Tx<'_>,
        source: &Path,
        place: &Path,
        job: JobId,
    ) -> Result<Vec<PathBuf>> {
        let job = tx.job(job)?;
        let files = job.summary.map(|summary| summary.files).unwrap_or_default();
        let mut names = names_in(source)?;
        names
            .extend(files.iter().filter(|it| it.dicom.is_some()).map(|it| PathBuf::from(&it.name)));
        let mut lost = Vec::new();
        for name in names {
            let dicom = files
                .iter()
                .find(|it| name == Path::new(&it.name))
                .and_then(|it| it.dicom.as_ref());
            let hash = || match dicom {
                Some(dicom) => tx.logged_hash(tx.task(job.task)?.slide, &dicom.sop_instance_uid),
                None => Ok(None),
            };
            if !self.file(&source.join(&name), &place.join(&name), hash)? {
                lost.push(source.join(name));
            }
        }
        Ok(lost)
    }

    /// Returns whether `place` now holds it.
    fn bundle(&mut self, source: &Path, place: &Path, sha256: Sha256) -> Result<bool> {
        let is_sound = |folder: &Path| {
            Bundle::load(&Location::Folder(folder.into())).is_ok_and(|it| it.sha256() == sha256)
        };
        if is_sound(place) {
            return Ok(true);
        } else if place.exists() {
            fs::remove_dir_all(place).map_err(at(place))?;
        }
        if is_sound(source) {
            for name in names_in(source)? {
                self.file(&source.join(&name), &place.join(&name), || Ok(None))?;
            }
        }
        Ok(is_sound(place))
    }

    /// Returns whether `place` now holds it.
    fn file(
        &mut self,
        source: &Path,
        place: &Path,
        hash: impl FnOnce() -> Result<Option<Sha256>>,
    ) -> Result<bool> {
        let (wanted_bytes, kept_bytes) = (size_of(source)?, size_of(place)?);
        let seems_whole =
            kept_bytes.is_some() && wanted_bytes.is_none_or(|it| Some(it) == kept_bytes);
        if seems_whole && !self.rereads {
            return Ok(true);
        }
        let hash = hash()?;
        let has_hash =
            |file: &Path| Sha256::of_file(file).map(|it| Some(it) == hash).map_err(at(file));
        if kept_bytes.is_some() {
            let is_sound = if hash.is_some() { has_hash(place)? } else { seems_whole };
            if is_sound {
                return Ok(true);
            }
            fs::remove_file(place).map_err(at(place))?;
        }

        let copy = self.to.scratch_file()?;
        let bytes = match copy_file(source, copy.path()) {
            Err(_) if size_of(source)?.is_none() => return Ok(false),
            copied => copied?,
        };
        if hash.is_some() && !has_hash(copy.path())? {
            return Ok(false);
        }
        if let Some(folder) = place.parent().filter(|folder| !folder.exists()) {
            make_private_folder(folder)?;
            sync(folder.parent().unwrap_or(folder))?;
        }
        self.to.keep(copy.path(), place)?;
        self.new_bytes += bytes;
        Ok(true)
    }
}

/// `None` if it is absent.
fn size_of(file: &Path) -> Result<Option<u64>> {
    match fs::metadata(file) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        found => Ok(Some(found.map_err(at(file))?.len())),
    }
}

/// Of its files at any depth, if it is there.
fn names_in(folder: &Path) -> Result<BTreeSet<PathBuf>> {
    let mut names = BTreeSet::new();
    for entry in size_of(folder)?.into_iter().flat_map(|_| WalkDir::new(folder)) {
        let path = entry.map_err(|error| at(folder)(error.into()))?.into_path();
        names.extend(path.strip_prefix(folder).ok().filter(|_| !path.is_dir()).map(Path::to_owned));
    }
    Ok(names)
}

/// The copy is private and synced.
pub(super) fn copy_file(from: &Path, to: &Path) -> Result<u64> {
    let (mut source, mut copy) = (File::open(from).map_err(at(from))?, open_private(to)?);
    let bytes = io::copy(&mut source, &mut copy).and_then(|bytes| copy.sync_all().map(|()| bytes));
    // The error may be of either disk.
    bytes.map_err(|cause| {
        at(from)(io::Error::new(cause.kind(), format!("copying to {}: {cause}", to.display())))
    })
}
