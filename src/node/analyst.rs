//! Takes jobs from the queue, one at a time, and sees each to a result.

use std::time::Instant;

use fimbria_formats::findings::Outcome;
use fimbria_pipeline::runner::{RunError, Runner};

use super::claim::Claim;
use super::rules::retry;
use super::shared::{Next, POLL, Shared};
use crate::ledger::{Failures, JobId, JobState, Result, Tx};

pub struct Analyst {
    pub runner: Runner,
    /// A job whose failure the ledger could not take, as on a full disk. It was not cut off.
    unentered: Option<JobId>,
}

impl Analyst {
    pub fn new(runner: Runner) -> Self {
        Self { runner, unentered: None }
    }

    pub fn turn(&mut self, shared: &Shared) -> Result<Next> {
        if shared.read(|tx| Ok(tx.running_jobs()?.is_empty() && tx.next_job()?.is_none()))? {
            return Ok(Next::OnNewsOr(POLL));
        }
        let claim = shared.write(|tx| claim(shared, tx, self.unentered))?;
        self.unentered = None;
        let Some(claim) = claim else { return Ok(Next::Now) };
        tracing::info!(slide = claim.slide.0, job = claim.record.id.0, "analysing");
        let failures = claim.record.failures;
        let tried = if retry::endangers_node(failures) {
            let times = failures.interruptions;
            let reason =
                format!("The node was cut off {times} times while it analysed this slide.");
            claim.report_not_assessed(shared, &reason).map_err(RunError::Fault)
        } else {
            self.analyse(shared, &claim)
        };
        *shared.progress.lock() = None;
        let error = match tried {
            Ok(()) => return Ok(Next::Now),
            // A service manager signals the child as well.
            Err(error) if matches!(error, RunError::CalledOff) || shared.is_stopping() => {
                shared.write(|tx| tx.requeue_job(claim.record.id, failures, tx.now, None))?;
                return Ok(Next::Now);
            }
            Err(error) => error,
        };
        let entered = claim.fail(shared, failures, &error, None);
        self.unentered = entered.is_err().then_some(claim.record.id);
        entered.map(|()| Next::Now)
    }

    fn analyse(&mut self, shared: &Shared, claim: &Claim) -> Result<(), RunError> {
        let mut checked = Instant::now();
        let mut watcher = |step: Option<_>| {
            if let Some(step) = step {
                *shared.progress.lock() = Some((claim.slide, step));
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
        claim.keep(shared, &outcome, &folder, None).map_err(|error| fault(&error))
    }
}

/// Between turns nothing runs, so a job that is marked as running was cut off.
fn claim(shared: &Shared, tx: &Tx<'_>, unentered: Option<JobId>) -> Result<Option<Claim>> {
    for job in tx.running_jobs()? {
        if unentered == Some(job.id) {
            let pause = retry::pause_for_room(tx.now.since(job.created), &shared.config.analysis);
            tx.requeue_job(job.id, job.failures, tx.now.plus(pause), None)?;
            continue;
        }
        let failures = Failures { interruptions: job.failures.interruptions + 1, ..job.failures };
        let pause = retry::analysis_pause(failures, &shared.config.analysis);
        tracing::warn!(slide = tx.task(job.task)?.slide.0, job = job.id.0, "analysis was cut off");
        tx.requeue_job(job.id, failures, tx.now.plus(pause), Some("the analysis was cut off"))?;
    }
    let Some(record) = tx.next_job()? else { return Ok(None) };
    tx.set_job_state(record.id, JobState::Running)?;
    Claim::new(shared, tx, record).map(Some)
}
