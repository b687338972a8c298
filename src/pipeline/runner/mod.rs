//! Runs jobs in a child process, so that a slide that crashes or hangs the analysis can't take the
//! node down. The child lives on between jobs, with its networks loaded.

pub mod child;
mod process;
mod protocol;
pub mod tiles;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io};

use crossbeam_channel::RecvTimeoutError;
use fimbria_formats::bundle::Location;
pub use process::log_line;
use process::{Printer, Process};
pub use protocol::{Loaded, Step};
use protocol::{Reply, Request};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::engine::Settings;
use crate::job::Job;

/// Loading reports no progress, and TensorRT may spend minutes on it.
const LOADING_LIMIT: Duration = Duration::from_secs(1800);
const WATCH_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunError {
    #[error("the analysis process crashed ({0})")]
    Crashed(String),
    #[error("the analysis made no progress for {} s", .0.as_secs_f64())]
    Hung(Duration),
    /// A fault of the machine or the bundle, not of the slide.
    #[error("{0}")]
    Fault(String),
    #[error("the analysis was called off")]
    CalledOff,
}

impl RunError {
    /// The cause, if it is a full disk or quota. Only its words have crossed from the child, and no
    /// probe finds it afterwards, since the analysis frees its files as it fails.
    pub fn lack_of_room(&self) -> Option<io::Error> {
        const SQLITE_FULL: &str = "database or disk is full";
        let Self::Fault(words) = self else { return None };
        let mut causes = [Errno::NOSPC, Errno::DQUOT].into_iter().map(io::Error::from);
        (causes.find(|cause| words.contains(&cause.to_string())))
            .or_else(|| words.contains(SQLITE_FULL).then(|| Errno::NOSPC.into()))
    }
}

/// Told of each step, and at least a few times a second. Returns whether to go on.
pub type Watcher<'a> = &'a mut dyn FnMut(Option<Step>) -> bool;

pub struct Runner {
    process: Option<Process>,
    printer: Printer,
    pub stall_limit: Duration,
}

impl Runner {
    pub fn new(stall_limit: Duration) -> Self {
        Self { process: None, printer: Arc::new(|line| log_line(&line)), stall_limit }
    }

    /// What the child prints goes to `printer`, and not to the log.
    pub fn printing_to(self, printer: impl Fn(String) + Send + Sync + 'static) -> Self {
        Self { printer: Arc::new(printer), ..self }
    }

    /// Loads the bundle's networks on the device that jobs will use.
    pub fn load(&mut self, bundle: &Location, settings: Settings) -> Result<Loaded, RunError> {
        self.ask(&Request::Load { bundle: bundle.clone(), settings }, &mut |_| true)
    }

    /// On success, `folder` holds the job's results.
    pub fn run(&mut self, job: &Job, folder: &Path, watcher: Watcher<'_>) -> Result<(), RunError> {
        self.ask(&Request::Run { job: Box::new(job.clone()), folder: folder.into() }, watcher)
            .map(drop)
    }

    /// After any error the process is dropped, so that the next request starts afresh.
    fn ask(&mut self, request: &Request, watcher: Watcher<'_>) -> Result<Loaded, RunError> {
        let fault = |error| RunError::Fault(format!("cannot start the analysis: {error}"));
        let (mut process, mut limit) = match self.process.take().and_then(Process::if_alive) {
            Some(process) => (process, self.stall_limit),
            None => (Process::printing_to(self.printer.clone()).map_err(fault)?, LOADING_LIMIT),
        };
        process.send(request).map_err(fault)?;

        let mut loaded = None;
        let (mut heard, mut written_bytes) = (Instant::now(), 0);
        loop {
            let mut step = None;
            let reply = process.replies().recv_timeout(WATCH_INTERVAL);
            // Writing reports no steps, but results that grow are progress.
            let has_written = match request {
                Request::Run { folder, .. } if reply.is_err() => {
                    std::mem::replace(&mut written_bytes, bytes_in(folder)) != written_bytes
                }
                _ => false,
            };
            if reply.is_ok() || has_written {
                heard = Instant::now();
            }
            match reply {
                Ok(Reply::Loading) => limit = LOADING_LIMIT,
                Ok(Reply::Loaded(engine)) => (loaded, limit) = (Some(engine), self.stall_limit),
                Ok(Reply::Progress(next)) => step = Some(next),
                Ok(Reply::Tile(_)) => return Err(RunError::Crashed(process.end())),
                Ok(Reply::Fault(message)) => return Err(RunError::Fault(message)),
                Ok(Reply::Done) => {
                    self.process = Some(process);
                    return loaded.ok_or(RunError::Crashed("it answered out of turn".into()));
                }
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(RunError::Crashed(process.end()));
                }
                Err(_) if heard.elapsed() > limit => return Err(RunError::Hung(limit)),
                Err(RecvTimeoutError::Timeout) => {}
            }
            if !watcher(step) {
                return Err(RunError::CalledOff);
            }
        }
    }
}

fn bytes_in(folder: &Path) -> u64 {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.metadata().ok()).map(|file| file.len()).sum()
}
