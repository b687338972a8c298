//! What the leases tell an operator.

use std::collections::BTreeSet;
use std::time::Instant;

use fimbria_formats::dicom::Sha256;
use fimbria_ledger::{Result, Tx};

use super::Remote;
use super::leases::Seen;
use crate::cluster;
use crate::schedule::view::{ClusterView, PartView, WaitReasons, WorkerState, WorkerView};

impl Remote {
    pub(super) fn view(&self, tx: &Tx<'_>) -> Result<ClusterView> {
        let wait_reasons = WaitReasons::load(tx)?.sentences();
        let (leases, now) = (self.leases(), Instant::now());
        let describe = |seen: &Seen| {
            let worker = seen.presence.clone();
            let other_version = (worker.version != cluster::VERSION)
                .then(|| format!("its version is not this node's, {}", cluster::VERSION));
            let trouble = other_version.or(worker.trouble_with(leases.store).map(Into::into));
            let state = match (&trouble, worker.offer) {
                _ if seen.is_lost(now) => WorkerState::Lost,
                (Some(_), _) => WorkerState::Unfit,
                (None, Some(_)) => WorkerState::Busy,
                (None, None) => WorkerState::Idle,
            };
            let offer = worker.offer.filter(|_| state != WorkerState::Lost);
            WorkerView {
                name: worker.name,
                version: worker.version,
                state,
                trouble,
                slide: offer.and_then(|it| leases.offers.get(&it)).map(|it| it.job.slide),
                finished_jobs: worker.finished_jobs,
                bundles: worker.bundles,
            }
        };
        let mut workers: Vec<_> = leases.workers.values().map(describe).collect();
        workers.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(ClusterView {
            broker: PartView {
                address: self.link.broker.address(),
                outage: leases.broker_trouble.clone(),
            },
            store: PartView {
                address: self.link.store.address().into(),
                outage: leases.store_trouble.clone(),
            },
            leftovers: leases.leftovers.clone(),
            offered_jobs: leases.offers.len(),
            workers,
            wait_reasons,
        })
    }

    pub(super) fn wait_reasons(
        &self,
        tx: &Tx<'_>,
        mut bundles: BTreeSet<Sha256>,
    ) -> Result<WaitReasons> {
        let (leases, now) = (self.leases(), Instant::now());
        if let Some(trouble) = leases.broker_trouble.as_ref().or(leases.store_trouble.as_ref()) {
            let sentence = format!("Jobs wait for {}.", trouble.problem);
            return Ok(WaitReasons(bundles.into_iter().map(|it| (it, sentence.clone())).collect()));
        }
        // The workers need a moment to be heard.
        let has_listened =
            leases.steady_since.is_some_and(|time| now - time > cluster::LONGEST_BEAT);
        bundles.retain(|it| has_listened && !leases.ready_workers(now).any(|by| by.can_run(*it)));
        let explain = |sha256| {
            let ((name, version), ours) = (tx.bundle_title(sha256)?, cluster::VERSION);
            let bundle = format!("{name} {version} (sha256 {:.12})", sha256.to_string());
            let there =
                leases.workers.values().filter(|it| !it.is_lost(now)).map(|it| &it.presence);
            let unfit = there.filter(|it| it.can_run(sha256)).find_map(|it| {
                Some(format!(" Worker {}: {}.", it.name, it.trouble_with(leases.store)?))
            });
            let why = unfit.unwrap_or_default();
            Ok((
                sha256,
                format!("No worker of Fimbria {ours} is ready with the bundle {bundle}.{why}"),
            ))
        };
        bundles.into_iter().map(explain).collect::<Result<_>>().map(WaitReasons)
    }
}
