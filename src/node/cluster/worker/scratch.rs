//! The worker's folder. On Linux a slide lies there in files that have no name, which the system
//! frees however the worker ends. The analysis process reaches them through /proc.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use fimbria_formats::bundle::{Bundle, Location};
use fimbria_formats::dicom::Sha256;
use fimbria_formats::disk;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::TempDir;
use walkdir::WalkDir;

const PREFIX: &str = "fimbria-worker-";
/// More than a file system would keep in an inode.
const PROBE: [u8; 8192] = [0; _];

/// One process's own part of `scratch_dir`, which several may share.
pub struct Scratch {
    folder: TempDir,
    /// Tells a living worker's folder from one that was left behind.
    _lock: File,
    /// The files of its bundles.
    kept: Vec<PathBuf>,
}

impl Scratch {
    /// Clears away what workers that were killed have left.
    pub fn new(root: &Path) -> io::Result<Self> {
        let named = |error: io::Error| io::Error::other(format!("{}: {error}", root.display()));
        disk::make_private_folder(root).map_err(named)?;
        let turn = File::open(root).map_err(named)?;
        turn.lock()?;
        for entry in fs::read_dir(root)? {
            let entry = entry?;
            if entry.file_name().to_string_lossy().starts_with(PREFIX)
                && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok())
            {
                // Its analysis process may be clearing it too.
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        let folder = TempDir::with_prefix_in(PREFIX, root)?;
        let lock = File::open(folder.path())?;
        lock.lock()?;
        // Each instance of a slide is held open.
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        Ok(Self { folder, _lock: lock, kept: Vec::new() })
    }

    /// A copy, so that the bundle stays what its hash says, whatever happens to its own folder.
    pub fn keep(&mut self, bundle: &Bundle) -> io::Result<()> {
        let folder = self.folder.path().join(bundle.sha256().to_string());
        bundle.save(&folder)?;
        for entry in WalkDir::new(folder) {
            self.kept.push(entry?.into_path());
        }
        Ok(())
    }

    /// A cleaner of old files may take the folder, or any part of it.
    pub fn is_whole(&self) -> bool {
        self.folder.path().exists() && self.kept.iter().all(|file| file.exists())
    }

    /// Whether a job could be done here now.
    pub fn probe(&self) -> io::Result<()> {
        if !self.is_whole() {
            return Err(io::ErrorKind::NotFound.into());
        }
        tempfile::tempfile_in(self.folder.path())?.write_all(&PROBE)
    }

    pub fn bundle(&self, sha256: Sha256) -> Location {
        Location::Folder(self.folder.path().join(sha256.to_string()))
    }

    pub fn job_folder(&self) -> io::Result<JobFolder> {
        Ok(JobFolder {
            folder: TempDir::new_in(self.folder.path())?,
            inputs: Vec::new(),
            paths: Vec::new(),
        })
    }
}

/// Dropping it deletes the slide and the results.
pub struct JobFolder {
    folder: TempDir,
    inputs: Vec<File>,
    paths: Vec<PathBuf>,
}

impl JobFolder {
    pub fn input(&self, name: &str) -> PathBuf {
        self.folder.path().join(format!("{name}.dcm"))
    }

    pub fn create_input(&mut self, name: &str) -> io::Result<File> {
        self.paths.push(self.input(name));
        if !cfg!(target_os = "linux") {
            return File::create_new(self.input(name));
        }
        let file = tempfile::tempfile_in(self.folder.path())?;
        let descriptor = fs::canonicalize("/proc/self/fd")?.join(file.as_raw_fd().to_string());
        symlink(descriptor, self.input(name))?;
        let copy = file.try_clone();
        self.inputs.push(file);
        copy
    }

    /// Fails if an input has been deleted.
    pub fn probe(&self) -> io::Result<()> {
        self.paths.iter().try_for_each(|path| path.symlink_metadata().map(drop))
    }

    pub fn results(&self) -> PathBuf {
        self.folder.path().join("results")
    }
}
