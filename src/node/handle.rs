//! What the console may see and do of a running node.

use std::collections::BTreeSet;
use std::sync::Arc;

use fimbria_formats::bundle::{BundleError, Manifest};
use fimbria_formats::dicom::Sha256;
use fimbria_ledger::{DataFolder, Ledger, LedgerError, Tx};
use fimbria_lifecycle::{Policy, SlideId};
use fimbria_pipeline::runner::Step;
use parking_lot::Mutex;

use crate::bundle_store::BundleStore;
use crate::config::Config;
use crate::ledger_handle::LedgerHandle;
use crate::schedule::{ClusterView, Executor};
use crate::threads::Signals;
use crate::worklist;

const READERS_KEPT_OPEN: usize = 4;

pub struct NodeHandle {
    config: Arc<Config>,
    ledger: LedgerHandle,
    signals: Signals,
    bundles: Arc<BundleStore>,
    executor: Arc<dyn Executor>,
    /// Connections of its own, so that no reader holds up a slide that is coming in.
    readers: Mutex<Vec<Ledger>>,
}

impl NodeHandle {
    pub(crate) fn new(
        config: Arc<Config>,
        ledger: LedgerHandle,
        signals: Signals,
        bundles: Arc<BundleStore>,
        executor: Arc<dyn Executor>,
    ) -> Self {
        Self { config, ledger, signals, bundles, executor, readers: Mutex::default() }
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn policy(&self) -> &Policy {
        &self.ledger.policy
    }

    pub fn folder(&self) -> &DataFolder {
        &self.ledger.folder
    }

    pub fn read<T, E: From<LedgerError>>(
        &self,
        work: impl FnOnce(&Tx<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        let idle = self.readers.lock().pop();
        let mut ledger = idle.map_or_else(|| Ledger::visit(&self.config.data_dir), Ok)?;
        let value = ledger.read(work);
        let mut readers = self.readers.lock();
        if readers.len() < READERS_KEPT_OPEN {
            readers.push(ledger);
        }
        value
    }

    /// The same, once the worklist holds all that has happened so far.
    pub fn read_listed<T, E: From<LedgerError>>(
        &self,
        work: impl FnOnce(&Tx<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        if self.read(|tx| tx.has_unlisted_changes())? {
            worklist::catch_up(&self.ledger, &self.signals)?;
        }
        self.read(work)
    }

    pub fn write<T, E: From<LedgerError>>(
        &self,
        work: impl FnOnce(&Tx<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        self.ledger.write(work)
    }

    /// Of each analysis that is running.
    pub fn progress(&self) -> Vec<(SlideId, Step)> {
        self.executor.progress()
    }

    /// Absent on one machine.
    pub fn cluster(&self, tx: &Tx<'_>) -> Result<Option<ClusterView>, LedgerError> {
        self.executor.cluster(tx)
    }

    pub fn bundles_in_service(&self) -> BTreeSet<Sha256> {
        self.bundles.in_service()
    }

    pub fn manifest(&self, bundle: Sha256) -> Result<Arc<Manifest>, BundleError> {
        self.bundles.manifest(bundle)
    }

    pub fn is_stopping(&self) -> bool {
        self.signals.is_stopping()
    }
}
