//! One try at one job: ask its node, fetch, analyse, upload, and tell the node.

use std::path::{Path, PathBuf};
use std::time::Instant;
use std::{fs, io, mem};

use fimbria_formats::dicom::Sha256;
use fimbria_pipeline::runner::{RunError, Step};
use uuid::Uuid;

use super::Worker;
use super::heartbeat::Heartbeat;
use crate::cluster::parcel::{self, Label, ParcelError};
use crate::cluster::{
    self, Answer, Ending, Order, Place, Reply, Ruling, StoreError, Ticket, Update,
};

const FETCHING: &str = "fetching";
const UPLOADING: &str = "uploading";
const CRASH: &str = "its last analysis crashed or hung";
const FAULT: &str = "its last job met a fault of the machine, which the node's log names";

#[derive(Clone)]
pub struct Attempt {
    pub id: Uuid,
    pub ticket: Ticket,
}

/// What an attempt says of the worker itself.
pub enum Aftermath {
    Finished,
    Nothing,
    Setback(String),
}

/// Why there are no results.
enum Obstacle {
    Store(StoreError),
    /// Only the kind, since it goes through the broker.
    Scratch(io::ErrorKind),
    Run(RunError),
}

impl From<ParcelError> for Obstacle {
    fn from(error: ParcelError) -> Self {
        match error {
            ParcelError::Store(error) => Self::Store(error),
            ParcelError::Fault(error) => error.into(),
            ParcelError::CalledOff => Self::Run(RunError::CalledOff),
        }
    }
}

impl From<io::Error> for Obstacle {
    fn from(error: io::Error) -> Self {
        Self::Scratch(error.kind())
    }
}

impl Attempt {
    pub fn new(ticket: Ticket) -> Self {
        Self { id: Uuid::new_v4(), ticket }
    }

    pub fn run(&self, worker: &mut Worker) -> Aftermath {
        let (heartbeat, offer) = (worker.heartbeat.clone(), self.ticket.offer);
        let broker = &heartbeat.link.broker;
        match heartbeat.report(self, Update::Taking) {
            Ok(Reply::Ruled(Ruling::Go)) => {}
            Ok(Reply::Ruled(Ruling::Wait)) | Err(_) => {
                broker.put_back(&self.ticket, Some(cluster::beat(offer.lease)));
                return Aftermath::Nothing;
            }
            // A node that is away offers again what it wants, once it is back.
            Ok(Reply::Ruled(Ruling::Drop) | Reply::Absent | Reply::Silent) => {
                broker.remove(&self.ticket);
                return Aftermath::Nothing;
            }
        }
        tracing::info!(offer = %offer.id, "job taken");
        // What an earlier job left may be about another node's patient.
        worker.printed.lock().clear();
        heartbeat.hold(self, step(FETCHING, 0, 1));

        let (is_accepted, aftermath) = match self.answer(worker) {
            Ok((sha256, aftermath)) => (self.tell(&heartbeat, Update::Answered(sha256)), aftermath),
            Err(Obstacle::Store(error)) => (false, self.hand_back(&heartbeat, error.to_string())),
            Err(Obstacle::Scratch(kind)) => {
                (false, self.hand_back(&heartbeat, format!("its scratch_dir: {kind}")))
            }
            Err(Obstacle::Run(_)) => (false, Aftermath::Nothing),
        };
        let is_finished = is_accepted && matches!(aftermath, Aftermath::Finished);
        heartbeat.let_go(is_finished);
        if !is_accepted && heartbeat.is_stopping() {
            self.release(&heartbeat);
        } else {
            broker.remove(&self.ticket);
        }
        let ending = match (is_finished, is_accepted) {
            (true, _) => "job finished",
            (false, true) => "job failed; its node's log says why",
            (false, false) => "job given up",
        };
        tracing::info!(offer = %offer.id, "{ending}");
        if !is_accepted {
            // If this fails too, the node's next sweep finds what is left.
            let _ = heartbeat.link.store.remove(&self.place(&heartbeat).of(self.id));
        }
        aftermath
    }

    /// Lets another worker have the job at once.
    pub fn release(&self, heartbeat: &Heartbeat) {
        let _ = heartbeat.report(self, Update::Released);
        heartbeat.link.broker.put_back(&self.ticket, None);
    }

    /// For trouble that is not the slide's, and so costs it no try.
    fn hand_back(&self, heartbeat: &Heartbeat, trouble: String) -> Aftermath {
        self.tell(heartbeat, Update::Returned(trouble.clone()));
        Aftermath::Setback(trouble)
    }

