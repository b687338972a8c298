//! `fimbria worker`: takes jobs from a cluster's queue and runs them, one at a time.
//!
//! Its log holds nothing that comes from a slide or an analysis. That goes to the node, by the store.

mod attempt;
mod heartbeat;
mod scratch;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, mem};

use attempt::{Aftermath, Attempt};
use fimbria_formats::bundle::{Bundle, BundleError, Location};
use fimbria_pipeline::runner::{RunError, Runner};
use heartbeat::Heartbeat;
use parking_lot::Mutex;
use scratch::Scratch;
use uuid::Uuid;

use crate::cluster::{self, BrokerError, Link, LoadedBundle, Presence, Queue, SetupError};
use crate::config::{Name, WorkerConfig};

/// Until the first job brings its node's own.
const FIRST_STALL_LIMIT: Duration = Duration::from_secs(600);
const IDLE_POLL: Duration = Duration::from_millis(100);
const LONGEST_REST: Duration = Duration::from_secs(60);
const STOPPING_LIMIT: Duration = Duration::from_secs(5);
const PRINTED_LINES_KEPT: usize = 50;

#[derive(Debug, thiserror::Error)]
pub enum WorkerError {
    #[error(transparent)]
    Setup(#[from] SetupError),
    #[error(transparent)]
    Bundle(#[from] BundleError),
    #[error("bundle {bundle}: {cause}")]
    Engine { bundle: String, cause: RunError },
    #[error("scratch_dir: {0}")]
    Scratch(io::Error),
    #[error("bundle {0} has changed since the worker started. Restart the worker")]
    Changed(String),
    #[error("give the worker a name: the host name {0}")]
    HostName(String),
}

/// Has loaded its networks, and has called nobody yet.
pub struct Worker {
    config: WorkerConfig,
    heartbeat: Arc<Heartbeat>,
    runner: Runner,
    /// What the analysis process has printed, and nobody has been told.
    printed: Arc<Mutex<Vec<String>>>,
    scratch: Scratch,
    bundles: Vec<LoadedBundle>,
    /// In the order in which they are asked next. Empty after trouble with the broker.
    queues: Vec<Queue>,
    /// Whether the store, the scratch folder and the engine are known to work.
    is_fit: bool,
    /// When the scratch folder and the store's marker were last looked at.
    inspected: Instant,
    /// The pause after the next setback. It doubles until a job ends well.
    rest: Duration,
}

impl Worker {
    pub fn new(config: WorkerConfig) -> Result<Self, WorkerError> {
        let link = Link::new(&config.cluster, &config.folder)?;
        let host =
            || Name::try_from(rustix::system::uname().nodename().to_string_lossy().to_string());
        let name = config.name.clone().map_or_else(host, Ok).map_err(WorkerError::HostName)?;
        let mut scratch = Scratch::new(&config.scratch_dir).map_err(WorkerError::Scratch)?;
        let printed = Arc::<Mutex<Vec<String>>>::default();
        let mut runner = new_runner(printed.clone());

        let mut bundles = Vec::new();
        for model in &config.models {
            let bundle = Bundle::load(&Location::named(model, &config.folder))?;
            let (name, sha256) = (bundle.manifest().name.clone(), bundle.sha256());
            scratch.keep(&bundle).map_err(WorkerError::Scratch)?;
            let loaded = runner.load(&scratch.bundle(sha256), config.engine);
            mem::take(&mut *printed.lock())
                .iter()
                .for_each(|line| fimbria_pipeline::runner::log_line(line));
            let loaded =
                loaded.map_err(|cause| WorkerError::Engine { bundle: name.clone(), cause })?;
            let (engine, device) = (loaded.engine.engine, loaded.engine.device);
            tracing::info!(bundle = name, sha256 = %sha256, engine, device, "bundle loaded");
            loaded.advice.inspect(|advice| tracing::info!("{advice}"));
            bundles.push(LoadedBundle { sha256, name, engine, device });
        }

        let presence = Presence {
            id: Uuid::new_v4(),
            name,
            version: cluster::VERSION.into(),
            bundles: bundles.clone(),
            lease: config.cluster.lease,
            store: None,
            offer: None,
            finished_jobs: 0,
            trouble: Some("it is starting".into()),
            is_leaving: false,
        };
        let heartbeat = Arc::new(Heartbeat::new(link, presence, &config.cluster));
        let (queues, rest) = (Vec::new(), cluster::beat(config.cluster.lease));
        let (is_fit, inspected) = (false, Instant::now());
        Ok(Self {
            config,
            heartbeat,
            runner,
            printed,
            scratch,
            bundles,
            queues,
            is_fit,
            inspected,
            rest,
        })
    }

    /// Says of each bundle, the broker and the store how it stands.
    pub fn check(&self) -> Vec<(String, Result<String, String>)> {
        let bundles = self.bundles.iter().map(|LoadedBundle { sha256, name, engine, device }| {
            (format!("bundle {name}"), Ok(format!("{sha256} runs on {engine} ({device})")))
        });
        let Link { broker, store } = &self.heartbeat.link;
        let address = store.address();
        let store = match store.marked_or_not().probe().and_then(|()| store.id()) {
            Ok(Some(id)) => Ok(format!("{address} takes files, and its marker is {id}")),
            Ok(None) => Err(format!(
                "{address} has no node's marker. Start the node. If it runs, this is not its \
                 store or its pool, or is not mounted"
            )),
            Err(error) => Err(error.to_string()),
        };
        let broker = broker.probe().map_err(|error| error.to_string());
        bundles.chain([("broker".into(), broker), ("store".into(), store)]).collect()
    }

    /// After a panic the worker takes no more jobs, and calls `on_panic`.
    pub fn start(mut self, on_panic: impl FnOnce() + Send + 'static) -> io::Result<Running> {
        let (heartbeat, beating) = (self.heartbeat.clone(), self.heartbeat.clone());
        thread::Builder::new().name("heartbeat".into()).spawn(move || beating.run())?;
        let thread = thread::Builder::new().name("worker".into()).spawn(move || {
            while !self.heartbeat.is_stopping() {
                if catch_unwind(AssertUnwindSafe(|| self.turn())).is_err() {
                    return on_panic();
                }
            }
        })?;
        Ok(Running { heartbeat, thread })
    }

    fn turn(&mut self) {
        let beat = cluster::beat(self.config.cluster.lease);
        if !self.is_fit {
            if let Err(trouble) = self.heartbeat.link.store.marked_or_not().probe() {
                return self.heartbeat.pause_for(trouble.to_string(), beat);
            }
            if let Err(trouble) = self.recover() {
                return self.back_off(trouble);
            }
            self.is_fit = true;
        } else if self.inspected.elapsed() >= beat && self.inspect().is_err() {
            self.is_fit = false;
            return;
        }
        match self.next_attempt() {
            Ok(None) => self.heartbeat.sleep(IDLE_POLL),
            Ok(Some(attempt)) => match attempt.run(self) {
                Aftermath::Finished => self.rest = beat,
                Aftermath::Nothing => {}
                Aftermath::Setback(trouble) => self.back_off(trouble),
            },
            Err(trouble) => {
                self.queues.clear();
                self.heartbeat.pause_for(trouble.to_string(), beat);
            }
        }
    }

    /// A worker that fails fast would otherwise take the jobs of those that work.
    fn back_off(&mut self, trouble: String) {
        self.is_fit = false;
        self.heartbeat.pause_for(trouble, self.rest);
        self.rest = (self.rest * 2).min(LONGEST_REST);
    }

    fn recover(&mut self) -> Result<(), String> {
        if !self.scratch.is_whole() {
            self.renew_scratch().map_err(|error| error.to_string())?;
            tracing::warn!("its folder in scratch_dir was cleared, and is made anew");
        }
        self.inspect().and_then(|()| self.reload())
    }

    /// Finds what has gone wrong with the scratch folder or the store, before a job does.
    fn inspect(&mut self) -> Result<(), String> {
        self.inspected = Instant::now();
        self.scratch.probe().map_err(|error| WorkerError::Scratch(error).to_string())?;
        self.heartbeat
            .note_store(self.heartbeat.link.store.id().map_err(|error| error.to_string())?);
        Ok(())
    }

    fn renew_scratch(&mut self) -> Result<(), WorkerError> {
        let mut scratch = Scratch::new(&self.config.scratch_dir).map_err(WorkerError::Scratch)?;
        for (model, stocked) in self.config.models.iter().zip(&self.bundles) {
            let bundle = Bundle::load(&Location::named(model, &self.config.folder))?;
            if bundle.sha256() != stocked.sha256 {
                return Err(WorkerError::Changed(stocked.name.clone()));
            }
            scratch.keep(&bundle).map_err(WorkerError::Scratch)?;
        }
        // The old process would keep the networks of the old folder on the device.
        (self.scratch, self.runner) = (scratch, new_runner(self.printed.clone()));
        Ok(())
    }

    /// After a crash this gives the known answers again, so a broken device takes no more jobs.
    fn reload(&mut self) -> Result<(), String> {
        for LoadedBundle { sha256, name, .. } in &self.bundles {
            (self.runner.load(&self.scratch.bundle(*sha256), self.config.engine))
                .map_err(|error| format!("bundle {name} does not load: {error}"))?;
        }
        Ok(())
    }

    /// Asks each bundle's queue in turn.
    fn next_attempt(&mut self) -> Result<Option<Attempt>, BrokerError> {
        let broker = &self.heartbeat.link.broker;
        if self.queues.is_empty() {
            let queues = self.bundles.iter().map(|bundle| broker.queue(bundle.sha256));
            self.queues = queues.collect::<Result<_, _>>()?;
        }
        self.heartbeat.be_ready();
        for _ in 0..self.queues.len() {
            self.queues.rotate_left(1);
            if let Some(ticket) =
                self.queues.first().map(|it| broker.take(it)).transpose()?.flatten()
            {
                return Ok(Some(Attempt::new(ticket)));
            }
        }
        Ok(None)
    }
}

fn new_runner(printed: Arc<Mutex<Vec<String>>>) -> Runner {
    Runner::new(FIRST_STALL_LIMIT).printing_to(move |line| {
        let mut lines = printed.lock();
        if lines.len() < PRINTED_LINES_KEPT {
            lines.push(line);
        }
    })
}

/// Dropping it hands back the job in hand, and stops the worker.
pub struct Running {
    heartbeat: Arc<Heartbeat>,
    thread: JoinHandle<()>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.heartbeat.stop();
        let asked = Instant::now();
        while !self.thread.is_finished() && asked.elapsed() < STOPPING_LIMIT {
            thread::sleep(Duration::from_millis(5));
        }
        self.heartbeat.announce_exit();
        tracing::info!("stopped");
    }
}
