//! Runs one job at a time, in the node's child process.

use std::io;
use std::sync::Arc;

use fimbria_formats::findings::Outcome;
use fimbria_ledger::{DueJob, Result, Tx};
use fimbria_lifecycle::{Event, Failure, JobId, SlideId};
use fimbria_pipeline::runner::{RunError, Runner, Step};
use parking_lot::Mutex;

use super::executor::Executor;
use super::prepared_job::{PreparedJob, failure};
use crate::ledger_handle::LedgerHandle;
use crate::threads::{Next, POLL, Signals, Threads, contain};

pub struct Local {
    ledger: LedgerHandle,
    signals: Signals,
    /// Until its thread takes it.
    runner: Mutex<Option<Runner>>,
    held: Mutex<Option<Held>>,
}

struct Held {
    job: Arc<PreparedJob>,
    step: Option<Step>,
    is_called_off: bool,
}

impl Local {
    pub fn new(runner: Runner, ledger: LedgerHandle, signals: Signals) -> Self {
        Self { ledger, signals, runner: Some(runner).into(), held: Mutex::default() }
    }

    fn turn(&self, runner: &mut Runner) -> Result<Next> {
        let Some(job) = self.held.lock().as_ref().map(|held| held.job.clone()) else {
            return Ok(Next::OnChangeOr(POLL));
        };
        let ran = self.run(runner, &job);
        *self.held.lock() = None;
        self.signals.note_change();
        ran.map(|()| Next::Now)
    }

    fn run(&self, runner: &mut Runner, job: &PreparedJob) -> Result<()> {
        let id = job.record.id;
        self.ledger.handle_for_job(id, Event::JobStarted(id))?;
        tracing::info!(slide = job.slide.0, job = id.0, "analysing");
        let tried = contain(|| Ok::<_, String>(self.analyse(runner, job)));
        match tried.unwrap_or_else(|panic| Err(RunError::Fault(panic))) {
            Ok(()) => Ok(()),
            // A service manager signals the child as well.
            Err(_) if self.signals.is_stopping() => {
                job.fail(&self.ledger, Failure::CalledOff, None)
            }
            Err(error) => job.fail(&self.ledger, failure(&error), None),
        }
    }

    fn analyse(&self, runner: &mut Runner, job: &PreparedJob) -> Result<(), RunError> {
        let mut watcher = |step: Option<Step>| {
            let mut held = self.held.lock();
            let Some(held) = held.as_mut() else { return false };
            held.step = step.or(held.step.take());
            !held.is_called_off && !self.signals.is_stopping()
        };
        let fault = |error: &dyn ToString| RunError::Fault(error.to_string());
        let scratch = self.ledger.folder.scratch_folder().map_err(|error| fault(&error))?;
        let folder = scratch.path().join("results");
        runner.run(&job.job, &folder, &mut watcher)?;
        let outcome = Outcome::read(&folder).map_err(|error| fault(&error))?;
        job.finish(&self.ledger, &outcome, &folder, None).map_err(|error| fault(&error))
    }
}

impl Executor for Local {
    fn start(self: Arc<Self>, threads: &mut Threads) -> io::Result<()> {
        let Some(mut runner) = self.runner.lock().take() else { return Ok(()) };
        threads.repeat("analysis", move || self.turn(&mut runner))
    }

    fn jobs(&self) -> Vec<JobId> {
        self.held.lock().iter().map(|held| held.job.record.id).collect()
    }

    fn submit(&self, job: PreparedJob) {
        *self.held.lock() = Some(Held { job: job.into(), step: None, is_called_off: false });
        self.signals.note_change();
    }

    fn call_off(&self, job: JobId) {
        if let Some(held) = self.held.lock().as_mut().filter(|held| held.job.record.id == job) {
            held.is_called_off = true;
        }
    }

    fn lookahead(&self) -> u32 {
        self.held.lock().is_none().into()
    }

    fn choose(&self, _: &Tx<'_>, due: &[DueJob]) -> Result<Vec<JobId>> {
        Ok(Vec::from_iter(due.first().map(|job| job.id)))
    }

    fn progress(&self) -> Vec<(SlideId, Step)> {
        self.held
            .lock()
            .iter()
            .filter_map(|held| Some((held.job.slide, held.step.clone()?)))
            .collect()
    }
}
