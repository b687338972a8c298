//! What nodes and workers say, as JSON.
//!
//! The broker carries random numbers, hashes, and facts about machines. Whatever comes from a slide
//! or from an analysis, its errors too, is in an [`Order`] or an [`Answer`], which lie in the store.

use std::time::Duration;

use fimbria_formats::dicom::Sha256;
use fimbria_pipeline::job::Job;
use fimbria_pipeline::runner::{RunError, Step};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::config::Name;

/// A job in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    /// New at each start.
    pub node: Uuid,
    /// New each time that the node puts the job in the store.
    pub id: Uuid,
    /// Of the parcel that holds the [`Order`] and the instances.
    pub order: Sha256,
    pub lease: Duration,
}

/// From a worker to the node whose offer it holds. The node replies with a [`Ruling`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub offer: Uuid,
    pub attempt: Uuid,
    pub worker: Name,
    /// As in its [`Presence`].
    pub store: Option<Uuid>,
    pub update: Update,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Update {
    Taking,
    Working(Step),
    /// With the hash of the parcel that holds the [`Answer`] and the results.
    Answered(Sha256),
    /// The worker is stopping.
    Released,
    /// The store or its own scratch folder has failed the worker, in these words.
    Returned(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ruling {
    Go,
    /// Another worker is still at it, or should have the next try.
    Wait,
    /// The offer is closed.
    Drop,
}

/// What a worker tells all nodes, at each beat. Nodes of other versions read it too: only add keys.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Presence {
    /// New at each start.
    pub id: Uuid,
    pub name: Name,
    pub version: String,
    pub bundles: Vec<LoadedBundle>,
    pub lease: Duration,
    /// The number in its store's marker.
    pub store: Option<Uuid>,
    /// The offer that it works on.
    pub offer: Option<Uuid>,
    /// Since it started.
    pub finished_jobs: u64,
    /// Why it takes no jobs.
    pub trouble: Option<String>,
    pub is_leaving: bool,
}

/// A bundle that a worker has loaded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoadedBundle {
    pub sha256: Sha256,
    pub name: String,
    pub engine: String,
    pub device: String,
}

impl Presence {
    pub fn can_run(&self, bundle: Sha256) -> bool {
        self.version == super::VERSION && self.bundles.iter().any(|it| it.sha256 == bundle)
    }

    /// Why it takes no jobs from a node whose store has this marker.
    pub fn trouble_with(&self, store: Option<Uuid>) -> Option<&str> {
        let is_elsewhere = store.is_some() && self.store != store;
        let elsewhere = "its store is not this node's, or is not mounted";
        self.trouble.as_deref().or(is_elsewhere.then_some(elsewhere))
    }
}

/// Each file of its parcel is named by its place among the job's inputs.
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub job: Job,
    pub stall_limit: Duration,
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    /// The order that it answers.
    pub order: Sha256,
    pub ending: Ending,
    /// By the analysis process.
    pub printed: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// The parcel's files are the result folder.
    Finished,
    Failed(RunError),
}
