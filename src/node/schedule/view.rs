//! The cluster as an operator sees it. These types are the console's JSON.

use std::collections::{BTreeMap, BTreeSet};

use fimbria_formats::dicom::Sha256;
use fimbria_ledger::{Result, Tx};
use fimbria_lifecycle::{SlideId, Time};
use serde::{Deserialize, Serialize};

use crate::cluster::LoadedBundle;
use crate::config::Name;

const WAIT_REASONS: &str = "cluster_hindrances";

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
    #[serde(rename = "hindrances")]
    pub wait_reasons: BTreeSet<String>,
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
    pub bundles: Vec<LoadedBundle>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkerState {
    Idle,
    Busy,
    /// It is there, but takes no job from this node.
    Unfit,
    /// It has been silent for a lease, and did not say that it was stopping.
    Lost,
}

/// Why a bundle's jobs can't be analysed now. The ledger keeps this for the commands.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct WaitReasons(pub(super) BTreeMap<Sha256, String>);

impl WaitReasons {
    pub fn load(tx: &Tx<'_>) -> Result<Self> {
        Ok(tx.memo(WAIT_REASONS)?.unwrap_or_default())
    }

    pub fn get(&self, bundle: Sha256) -> Option<&str> {
        self.0.get(&bundle).map(String::as_str)
    }

    pub fn sentences(self) -> BTreeSet<String> {
        self.0.into_values().collect()
    }

    /// Writes and logs only what is new.
    pub fn save(&self, tx: &Tx<'_>) -> Result<()> {
        let before = Self::load(tx)?;
        if before == *self {
            return Ok(());
        }
        let known = before.sentences();
        for reason in BTreeSet::from_iter(self.0.values().filter(|it| !known.contains(*it))) {
            tracing::warn!(reason, "jobs wait");
        }
        tx.set_memo(WAIT_REASONS, self)
    }
}
