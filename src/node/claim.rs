//! A job from the queue with all that decides its result, and the ways in which it can end, whether
//! it runs here or on a worker.

use std::path::Path;

use fimbria_formats::findings::Outcome;
use fimbria_formats::slide::{Role, Slide};
use fimbria_pipeline::job::{self, Input, Job};
use fimbria_pipeline::runner::RunError;

use super::publish::{self, Finished};
use super::rules::{choice, retry};
use super::shared::{Shared, contain};
use crate::ledger::{
    Event, EventKind, Failures, FileHashes, JobRecord, JobState, Result, SlideId, Tx,
};

pub struct Claim {
    pub slide: SlideId,
    pub record: JobRecord,
    pub job: Job,
}

impl Claim {
    pub fn new(shared: &Shared, tx: &Tx<'_>, record: JobRecord) -> Result<Self> {
        let slide = tx.task(record.task)?.slide;
        let mut instances = tx.instances_of(slide)?;
        instances
            .retain(|it| record.inputs.contains_key(&it.id) || it.header().role == Role::Thumbnail);
        // A thumbnail that a correction has left behind is no part of it.
        if Slide::group(instances.iter().map(|it| tx.in_spool(it)).collect()).len() > 1 {
            instances.retain(|it| record.inputs.contains_key(&it.id));
        }
        let mut earlier = tx.jobs_of(record.task)?;
        earlier.retain(|job| matches!(job.state, JobState::Superseded | JobState::Doubled));
        let input = |it| Input { instance: tx.in_spool(it), sha256: Some(it.received.file_sha256) };
        let current = tx.current_job(record.task)?.and_then(|job| job.summary);
        let mut job = Job {
            inputs: instances.iter().map(input).collect(),
            bundle: shared.shelf.location(record.bundle_sha256),
            bundle_sha256: record.bundle_sha256,
            settings: shared.config.engine,
            uid_seed: record.uid_seed,
            time: tx.now.0,
            predecessor: current.and_then(|summary| summary.report().cloned()),
            also_superseded: earlier
                .iter()
                .filter_map(|job| job.summary.as_ref()?.report().cloned())
                .collect(),
            extras: choice::extras(&shared.config.destinations),
            node: Some(tx.node_name(shared.config.dicom.ae_title.as_str())?),
        };
        super::recovery::cite_lost_reports(tx, &tx.task(record.task)?, &mut job)?;
        Ok(Self { slide, record, job })
    }

    /// Adds `error` to `failures`, unless the disk was full: a report of `not_assessed` might fit
    /// where the results did not, and would take a flag's place. If that report can't be written
    /// either, the job stays in the queue.
    pub fn fail(
        &self,
        shared: &Shared,
        mut failures: Failures,
        error: &RunError,
        worker: Option<&str>,
    ) -> Result<()> {
        let lacks_room = error.lack_of_room().is_some();
        match error {
            _ if lacks_room => {}
            RunError::Fault(_) => failures.faults += 1,
            _ => failures.crashes += 1,
        }
        let (settings, note) = (&shared.config.analysis, error.to_string());
        let (slide, id) = (self.slide.0, self.record.id);
        tracing::warn!(slide, job = id.0, worker, reason = note, "analysis failed");
        shared.write(|tx| {
            let event = Event::about(self.slide, EventKind::AnalysisFailed, &note);
            let (bundle_sha256, peer) =
                (Some(self.record.bundle_sha256), worker.map(publish::party));
            tx.audit(Event { bundle_sha256, peer, ..event })
        })?;
        if !lacks_room && retry::gives_up(failures, settings) {
            let tries = failures.crashes + failures.faults;
            let reason =
                format!("The analysis failed at each of {tries} tries. At the last, {note}.");
            match self.report_not_assessed(shared, &reason) {
                Ok(()) => return Ok(()),
                Err(error) => tracing::error!(slide, "cannot write a report: {error}"),
            }
        }
        shared.write(|tx| {
            let pause = match lacks_room {
                true => retry::pause_for_room(tx.now.since(self.record.created), settings),
                false => retry::analysis_pause(failures, settings),
            };
            tx.requeue_job(id, failures, tx.now.plus(pause), Some(&note))
        })
    }

    /// In this process, since starting another may be what fails.
    pub fn report_not_assessed(&self, shared: &Shared, reason: &str) -> Result<(), String> {
        contain(|| {
            let scratch = shared.folder.scratch_folder()?;
            let folder = scratch.path().join("results");
            let bundle = shared.shelf.load(self.record.bundle_sha256)?;
            let outcome = job::write_not_assessed(&self.job, &bundle, reason, &folder)?;
            Ok::<_, Box<dyn std::error::Error>>(self.keep(shared, &outcome, &folder, None)?)
        })
    }

    pub fn keep(
        &self,
        shared: &Shared,
        outcome: &Outcome,
        folder: &Path,
        worker: Option<&str>,
    ) -> Result<()> {
        let objects = publish::objects(outcome, folder)?;
        let hashes = FileHashes::of(outcome, folder)?;
        let finished = Finished { outcome, folder, objects, hashes, worker };
        shared
            .write(|tx| publish::finish(tx, &shared.config.destinations, self.record.id, finished))
    }
}
