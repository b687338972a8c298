//! Takes jobs from the queue, one at a time, and sees each to a result.

use std::path::Path;
use std::time::Instant;

use super::publish;
use super::rules::{choice, retry};
use super::shared::{Next, POLL, Shared, contain};
use crate::findings::Outcome;
use crate::job::{self, Input, Job};
use crate::ledger::{Event, EventKind, Failures, JobRecord, JobState, Result, SlideId, Tx};
use crate::runner::{RunError, Runner};
use crate::slide::{Role, Slide};
use crate::sync::lock;

pub struct Analyst {
    pub runner: Runner,
}

/// A job that has been marked as running.
struct Claim {
    slide: SlideId,
    record: JobRecord,
    job: Job,
}

impl Analyst {
    pub fn turn(&mut self, shared: &Shared) -> Result<Next> {
        if shared.read(|tx| Ok(tx.running_jobs()?.is_empty() && tx.next_job()?.is_none()))? {
            return Ok(Next::OnNewsOr(POLL));
        }
        let Some(claim) = shared.write(|tx| claim(shared, tx))? else { return Ok(Next::Now) };
        tracing::info!(slide = claim.slide.0, job = claim.record.id.0, "analysing");
        let mut failures = claim.record.failures;
        let tried = if retry::endangers_node(failures) {
            let times = failures.interruptions;
            let reason =
                format!("The node was cut off {times} times while it analysed this slide.");
            report_not_assessed(shared, &claim, &reason).map_err(RunError::Fault)
        } else {
            self.analyse(shared, &claim)
        };
        *lock(&shared.progress) = None;
        let error = match tried {
            Ok(()) => return Ok(Next::Now),
            // A service manager signals the child as well.
            Err(error) if matches!(error, RunError::CalledOff) || shared.is_stopping() => {
                shared.write(|tx| tx.requeue_job(claim.record.id, failures, tx.now, None))?;
                return Ok(Next::Now);
            }
            Err(error) => error,
        };
        match error {
            RunError::Fault(_) => failures.faults += 1,
            _ => failures.crashes += 1,
        }
        fail(shared, &claim, failures, &error).map(|()| Next::Now)
    }

    fn analyse(&mut self, shared: &Shared, claim: &Claim) -> Result<(), RunError> {
        let mut checked = Instant::now();
        let mut watcher = |step: Option<_>| {
            if let Some(step) = step {
                *lock(&shared.progress) = Some((claim.slide, step));
            }
            if checked.elapsed() < POLL {
                return true;
            }
            checked = Instant::now();
            let state = shared.read(|tx| tx.job(claim.record.id)).map(|job| job.state);
            !shared.is_stopping() && !matches!(state, Ok(JobState::Cancelled))
        };
        let fault = |error: &dyn ToString| RunError::Fault(error.to_string());
        let scratch = shared.folder.scratch_folder().map_err(|error| fault(&error))?;
        let folder = scratch.path().join("results");
        self.runner.run(&claim.job, &folder, &mut watcher)?;
        let outcome = Outcome::read(&folder).map_err(|error| fault(&error))?;
        keep(shared, claim, &outcome, &folder).map_err(|error| fault(&error))
    }
}

/// Between turns nothing runs, so a job that is marked as running was cut off.
fn claim(shared: &Shared, tx: &Tx<'_>) -> Result<Option<Claim>> {
    for job in tx.running_jobs()? {
        let failures = Failures { interruptions: job.failures.interruptions + 1, ..job.failures };
        let pause = retry::analysis_pause(failures, &shared.config.analysis);
        tracing::warn!(slide = tx.task(job.task)?.slide.0, job = job.id.0, "analysis was cut off");
        tx.requeue_job(job.id, failures, tx.now.plus(pause), Some("the analysis was cut off"))?;
    }
    let Some(record) = tx.next_job()? else { return Ok(None) };
    tx.set_job_state(record.id, JobState::Running)?;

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
    };
    super::recovery::cite_lost_reports(tx, &tx.task(record.task)?, &mut job)?;
    Ok(Some(Claim { slide, record, job }))
}

/// If even the report can't be written, as on a full disk, the job stays in the queue.
fn fail(shared: &Shared, claim: &Claim, failures: Failures, error: &RunError) -> Result<()> {
    let (settings, note) = (&shared.config.analysis, error.to_string());
    tracing::warn!(
        slide = claim.slide.0,
        job = claim.record.id.0,
        reason = note,
        "analysis failed"
    );
    let gives_up = retry::gives_up(failures, settings);
    shared.write(|tx| {
        let event = Event::about(claim.slide, EventKind::AnalysisFailed, &note);
        tx.audit(Event { bundle_sha256: Some(claim.record.bundle_sha256), ..event })
    })?;
    if gives_up {
        let tries = failures.crashes + failures.faults;
        let reason = format!("The analysis failed at each of {tries} tries. At the last, {note}.");
        match report_not_assessed(shared, claim, &reason) {
            Ok(()) => return Ok(()),
            Err(error) => tracing::error!(slide = claim.slide.0, "cannot write a report: {error}"),
        }
    }
    let pause = retry::analysis_pause(failures, settings);
    shared.write(|tx| tx.requeue_job(claim.record.id, failures, tx.now.plus(pause), Some(&note)))
}

/// In this process, since starting another may be what fails.
fn report_not_assessed(shared: &Shared, claim: &Claim, reason: &str) -> Result<(), String> {
    contain(|| {
        let scratch = shared.folder.scratch_folder()?;
        let folder = scratch.path().join("results");
        let bundle = shared.shelf.load(claim.record.bundle_sha256)?;
        let outcome = job::write_not_assessed(&claim.job, &bundle, reason, &folder)?;
        Ok::<_, Box<dyn std::error::Error>>(keep(shared, claim, &outcome, &folder)?)
    })
}

fn keep(shared: &Shared, claim: &Claim, outcome: &Outcome, folder: &Path) -> Result<()> {
    let objects = publish::objects(outcome, folder)?;
    let destinations = &shared.config.destinations;
    shared.write(|tx| publish::finish(tx, destinations, claim.record.id, outcome, folder, objects))
}
