//! The bundles that the node runs. It keeps a copy of each by hash, so that a job's pin outlives
//! the folder that the bundle came from.

use std::collections::BTreeSet;
use std::sync::Arc;

use fimbria_formats::bundle::{Bundle, BundleError, Location, Manifest};
use fimbria_formats::dicom::Sha256;

use super::NodeError;
use super::rules::routing::LoadedRoute;
use crate::config::Config;
use crate::ledger::{DataFolder, Event, EventKind, LedgerError, Tx};

const BUNDLES_IN_SERVICE: &str = "bundles_in_service";

pub struct Shelf {
    pub routes: Vec<LoadedRoute>,
    folder: DataFolder,
}

impl Shelf {
    /// Loads each route's bundle, and keeps and records those that are new.
    pub fn stock(config: &Config, tx: &Tx<'_>) -> Result<Self, NodeError> {
        let mut shelf = Self { routes: Vec::new(), folder: tx.folder.clone() };
        for route in &config.routes {
            let bundle = Bundle::load(&Location::named(&route.model, config.folder()))?;
            shelf.keep(&bundle)?;
            tx.add_bundle(&bundle)?;
            let manifest = Arc::new(bundle.manifest().clone());
            shelf.routes.push(LoadedRoute {
                route: route.clone(),
                bundle_sha256: bundle.sha256(),
                manifest,
            });
        }
        let before: BTreeSet<Sha256> = tx.memo(BUNDLES_IN_SERVICE)?.unwrap_or_default();
        let now = shelf.in_service();
        for sha256 in before.symmetric_difference(&now) {
            let (name, version) = tx.bundle_title(*sha256)?;
            let change = if now.contains(sha256) { "entered" } else { "left" };
            let detail = format!("Bundle {name} {version} {change} service.");
            let event = Event::new(EventKind::BundleChanged, detail);
            tx.audit(Event { bundle_sha256: Some(*sha256), ..event })?;
        }
        tx.set_memo(BUNDLES_IN_SERVICE, &now)?;
        Ok(shelf)
    }

    fn keep(&self, bundle: &Bundle) -> Result<(), LedgerError> {
        if self.load(bundle.sha256()).is_ok_and(|copy| copy.sha256() == bundle.sha256()) {
            return Ok(());
        }
        let scratch = self.folder.scratch_folder()?;
        let path = scratch.path();
        bundle.save(path).map_err(|cause| LedgerError::File { path: path.into(), cause })?;
        self.folder.keep(path, &self.folder.bundle(bundle.sha256()))
    }

    pub fn in_service(&self) -> BTreeSet<Sha256> {
        self.routes.iter().map(|route| route.bundle_sha256).collect()
    }

    pub fn location(&self, sha256: Sha256) -> Location {
        Location::Folder(self.folder.bundle(sha256))
    }

    pub fn load(&self, sha256: Sha256) -> Result<Bundle, BundleError> {
        Bundle::load(&self.location(sha256))
    }

    pub fn manifest(&self, sha256: Sha256) -> Result<Arc<Manifest>, BundleError> {
        match self.routes.iter().find(|route| route.bundle_sha256 == sha256) {
            Some(route) => Ok(route.manifest.clone()),
            None => Ok(Arc::new(self.load(sha256)?.manifest().clone())),
        }
    }
}