    /// Puts results or a failure in the store, and returns their parcel's hash.
    fn answer(&self, worker: &mut Worker) -> Result<(Sha256, Aftermath), Obstacle> {
        let error = match self.analyse(worker) {
            Ok(sha256) => return Ok((sha256, Aftermath::Finished)),
            // A service manager signals the child as well.
            Err(Obstacle::Run(error)) if worker.heartbeat.tick(None) => error,
            Err(error) => return Err(error),
        };
        let aftermath = match error {
            RunError::Fault(_) => Aftermath::Setback(FAULT.into()),
            _ => Aftermath::Setback(CRASH.into()),
        };
        Ok((self.upload(worker, Ending::Failed(error), &[])?, aftermath))
    }

    fn analyse(&self, worker: &mut Worker) -> Result<Sha256, Obstacle> {
        let heartbeat = worker.heartbeat.clone();
        let (store, place) = (&heartbeat.link.store, self.place(&heartbeat).order());
        let label = match Label::<Order>::fetch(store, &place, self.ticket.offer.order) {
            Err(ParcelError::Fault(error)) => {
                let fault = RunError::Fault(format!("the worker can't read the job: {error}"));
                return Err(Obstacle::Run(fault));
            }
            label => label?,
        };
        let mut folder = worker.scratch.job_folder()?;
        let mut watcher = |done, total| heartbeat.tick(Some(step(FETCHING, done, total)));
        label.unpack(store, &place, |name| folder.create_input(name), &mut watcher)?;

        let Order { mut job, stall_limit } = label.value;
        for (number, input) in job.inputs.iter_mut().enumerate() {
            input.instance.path = folder.input(&number.to_string());
        }
        job.bundle = worker.scratch.bundle(job.bundle_sha256);
        job.settings = worker.config.engine;
        worker.runner.stall_limit = stall_limit;
        let ran = worker.runner.run(&job, &folder.results(), &mut |step| heartbeat.tick(step));
        // The analysis would blame the slide for an input that was deleted under it.
        folder.probe()?;
        if let Err(error) = ran {
            worker.scratch.probe()?;
            return Err(error.lack_of_room().map_or(Obstacle::Run(error), Obstacle::from));
        }
        self.upload(worker, Ending::Finished, &files_in(&folder.results())?)
    }

    fn upload(
        &self,
        worker: &Worker,
        ending: Ending,
        files: &[(String, PathBuf)],
    ) -> Result<Sha256, Obstacle> {
        let (heartbeat, printed) = (&worker.heartbeat, mem::take(&mut *worker.printed.lock()));
        let answer = Answer { order: self.ticket.offer.order, ending, printed };
        let mut watcher = |done, total| heartbeat.tick(Some(step(UPLOADING, done, total)));
        let place = self.place(heartbeat).of(self.id);
        // An analysis is worth waiting a little for the store.
        let (lease, since) = (self.ticket.offer.lease, Instant::now());
        loop {
            match parcel::send(&heartbeat.link.store, &place, &answer, files, &mut watcher) {
                Err(ParcelError::Store(_))
                    if since.elapsed() < 2 * lease && heartbeat.tick(None) =>
                {
                    heartbeat.sleep(cluster::beat(lease));
                }
                sent => return Ok(sent?),
            }
        }
    }

    /// Returns whether the node has taken the update. The broker is waited for however long it is
    /// away, the node for a lease.
    fn tell(&self, heartbeat: &Heartbeat, update: Update) -> bool {
        let (lease, mut since) = (self.ticket.offer.lease, Instant::now());
        loop {
            match heartbeat.report(self, update.clone()) {
                Ok(Reply::Ruled(ruling)) => return ruling == Ruling::Go,
                Ok(_) if since.elapsed() > lease => return false,
                Ok(_) => {}
                Err(_) => since = Instant::now(),
            }
            if heartbeat.is_stopping() {
                return false;
            }
            heartbeat.tick(None);
            heartbeat.sleep(cluster::beat(lease));
        }
    }

    fn place(&self, heartbeat: &Heartbeat) -> Place {
        heartbeat.link.store.prefix(self.ticket.offer.node).of(self.ticket.offer.id)
    }
}

fn step(name: &str, done: u64, total: u64) -> Step {
    Step { name: name.into(), done, total }
}

fn files_in(folder: &Path) -> io::Result<Vec<(String, PathBuf)>> {
    let named = |entry: fs::DirEntry| (entry.file_name().to_string_lossy().into(), entry.path());
    fs::read_dir(folder)?.map(|entry| entry.map(named)).collect()
}
