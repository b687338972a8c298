//! What the console may see and do of a running node.

use std::collections::BTreeSet;
use std::sync::Arc;

use fimbria_formats::bundle::{BundleError, Manifest};
use fimbria_formats::dicom::Sha256;
use fimbria_pipeline::runner::Step;
use parking_lot::Mutex;

use super::shared::Shared;
use super::{ClusterView, worklist};
use crate::config::Config;
use crate::ledger::{DataFolder, Ledger, LedgerError, SlideId, Tx};

const READERS_KEPT_OPEN: usize = 4;

pub struct Desk {
    shared: Arc<Shared>,
    /// Connections of its own, so that no reader holds up a slide that is coming in.
    readers: Mutex<Vec<Ledger>>,
}

impl Desk {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, readers: Mutex::default() }
    }

    pub fn config(&self) -> &Config {
        &self.shared.config
    }

    pub fn folder(&self) -> &DataFolder {
        &self.shared.folder
    }

    pub fn read<T, E: From<LedgerError>>(
        &self,
        work: impl FnOnce(&Tx<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        let idle = self.readers.lock().pop();
        let mut ledger = idle.map_or_else(|| Ledger::visit(&self.config().data_dir), Ok)?;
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
        if self.read(|tx| tx.has_changed_slides())? {
            worklist::catch_up(&self.shared)?;
        }
        self.read(work)
    }

    /// The node's threads find what was written at their next look, as they do a command's.
    pub fn write<T, E: From<LedgerError>>(
        &self,
        work: impl FnOnce(&Tx<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        self.shared.ledger().write(work)
    }

    /// Of each analysis that is running.
    pub fn progress(&self) -> Vec<(SlideId, Step)> {
        match &self.shared.dispatch {
            Some(dispatch) => dispatch.progress(),
            None => self.shared.progress.lock().iter().cloned().collect(),
        }
    }

    /// Absent on one machine.
    pub fn cluster(&self, tx: &Tx<'_>) -> Result<Option<ClusterView>, LedgerError> {
        self.shared.dispatch.as_ref().map(|dispatch| dispatch.view(tx)).transpose()
    }

    pub fn bundles_in_service(&self) -> BTreeSet<Sha256> {
        self.shared.shelf.in_service()
    }

    pub fn manifest(&self, bundle: Sha256) -> Result<Arc<Manifest>, BundleError> {
        self.shared.shelf.manifest(bundle)
    }

    pub fn is_stopping(&self) -> bool {
        self.shared.is_stopping()
    }
}
