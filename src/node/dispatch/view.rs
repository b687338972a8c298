//! The cluster as an operator sees it. These types are the console's JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use fimbria_formats::dicom::Sha256;
use serde::{Deserialize, Serialize};

use super::Dispatch;
use super::board::Seen;
use crate::cluster::{self, Stocked};
use crate::config::Name;
use crate::ledger::{Result, SlideId, Time, Tx};

const HINDRANCES: &str = "cluster_hindrances";

#[derive(Serialize)]
pub struct ClusterView {
    pub broker: PartView,
    pub store: PartView,
    /// A sentence on what can't be deleted from the store.
    pub leftovers: Option<String>,
    /// Jobs that are in the store or on their way there.
    pub offered_jobs: usize,
    pub workers: Vec<WorkerView>,
    /// Why jobs wait, a sentence for each cause.
    pub hindrances: BTreeSet<String>,
}

#[derive(Serialize)]
pub struct PartView {
    pub address: String,
    pub outage: Option<Trouble>,
}

#[derive(Clone, Serialize)]
pub struct Trouble {
    pub problem: String,
    pub since: Time,
}

#[derive(Serialize)]
pub struct WorkerView {
    pub name: Name,
    pub version: String,
    pub state: WorkerState,
    pub trouble: Option<String>,
    /// What it analyses, if that is this node's.
    pub slide: Option<SlideId>,
    /// For all nodes, since it started.
    pub finished_jobs: u64,
    pub bundles: Vec<Stocked>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkerState {
    Idle,
    Busy,
    /// It is there, but takes no job from this node.
    Unfit,
    /// It has been silent for a lease, and did not take its leave.
    Lost,
}

impl Dispatch {
    pub fn view(&self, tx: &Tx<'_>) -> Result<ClusterView> {
        let hindrances = Hindrances::load(tx)?.sentences();
        let (board, now) = (self.board(), Instant::now());
        let describe = |seen: &Seen| {
            let worker = seen.presence.clone();
            let other_version = (worker.version != cluster::VERSION)
                .then(|| format!("its version is not this node's, {}", cluster::VERSION));
            let trouble = other_version.or(worker.trouble_with(board.store).map(Into::into));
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
                slide: offer.and_then(|it| board.offers.get(&it)).map(|it| it.job.slide),
                finished_jobs: worker.finished_jobs,
                bundles: worker.bundles,
            }
        };
        let mut workers: Vec<_> = board.workers.values().map(describe).collect();
        workers.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(ClusterView {
            broker: PartView {
                address: self.link.broker.address(),
                outage: board.broker_trouble.clone(),
            },
            store: PartView {
                address: self.link.store.address().into(),
                outage: board.store_trouble.clone(),
            },
            leftovers: board.leftovers.clone(),
            offered_jobs: board.offers.len(),
            workers,
            hindrances,
        })
    }
}

/// Why a bundle's jobs can't be analysed now. The ledger keeps this for the commands.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Hindrances(BTreeMap<Sha256, String>);

impl Hindrances {
    pub fn load(tx: &Tx<'_>) -> Result<Self> {
        Ok(tx.memo(HINDRANCES)?.unwrap_or_default())
    }

    pub fn get(&self, bundle: Sha256) -> Option<&str> {
        self.0.get(&bundle).map(String::as_str)
    }

    pub fn sentences(self) -> BTreeSet<String> {
        self.0.into_values().collect()
    }

    /// Writes and logs only what is news.
    pub fn save(&self, tx: &Tx<'_>) -> Result<()> {
        let before = Self::load(tx)?;
        if before == *self {
            return Ok(());
        }
        let known = before.sentences();
        for reason in BTreeSet::from_iter(self.0.values().filter(|it| !known.contains(*it))) {
            tracing::warn!(reason, "jobs wait");
        }
        tx.set_memo(HINDRANCES, self)
    }

    pub(super) fn of(
        dispatch: &Dispatch,
        tx: &Tx<'_>,
        mut bundles: BTreeSet<Sha256>,
    ) -> Result<Self> {
        let (board, now) = (dispatch.board(), Instant::now());
        if let Some(trouble) = board.broker_trouble.as_ref().or(board.store_trouble.as_ref()) {
            let sentence = format!("Jobs wait for {}.", trouble.problem);
            return Ok(Self(bundles.into_iter().map(|it| (it, sentence.clone())).collect()));
        }
        // The workers need a moment to be heard.
        let has_listened =
            board.steady_since.is_some_and(|time| now - time > cluster::LONGEST_BEAT);
        bundles.retain(|it| has_listened && !board.ready_workers(now).any(|by| by.can_run(*it)));
        let explain = |sha256| {
            let ((name, version), ours) = (tx.bundle_title(sha256)?, cluster::VERSION);
            let bundle = format!("{name} {version} (sha256 {:.12})", sha256.to_string());
            let there = board.workers.values().filter(|it| !it.is_lost(now)).map(|it| &it.presence);
            let unfit = there.filter(|it| it.can_run(sha256)).find_map(|it| {
                Some(format!(" Worker {}: {}.", it.name, it.trouble_with(board.store)?))
            });
            let why = unfit.unwrap_or_default();
            Ok((
                sha256,
                format!("No worker of Fimbria {ours} is ready with the bundle {bundle}.{why}"),
            ))
        };
        bundles.into_iter().map(explain).collect::<Result<_>>().map(Self)
    }
}
