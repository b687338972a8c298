//! A copy of the data folder, taken beside a running node, and the way back from it.
//!
//! A backup has the data folder's layout, but its ledger has another name, so that no node starts
//! on it. Files are added before that ledger is replaced and removed after, so a run that is cut
//! off leaves the backup before it whole.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OpenFlags};
use tempfile::TempDir;

use super::folder::{at, list, make_private_folder, open_private};
use super::holdings::{Holding, Loss};
use super::{DataFolder, Head, Ledger, LedgerError, Tx};

const LEDGER_COPY: &str = "ledger-backup.sqlite";
/// Also tells a backup that was never finished from a folder of other files.
const LOCK: &str = "backup.lock";
/// Each round copies only what came during the last, so the second is usually the final one.
const MAX_ROUNDS: usize = 20;

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    #[error("{} holds other files than a backup. Name an empty or a new folder", .0.display())]
    OtherFiles(PathBuf),
    #[error(
        "{} is a backup of another node, or of a later state of this one, and is left as it is. \
         Name a new folder", .0.display()
    )]
    OtherHistory(PathBuf),
    #[error("another backup is being written to {}", .0.display())]
    InUse(PathBuf),
    #[error("the node replaced its files faster than they were copied. Try again")]
    Outrun,
    #[error("{} holds no finished backup, and is no data folder", .0.display())]
    NoBackup(PathBuf),
    #[error("{} is not empty. Move it aside, and keep it: it may hold newer slides", .0.display())]
    NotEmpty(PathBuf),
}

type Result<T> = std::result::Result<T, BackupError>;

pub struct Copied {
    pub head: Head,
    pub new_bytes: u64,
    /// What the ledger names, and could not be copied as it should be.
    pub losses: Vec<Loss>,
}

impl Ledger {
    /// Makes `to` a backup of this moment, copying only what it lacks.
    pub fn back_up(&mut self, to: &Path) -> Result<Copied> {
        let (_lock, backup) = (lock_backup(to)?, DataFolder::at(to));
        if let Some(head) = head_of(&to.join(LEDGER_COPY))?
            && !self.read(|tx| tx.has_passed(head))?
        {
            return Err(BackupError::OtherHistory(to.into()));
        }
        backup.make_subfolders()?;

        let (mut new_bytes, mut losses) = (0, Vec::<Loss>::new());
        let mut suspects = HashSet::new();
        for _ in 0..MAX_ROUNDS {
            // What was left out whole is tried again.
            losses.retain(|loss| loss.holding.place(&backup).exists());
            let staging = backup.scratch_folder()?;
            let frozen = DataFolder::at(staging.path()).ledger();
            self.write_copy(&frozen)?;
            let (head, holdings) = Self::visit(staging.path())?.read(|tx| {
                let holdings = tx.all_holdings()?;
                for holding in &holdings {
                    new_bytes += tx.copy(*holding, &self.folder, &backup, &mut losses)?;
                }
                Ok::<_, LedgerError>((tx.audit_head()?, holdings))
            })?;
            // The node may have let go of those files meanwhile. A later ledger tells.
            let known = suspects.len();
            suspects.extend(losses.iter().map(|loss| loss.holding));
            if suspects.len() > known {
                continue;
            }
            backup.keep(&frozen, &to.join(LEDGER_COPY))?;
            backup.keep_only(&holdings.iter().map(|it| it.place(&backup)).collect())?;
            return Ok(Copied { head, new_bytes, losses });
        }
        Err(BackupError::Outrun)
    }

    /// One state of the ledger, in one synced file. It blocks no writer.
    fn write_copy(&self, path: &Path) -> super::Result<()> {
        let file = open_private(path)?;
        let name = path.to_str().ok_or_else(|| rusqlite::Error::InvalidPath(path.into()))?;
        self.connection.execute("VACUUM INTO ?", [name])?;
        file.sync_all().map_err(at(path))
    }
}

