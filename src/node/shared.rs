//! What the node's threads have in common, and the loop that each of them runs.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use fimbria_pipeline::runner::Step;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::dispatch::Dispatch;
use super::shelf::Shelf;
use super::transfers::Transfers;
use crate::config::Config;
use crate::ledger::{DataFolder, Ledger, LedgerError, SlideId, Tx};

/// Commands write to the ledger from other processes, and ring no bell.
pub const POLL: Duration = Duration::from_millis(250);
const LONGEST_PAUSE_AFTER_ERROR: Duration = Duration::from_secs(10);

pub struct Shared {
    pub config: Config,
    pub folder: DataFolder,
    pub shelf: Shelf,
    pub transfers: Transfers,
    pub progress: Mutex<Option<(SlideId, Step)>>,
    /// Present in a cluster.
    pub dispatch: Option<Arc<Dispatch>>,
    ledger: Mutex<Ledger>,
    news: Mutex<News>,
    bell: Condvar,
}

#[derive(Default)]
struct News {
    commits: u64,
    stopping: bool,
}

/// When a thread wants its next turn.
#[derive(Clone, Copy)]
pub enum Next {
    Now,
    /// After the next commit, or after this long.
    OnNewsOr(Duration),
    After(Duration),
}

impl Shared {
    pub fn new(
        config: Config,
        ledger: Ledger,
        shelf: Shelf,
        dispatch: Option<Arc<Dispatch>>,
    ) -> Self {
        Self {
            config,
            folder: ledger.folder().clone(),
            shelf,
            transfers: Transfers::default(),
            progress: Mutex::default(),
            dispatch,
            ledger: Mutex::new(ledger),
            news: Mutex::default(),
            bell: Condvar::new(),
        }
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock()
    }

    pub fn read<T>(
        &self,
        work: impl FnOnce(&Tx<'_>) -> Result<T, LedgerError>,
    ) -> Result<T, LedgerError> {
        self.ledger().read(work)
    }

    /// Commits, and wakes the other threads.
    pub fn write<T>(
        &self,
        work: impl FnOnce(&Tx<'_>) -> Result<T, LedgerError>,
    ) -> Result<T, LedgerError> {
        let value = self.ledger().write(work)?;
        self.news.lock().commits += 1;
        self.bell.notify_all();
        Ok(value)
    }

    pub fn stop(&self) {
        self.news.lock().stopping = true;
        self.bell.notify_all();
    }

    pub fn is_stopping(&self) -> bool {
        self.news.lock().stopping
    }

    /// Gives `turn` its turns until the node stops. No error or panic ends it: the ledger holds
    /// all that is owed, so the next turn picks up where this one failed.
    pub fn work(&self, name: &str, mut turn: impl FnMut() -> Result<Next, LedgerError>) {
        let mut pause = POLL;
        while !self.is_stopping() {
            let seen = self.news.lock().commits;
            let next = contain(&mut turn).inspect(|_| pause = POLL).unwrap_or_else(|error| {
                tracing::error!(thread = name, "{error}");
                pause = (pause * 2).min(LONGEST_PAUSE_AFTER_ERROR);
                Next::After(pause)
            });
            let (time, on_news) = match next {
                Next::Now => continue,
                Next::OnNewsOr(time) => (time, true),
                Next::After(time) => (time, false),
            };
            let is_calm = |news: &mut News| !news.stopping && (!on_news || news.commits == seen);
            self.bell.wait_while_for(&mut self.news.lock(), is_calm, time);
        }
    }
}

/// Turns an error or a panic into a sentence, so that one slide can't end a thread.
pub fn contain<T, E: ToString>(work: impl FnOnce() -> Result<T, E>) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => result.map_err(|error| error.to_string()),
        Err(_) => Err("an internal error, which standard error describes".into()),
    }
}
