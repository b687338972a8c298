//! The node's one record: slides, jobs, the outbox and the audit log, committed together in
//! SQLite, and the folder of files that they name. It stores; the node decides.

mod audit;
mod backup;
mod columns;
mod deliveries;
mod folder;
mod holdings;
mod instances;
mod jobs;
mod listing;
mod lost;
mod proof;
mod reckoning;
mod reviews;
mod slides;
mod tokens;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use audit::{Break, Entry, Event, EventKind, Head, Link, Object, Party};
pub use backup::Restore;
use columns::Json;
pub use columns::Time;
pub use deliveries::{Delivery, DeliveryState, Outage};
pub use folder::DataFolder;
pub use holdings::{Harm, Holding, Loss};
pub use instances::{InstanceId, InstanceRecord, Origin, Received};
pub use jobs::{
    Cause, DueJob, Failures, Inputs, JobId, JobRecord, JobState, Summary, Task, TaskId,
};
pub use listing::{CaseFilter, CaseId, CaseOrder, CaseRow, SlideRow};
pub use lost::LostReport;
pub use proof::FileHashes;
pub use reviews::{Decision, Review, ReviewTally};
use rusqlite::{Connection, OpenFlags, OptionalExtension, Params, Row, TransactionBehavior};
use serde::{Serialize, de::DeserializeOwned};
pub use slides::{SlideId, SlideRecord, SlideState};
pub use tokens::{Scope, TokenRecord};

/// Each takes the ledger from the format of its index to the next.
const MIGRATIONS: [&str; 2] = [include_str!("schema.sql"), include_str!("format-2.sql")];
pub const FORMAT: u32 = MIGRATIONS.len() as u32;

pub type Result<T, E = LedgerError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum LedgerError {
    #[error("ledger: {0}")]
    Database(#[from] rusqlite::Error),
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("another node is using {}. Give each node a data_dir of its own", .0.display())]
    InUse(PathBuf),
    #[error("there is no ledger in {}: no node has run with this data_dir", .0.display())]
    Absent(PathBuf),
    #[error(
        "{} holds files, but there is no ledger beside it. Restore the ledger, or choose an \
         empty data_dir", .0.display()
    )]
    Orphaned(PathBuf),
    #[error(
        "the ledger has format {0}, from a newer Fimbria. This version reads format {FORMAT}: \
         upgrade it"
    )]
    Newer(u32),
    #[error("the ledger has format {0}. Start the node once, to bring it to format {FORMAT}")]
    Older(u32),
}

pub struct Ledger {
    connection: Connection,
    folder: DataFolder,
    /// Held by a node for as long as it runs.
    _lock: Option<std::fs::File>,
}

impl Ledger {
    /// For a node: makes the folder if need be, keeps other nodes out, and clears away what a
    /// crash left half done.
    pub fn own(data_dir: &Path) -> Result<Self> {
        let folder = DataFolder::at(data_dir);
        let lock = folder.lock()?;
        let mut ledger = Self::connect(folder, Some(lock))?;
        let format = ledger.format()?;
        if format == 0 {
            ledger.folder.require_empty()?;
        }
        ledger.folder.make_subfolders()?;
        ledger.connection.pragma_update(None, "journal_mode", "WAL")?;
        ledger.write(|tx| {
            for migration in MIGRATIONS.iter().skip(format as usize) {
                tx.sql.execute_batch(migration)?;
            }
            Ok::<_, LedgerError>(tx.sql.pragma_update(None, "user_version", FORMAT)?)
        })?;
        ledger.read(|tx| tx.folder.sweep(|file| tx.is_spooled(file)))?;
        Ok(ledger)
    }

    /// For a command, whether or not a node is running.
    pub fn visit(data_dir: &Path) -> Result<Self> {
        let folder = DataFolder::at(data_dir);
        if !folder.has_ledger()? {
            return Err(LedgerError::Absent(data_dir.into()));
        }
        let ledger = Self::connect(folder, None)?;
        match ledger.format()? {
            FORMAT => Ok(ledger),
            0 => Err(LedgerError::Absent(data_dir.into())),
            older => Err(LedgerError::Older(older)),
        }
    }

    fn connect(folder: DataFolder, lock: Option<std::fs::File>) -> Result<Self> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(folder.ledger(), flags)?;
        connection.busy_timeout(Duration::from_secs(30))?;
        connection.set_prepared_statement_cache_capacity(128);
        // FULL syncs at each commit: Success is answered only for what survives a power cut.
        connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")?;
        Ok(Self { connection, folder, _lock: lock })
    }

    fn format(&self) -> Result<u32> {
        match self.connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
            known @ ..=FORMAT => Ok(known),
            newer => Err(LedgerError::Newer(newer)),
        }
    }

    pub fn folder(&self) -> &DataFolder {
        &self.folder
    }

    /// Sees one state of the ledger, and blocks no writer.
    pub fn read<T, E: From<LedgerError>>(
        &mut self,
        work: impl FnOnce(&Tx<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        self.transact(TransactionBehavior::Deferred, work)
    }

    /// All of `work` is on disk when this returns, or none of it.
    pub fn write<T, E: From<LedgerError>>(
        &mut self,
        work: impl FnOnce(&Tx<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        self.transact(TransactionBehavior::Immediate, work)
    }

    fn transact<T, E: From<LedgerError>>(
        &mut self,
        behavior: TransactionBehavior,
        work: impl FnOnce(&Tx<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        let sql = self.connection.transaction_with_behavior(behavior).map_err(LedgerError::from)?;
        let tx = Tx { sql, folder: &self.folder, now: Time::now() };
        let value = work(&tx)?;
        tx.sql.commit().map_err(LedgerError::from)?;
        Ok(value)
    }
}

/// A transaction. Each file of this module adds the methods for its tables.
pub struct Tx<'a> {
    sql: rusqlite::Transaction<'a>,
    pub folder: &'a DataFolder,
    pub now: Time,
}

impl Tx<'_> {
    pub fn memo<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let sql = "SELECT value FROM memo WHERE name = ?";
        Ok(self.row(sql, [name], |row| row.get::<_, Json<T>>(0))?.map(|json| json.0))
    }

    pub fn set_memo(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.run("INSERT OR REPLACE INTO memo VALUES (?, ?)", (name, Json(value))).map(drop)
    }

    /// Returns the number of rows changed.
    fn run(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.sql.prepare_cached(sql)?.execute(params)?)
    }

    /// Returns the new row's id.
    fn insert(&self, sql: &str, params: impl Params) -> Result<i64> {
        Ok(self.sql.prepare_cached(sql)?.insert(params)?)
    }

    fn exists(&self, sql: &str, params: impl Params) -> Result<bool> {
        Ok(self.sql.prepare_cached(sql)?.exists(params)?)
    }

    fn row<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.sql.prepare_cached(sql)?.query_row(params, read).optional()?)
    }

    fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let mut statement = self.sql.prepare_cached(sql)?;
        Ok(statement.query_map(params, read)?.collect::<Result<_, _>>()?)
    }
}