fn lock_backup(folder: &Path) -> Result<File> {
    make_private_folder(folder)?;
    let (path, entries) = (folder.join(LOCK), list(folder)?);
    if !entries.contains(&path) && entries.iter().any(|entry| !entry.ends_with("lost+found")) {
        return Err(BackupError::OtherFiles(folder.into()));
    }
    let lock = open_private(&path)?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => Err(BackupError::InUse(folder.into())),
        Err(TryLockError::Error(cause)) => Err(at(&path)(cause).into()),
    }
}

/// Of a ledger of any format, if there is one.
fn head_of(ledger: &Path) -> super::Result<Option<Head>> {
    if !ledger.try_exists().map_err(at(ledger))? {
        return Ok(None);
    }
    let sql = "SELECT sequence, hash FROM audit ORDER BY sequence DESC LIMIT 1";
    let connection = Connection::open_with_flags(ledger, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let head = |row: &rusqlite::Row<'_>| Ok(Head { sequence: row.get(0)?, hash: row.get(1)? });
    Ok(Some(connection.query_row(sql, [], head)?))
}

impl Tx<'_> {
    fn has_passed(&self, head: Head) -> super::Result<bool> {
        let sql = "SELECT 1 FROM audit WHERE sequence = ? AND hash = ?";
        self.exists(sql, (head.sequence, head.hash))
    }
}

/// A restore under way. The data folder gets its ledger last, so no node starts on half of one.
pub struct Restore {
    /// The backup's, in this release's format. The backup itself is only read.
    pub ledger: Ledger,
    from: DataFolder,
    to: DataFolder,
    _staging: TempDir,
    _lock: File,
}

impl Restore {
    /// `from` is a backup, or a copy of a data folder such as a disk's snapshot.
    pub fn begin(from: &Path, data_dir: &Path) -> Result<Self> {
        let (source, to) = (DataFolder::at(from), DataFolder::at(data_dir));
        list(from)?;
        let ledgers = [from.join(LEDGER_COPY), source.ledger()];
        let Some(ledger) = ledgers.iter().find(|path| is_written(path)) else {
            return Err(BackupError::NoBackup(from.into()));
        };
        let lock = to.lock()?;
        if is_written(&to.ledger()) || is_written(&log_of(&to.ledger())) {
            return Err(BackupError::NotEmpty(data_dir.into()));
        }
        to.require_empty().map_err(|_| BackupError::NotEmpty(data_dir.into()))?;
        to.make_subfolders()?;

        let staging = to.scratch_folder()?;
        let staged = DataFolder::at(staging.path()).ledger();
        for (from, to) in [(log_of(ledger), log_of(&staged)), (ledger.clone(), staged)] {
            if is_written(&from) {
                super::holdings::copy_file(&from, &to)?;
            }
        }
        let ledger = Ledger::own(staging.path())?;
        Ok(Self { ledger, from: source, to, _staging: staging, _lock: lock })
    }

    /// Copies and checks each file that the ledger names.
    pub fn copy_files(&mut self) -> Result<Vec<Loss>> {
        let mut losses = Vec::new();
        self.ledger.read(|tx| {
            let mut copy = |holding: Holding| tx.copy(holding, &self.from, &self.to, &mut losses);
            tx.all_holdings()?.into_iter().try_for_each(|holding| copy(holding).map(drop))
        })?;
        Ok(losses)
    }

    pub fn finish(self) -> Result<()> {
        let file = self.to.scratch_file()?;
        self.ledger.write_copy(file.path())?;
        Ok(self.to.keep(file.path(), &self.to.ledger())?)
    }
}

fn is_written(file: &Path) -> bool {
    fs::metadata(file).is_ok_and(|file| file.len() > 0)
}

/// SQLite's write-ahead log, which holds the latest commits of a ledger that was not closed.
fn log_of(ledger: &Path) -> PathBuf {
    ledger.with_extension("sqlite-wal")
}
