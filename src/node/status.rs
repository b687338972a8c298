//! How slides stand, as an operator sees it. These types are the `--json` output.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use fimbria_formats::dicom::Sha256;
use fimbria_formats::findings::Verdict;
use serde::{Deserialize, Serialize};

use super::dispatch::Hindrances;
use crate::config::Config;
use crate::ledger::{Cause, Delivery, DeliveryState, JobId, JobRecord, JobState, Result};
use crate::ledger::{Outage, SlideRecord, SlideState, Time, Tx};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// For calm, or for a missing part
    Waiting,
    Queued,
    Analysing,
    Delivering,
    /// Every result has reached every destination
    Done,
    /// A destination has refused a result
    Refused,
    /// It needs a correction or an operator
    Held,
    /// No route matches
    Unrouted,
    /// An operator has given it up
    Dismissed,
}

impl Status {
    /// Whether the node will take it further unasked.
    pub fn is_moving(self) -> bool {
        matches!(self, Self::Waiting | Self::Queued | Self::Analysing | Self::Delivering)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct SlideView {
    #[serde(flatten)]
    pub record: SlideRecord,
    pub status: Status,
    pub reason: Option<String>,
    pub instances: i64,
    /// Zero once its pixels are deleted.
    pub spooled_bytes: i64,
    /// Oldest first.
    pub jobs: Vec<JobView>,
}

#[derive(Clone, Debug, Serialize)]
pub struct JobView {
    pub id: JobId,
    pub bundle: String,
    pub bundle_version: String,
    pub bundle_sha256: Sha256,
    pub cause: Cause,
    pub state: JobState,
    /// Why its last try failed, or why it is withheld.
    pub note: Option<String>,
    pub created: Time,
    pub finished: Option<Time>,
    pub verdict: Option<Verdict>,
    pub score: Option<f64>,
    /// Why the slide was not assessed.
    pub reason: Option<String>,
    pub folder: Option<PathBuf>,
    pub deliveries: Vec<Delivery>,
}

impl JobView {
    fn of(tx: &Tx<'_>, job: JobRecord) -> Result<Self> {
        let (bundle, bundle_version) = tx.bundle_title(job.bundle_sha256)?;
        let summary = job.summary.as_ref();
        Ok(Self {
            id: job.id,
            bundle,
            bundle_version,
            bundle_sha256: job.bundle_sha256,
            cause: job.cause,
            state: job.state,
            note: job.note,
            created: job.created,
            finished: job.finished,
            verdict: summary.map(|summary| summary.verdict),
            score: summary.and_then(|summary| summary.score),
            reason: summary.and_then(|summary| summary.reason.clone()),
            folder: summary.map(|_| tx.folder.results(job.uid_seed)),
            deliveries: tx.deliveries_of(job.id)?,
        })
    }
}

impl SlideView {
    pub fn of(tx: &Tx<'_>, record: SlideRecord) -> Result<Self> {
        let mut jobs = Vec::new();
        for task in tx.tasks_of(record.id)? {
            for job in tx.jobs_of(task.id)? {
                jobs.push(JobView::of(tx, job)?);
            }
        }
        jobs.sort_by_key(|job| job.id);
        let (instances, spooled_bytes) = tx.holdings(record.id)?;
        let reason = record.reason.clone();
        let status = match record.state {
            SlideState::Waiting => Status::Waiting,
            SlideState::Held => Status::Held,
            SlideState::Unrouted => Status::Unrouted,
            SlideState::Dismissed => Status::Dismissed,
            SlideState::Routed => Status::Done,
        };
        let mut view = Self { record, status, reason, instances, spooled_bytes, jobs };
        if status == Status::Done {
            (view.status, view.reason) = view.progress(tx)?;
        }
        Ok(view)
    }

    /// Of all slides, newest first.
    pub fn all(tx: &Tx<'_>) -> Result<Vec<Self>> {
        tx.slides()?.into_iter().map(|record| Self::of(tx, record)).collect()
    }

    /// One for each bundle that has issued a result.
    pub fn current(&self) -> impl Iterator<Item = &JobView> {
        self.jobs.iter().filter(|job| job.state == JobState::Current)
    }

    /// A refused overlay is a gap that the operator can see. A refused report is silence.
    pub fn is_owed(&self) -> bool {
        let is_silent =
            self.deliveries().any(|it| it.is_report && it.state == DeliveryState::Refused);
        self.status.is_moving()
            || self.status == Status::Held
            || (self.status == Status::Refused && is_silent)
    }

    fn deliveries(&self) -> impl Iterator<Item = &Delivery> {
        self.current().flat_map(|job| &job.deliveries)
    }

    fn progress(&self, tx: &Tx<'_>) -> Result<(Status, Option<String>)> {
        for (state, status) in
            [(JobState::Running, Status::Analysing), (JobState::Queued, Status::Queued)]
        {
            if let Some(job) = self.jobs.iter().find(|job| job.state == state) {
                let hindrances = Hindrances::load(tx)?;
                let hindrance =
                    hindrances.get(job.bundle_sha256).filter(|_| status == Status::Queued);
                let last_try = job.note.as_ref().map(|note| format!("At the last try, {note}."));
                let reasons = hindrance.map(Into::into).into_iter().chain(last_try);
                return Ok((status, reasons.reduce(|first: String, last| first + " " + &last)));
            }
        }
        if let Some(delivery) = self.deliveries().find(|delivery| delivery.state.is_under_way()) {
            let outage = tx.outage(&delivery.destination)?.map(|outage| outage.problem);
            let is_stored = delivery.state == DeliveryState::Uncommitted;
            let usual = if is_stored { "not yet committed" } else { "not yet sent" };
            let why = outage.or(delivery.note.clone()).unwrap_or(usual.into());
            return Ok((Status::Delivering, Some(format!("{}: {why}", delivery.destination))));
        }
        let refused: Vec<_> =
            self.deliveries().filter(|it| it.state == DeliveryState::Refused).collect();
        let Some(Delivery { destination, file, note, .. }) = refused.last() else {
            return Ok((Status::Done, self.current().find_map(|job| job.reason.clone())));
        };
        let more = if refused.len() > 1 {
            format!(" ({} refusals in all)", refused.len())
        } else {
            String::new()
        };
        let why = note.as_deref().unwrap_or_default();
        // Nobody asked for them, so the operator may not know where to turn them off.
        let advice = match file.as_str() {
            "points.dcm" => ". If it takes no annotations, add \"no_points\" to its `results`",
            _ => "",
        };
        Ok((Status::Refused, Some(format!("{destination} refused {file}{more}: {why}{advice}"))))
    }
}

/// The node at a glance.
#[derive(Debug, Serialize)]
pub struct Totals {
    pub running: bool,
    pub slides: BTreeMap<Status, u64>,
    pub destinations: BTreeMap<String, DestinationView>,
    /// Why a cluster's jobs wait, a sentence for each cause.
    pub hindrances: BTreeSet<String>,
    /// What was no slide, by SOP Class UID. Labels and overviews count under the slides' class.
    pub discarded: BTreeMap<String, i64>,
}

#[derive(Debug, Serialize)]
pub struct DestinationView {
    pub files_under_way: i64,
    pub outage: Option<Outage>,
}

impl Totals {
    pub fn of(tx: &Tx<'_>, config: &Config) -> Result<Self> {
        let mut slides = BTreeMap::new();
        for record in tx.slides()? {
            *slides.entry(SlideView::of(tx, record)?.status).or_default() += 1;
        }
        let mut destinations = BTreeMap::new();
        let idle = config.destinations.iter().map(|destination| (destination.name.clone(), 0));
        for (name, files_under_way) in idle.chain(tx.backlog()?) {
            let outage = tx.outage(&name)?;
            destinations.insert(name, DestinationView { files_under_way, outage });
        }
        Ok(Self {
            running: tx.folder.is_in_use(),
            slides,
            destinations,
            hindrances: Hindrances::load(tx)?.sentences(),
            discarded: tx.discarded()?,
        })
    }
}
