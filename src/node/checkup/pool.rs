//! The checks of a cluster: the broker, the store, and a worker for each bundle that is needed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use fimbria_formats::bundle::{Bundle, Location};
use fimbria_formats::dicom::Sha256;
use uuid::Uuid;

use super::Finding;
use crate::cluster::{self, Link, Presence, Store, StoreError};
use crate::config::Config;
use crate::schedule::StorePrefixes;
use fimbria_ledger::{Ledger, Result, Tx};

#[derive(Default)]
pub struct Pool {
    /// Those that were heard within two beats.
    workers: Vec<Presence>,
    /// The number in the store's marker.
    store: Option<Uuid>,
    routed: BTreeSet<Sha256>,
}

impl Pool {
    /// Returns nothing on one machine.
    pub fn survey(config: &Config, check: &mut impl FnMut(String, Finding)) -> Option<Self> {
        let link = config.cluster.as_ref().map(|it| Link::new(it, config.folder()));
        let link = match link.transpose() {
            Ok(link) => link,
            Err(error) => {
                check("cluster".into(), Err(error.to_string()));
                return Some(Self::default());
            }
        };
        let prefixes =
            Ledger::visit(&config.data_dir).and_then(|mut it| it.read(StorePrefixes::load));
        let prefixes = prefixes.unwrap_or_default();
        for warning in prefixes.warnings(link.as_ref().map(|it| &it.store)) {
            check("former store".into(), Err(warning));
        }
        let Link { broker, store } = link?;
        check("broker".into(), broker.probe().map_err(|error| error.to_string()));
        let id = probe(&store, &prefixes);
        let finding = match &id {
            Ok(Some(id)) => Ok(format!("{} takes files, and its marker is {id}", store.address())),
            Ok(None) => Ok(format!(
                "{} takes files. Check again once the node runs, to learn whether the workers share it",
                store.address()
            )),
            Err(error) => Err(error.to_string()),
        };
        check("store".into(), finding);

        let (heard, all) = crossbeam_channel::unbounded::<Presence>();
        if broker.watch_workers(move |worker| drop(heard.send(worker))).is_ok() {
            std::thread::sleep(2 * cluster::LONGEST_BEAT);
        }
        let workers = BTreeMap::from_iter(all.try_iter().map(|it| (it.id, it)));
        let workers = workers.into_values().collect();
        Some(Self { workers, store: id.ok().flatten(), routed: BTreeSet::new() })
    }

    pub fn route(&mut self, config: &Config, model: &Path) -> Finding {
        let bundle =
            Bundle::load(&Location::named(model, config.folder())).map_err(|it| it.to_string())?;
        self.routed.insert(bundle.sha256());
        self.workers_with(bundle.sha256(), &bundle.manifest().name, &bundle.manifest().version)
    }

    /// Of those that jobs wait for, and that no route so far has named.
    pub fn former_bundles(&self, config: &Config) -> Vec<Finding> {
        let findings = |tx: &Tx<'_>| {
            let bundles = tx.bundles_of_unfinished_jobs()?.into_iter();
            let finding = |sha256| {
                let (name, version) = tx.bundle_title(sha256)?;
                Ok(self.workers_with(sha256, &name, &version).map_err(|problem| {
                    format!("slides wait, since {problem}. Or `fimbria slides rerun` them")
                }))
            };
            bundles.filter(|it| !self.routed.contains(it)).map(finding).collect::<Result<_>>()
        };
        // The data folder's own check tells of a ledger that can't be read.
        Ledger::visit(&config.data_dir).and_then(|mut it| it.read(findings)).unwrap_or_default()
    }

    fn workers_with(&self, sha256: Sha256, name: &str, version: &str) -> Finding {
        let stocked = || self.workers.iter().filter(|it| it.can_run(sha256));
        let ready = stocked().filter(|it| it.trouble_with(self.store).is_none());
        let mut names: Vec<_> = ready.map(|worker| worker.name.to_string()).collect();
        names.sort();
        if !names.is_empty() {
            return Ok(format!("bundle {name} {version} runs on {}", names.join(", ")));
        }
        let unfit = stocked()
            .find_map(|it| Some(format!("Worker {}: {}", it.name, it.trouble_with(self.store)?)));
        let advice = unfit.unwrap_or_else(|| {
            let ours = cluster::VERSION;
            format!("Start `fimbria worker`, of version {ours}, with a copy of it among its models")
        });
        Err(format!("no worker is ready with bundle {name} {version} ({sha256}). {advice}"))
    }
}

/// The marker may be missing only where the node is yet to make it.
fn probe(store: &Store, prefixes: &StorePrefixes) -> Result<Option<Uuid>, StoreError> {
    let store = if prefixes.has_used(store) { store } else { &store.marked_or_not() };
    store.probe().and_then(|()| store.id())
}
