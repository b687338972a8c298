//! The files that a ledger names, and copying them with their hashes checked.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use fimbria_formats::bundle::{Bundle, Location};
use fimbria_formats::dicom::Sha256;
use fimbria_formats::findings::{ASAP_FILE, GEOJSON_FILE};
use rusqlite::types::FromSqlError;
use uuid::Uuid;
use walkdir::WalkDir;

use super::folder::{at, make_private_folder, open_private, sync};
use super::proof::{self, Proof};
use super::{DataFolder, JobId, Result, SlideId, Tx};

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

/// A holding, or a file in it, that was not copied.
pub struct Loss {
    pub holding: Holding,
    pub path: PathBuf,
    pub harm: Harm,
}

#[derive(Clone, Copy)]
pub enum Harm {
    /// It is missing or damaged, and there is no sound copy.
    LeftOut,
    /// It has a copy with other content, and no hash tells which is right.
    Differs,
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
            let mut note = |path, harm: Option<Harm>| {
                losses.extend(harm.map(|harm| Loss { holding, path, harm }));
            };
            match holding {
                Holding::Instance(_, file) => {
                    note(source.clone(), self.file(&source, &place, || Ok(Proof::Hash(file)))?);
                }
                Holding::Bundle(sha256) => {
                    let is_kept = self.bundle(&source, &place, sha256)?;
                    note(source, (!is_kept).then_some(Harm::LeftOut));
                }
                Holding::Results(job, _) => {
                    let job = tx.job(job)?;
                    for name in proof::names(job.summary.iter().flat_map(|it| &it.files)) {
                        let (source, place) = (source.join(name), place.join(name));
                        let harm = self.file(&source, &place, || tx.proof_of(&job, name))?;
                        note(source, harm);
                    }
                }
            }
        }
        Ok(losses)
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
                self.file(&source.join(&name), &place.join(&name), || Ok(Proof::Elsewhere))?;
            }
        }
        Ok(is_sound(place))
    }

    /// Returns no harm if `place` now holds it.
    fn file(
        &mut self,
        source: &Path,
        place: &Path,
        proof: impl FnOnce() -> Result<Proof>,
    ) -> Result<Option<Harm>> {
        let (wanted_bytes, kept_bytes) = (size_of(source)?, size_of(place)?);
        let seems_whole =
            kept_bytes.is_some() && wanted_bytes.is_none_or(|it| Some(it) == kept_bytes);
        if seems_whole && !self.rereads && !is_rewritten_since(source, place) {
            return Ok(None);
        }
        let proof = proof()?;
        if kept_bytes.is_some() {
            if proof.holds_for(place, source)? {
                let hash = |file: &Path| Sha256::of_file(file).map_err(at(file));
                let has_rival = proof == Proof::Form
                    && wanted_bytes.is_some()
                    && proof.holds_for(source, source)?
                    && hash(source)? != hash(place)?;
                return Ok(has_rival.then_some(Harm::Differs));
            }
            fs::remove_file(place).map_err(at(place))?;
        }

        let copy = self.to.scratch_file()?;
        let bytes = match copy_file(source, copy.path()) {
            Err(_) if size_of(source)?.is_none() => return Ok(Some(Harm::LeftOut)),
            copied => copied?,
        };
        if !proof.holds_for(copy.path(), source)? {
            return Ok(Some(Harm::LeftOut));
        }
        if let Some(folder) = place.parent().filter(|folder| !folder.exists()) {
            make_private_folder(folder)?;
            sync(folder.parent().unwrap_or(folder))?;
        }
        self.to.keep(copy.path(), place)?;
        self.new_bytes += bytes;
        Ok(None)
    }
}

/// Outlines follow a finer level that comes late, and may keep their size in doing so.
fn is_rewritten_since(source: &Path, copy: &Path) -> bool {
    let modified = |file: &Path| fs::metadata(file).and_then(|it| it.modified()).ok();
    [GEOJSON_FILE, ASAP_FILE].iter().any(|name| source.ends_with(name))
        && modified(source) > modified(copy)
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
