//! Uploads jobs to the store. Downloads the answers, checks them and enters them.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::Instant;

use fimbria_formats::dicom::Sha256;
use fimbria_formats::disk;
use fimbria_formats::findings::Outcome;
use fimbria_ledger::Result;
use fimbria_lifecycle::{AnalysisRetries, Failure, back_off};
use fimbria_pipeline::job::Job;
use fimbria_pipeline::runner::{self, RunError};
use uuid::Uuid;

use super::leases::{Delivered, Stage};
use super::{History, Part, Remote};
use crate::cluster::parcel::{self, Label, ParcelError};
use crate::cluster::{Answer, Ending, Order};
use crate::config::Name;
use crate::schedule::prepared_job::{PreparedJob, failure};
use crate::threads::contain;

/// For so many leases an answer waits for the store to come back. Then the job is done again.
const LEASES_TO_WAIT: u32 = 4;

/// Why an offer ends with no result.
enum Setback {
    /// It costs the job no try.
    Store(String),
    Run(RunError),
}

impl From<ParcelError> for Setback {
    fn from(error: ParcelError) -> Self {
        match error {
            ParcelError::Store(error) => Self::Store(error.to_string()),
            ParcelError::Fault(error) => fault(error),
            ParcelError::CalledOff => Self::Run(RunError::CalledOff),
        }
    }
}

fn fault(error: impl ToString) -> Setback {
    Setback::Run(RunError::Fault(error.to_string()))
}

pub fn upload_next(remote: &Remote) -> Result<()> {
    let Some(offer) = remote.to_upload.next() else { return Ok(()) };
    let Some(prepared) = remote.leases().offers.get(&offer).map(|it| it.job.clone()) else {
        return Ok(());
    };
    match contained(|| upload(remote, offer, &prepared)) {
        Ok(order) => {
            if let Some(offered) = remote.leases().offers.get_mut(&offer) {
                offered.stage = Stage::Open { order, published: None };
            }
            remote.to_publish.put(());
            Ok(())
        }
        Err(setback) => conclude(remote, offer, &prepared, Err(setback), None),
    }
}

/// A file that has left the spool is left out, so that the analysis meets what it would meet here.
fn upload(remote: &Remote, offer: Uuid, prepared: &PreparedJob) -> Result<Sha256, Setback> {
    let files = prepared.job.inputs.iter().enumerate();
    let files = files.map(|(number, input)| (number.to_string(), input.instance.path.clone()));
    let files: Vec<_> = files.filter(|(_, path)| !matches!(path.try_exists(), Ok(false))).collect();
    let order = Order { job: prepared.job.clone(), stall_limit: remote.stall_limit };
    let (place, mut watcher) = (remote.prefix().of(offer).order(), |_, _| is_wanted(remote, offer));
    let sent = parcel::send(&remote.link.store, &place, order, &files, &mut watcher);
    if let Err(ParcelError::Store(error)) = &sent {
        remote.note(Part::Store, Err(error));
    }
    Ok(sent?)
}

pub fn download_next(remote: &Remote) -> Result<()> {
    let Some(delivered) = remote.to_download.next() else { return Ok(()) };
    let Delivered { offer, worker, .. } = &delivered;
    let Some(prepared) = remote.leases().offers.get(offer).map(|it| it.job.clone()) else {
        return Ok(());
    };
    let since = Instant::now();
    let ended = match &delivered.answer {
        Err(problem) => Err(Setback::Store(format!("worker {worker} was failed by {problem}"))),
        Ok(answer) => loop {
            match contained(|| download(remote, &delivered, *answer, &prepared)) {
                Err(Setback::Store(_))
                    if since.elapsed() < LEASES_TO_WAIT * remote.lease
                        && is_wanted(remote, *offer)
                        && !remote.note(Part::Store, remote.link.store.probe()) =>
                {
                    std::thread::sleep(remote.beat());
                }
                ended => break ended,
            }
        },
    };
    conclude(remote, *offer, &prepared, ended, Some(worker))
}

fn download(
    remote: &Remote,
    delivered: &Delivered,
    sha256: Sha256,
    prepared: &PreparedJob,
) -> Result<(), Setback> {
    let Delivered { offer, attempt, worker, order, .. } = delivered;
    let (store, place) = (&remote.link.store, remote.prefix().of(*offer).of(*attempt));
    let label = Label::<Answer>::fetch(store, &place, sha256)?;
    label.value.printed.iter().for_each(|line| runner::log_line(line));
    if label.value.order != *order {
        return Err(fault(format!("worker {worker} answered another job")));
    } else if let Ending::Failed(error) = label.value.ending {
        return Err(Setback::Run(error));
    }

    let scratch = remote.ledger.folder.scratch_folder().map_err(fault)?;
    let folder = scratch.path().join("results");
    fs::create_dir(&folder).map_err(fault)?;
    let create = |name: &str| File::create_new(folder.join(name));
    label.unpack(store, &place, create, &mut |_, _| is_wanted(remote, *offer))?;
    let outcome = adopt(&prepared.job, &folder)
        .map_err(|error| fault(format!("the results of worker {worker} are unusable: {error}")))?;
    prepared.finish(&remote.ledger, &outcome, &folder, Some(&worker.to_string())).map_err(fault)
}

/// Checks that the folder holds this job's results, and makes them what they would be if the job
/// had run here: synced, and with the spool's paths.
fn adopt(job: &Job, folder: &Path) -> io::Result<Outcome> {
    let mut outcome = Outcome::read(folder)?;
    let provenance = &mut outcome.provenance;
    let other = || io::Error::other("they are not this job's");
    if (provenance.model.sha256, provenance.created, provenance.sources.len())
        != (job.bundle_sha256, job.time, job.inputs.len())
    {
        return Err(other());
    }
    for source in &mut provenance.sources {
        let mut instances = job.inputs.iter().map(|input| &input.instance);
        let instance = instances
            .find(|it| it.header.sop_instance_uid == source.sop_instance_uid)
            .ok_or_else(other)?;
        source.path = instance.path.to_string_lossy().into();
    }
    // Only a name that the folder lists is sure not to lead out of it.
    let names = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name()));
    let names: Vec<_> = names.collect::<io::Result<_>>()?;
    if let Some(file) = outcome.files.iter().find(|file| !names.iter().any(|it| *it == *file.name))
    {
        return Err(io::Error::other(format!("{} is missing", file.name)));
    }
    names.iter().try_for_each(|name| disk::sync(&folder.join(name)))?;
    outcome.write(folder)?;
    Ok(outcome)
}

/// The offer is closed only once the ledger knows, or the job would be offered again meanwhile.
fn conclude(
    remote: &Remote,
    offer: Uuid,
    prepared: &PreparedJob,
    ended: Result<(), Setback>,
    worker: Option<&Name>,
) -> Result<()> {
    let entered = ended.or_else(|setback| {
        let failure = note_setback(remote, prepared, setback, worker);
        remote.ledger.write_quietly(|tx| remote.report_lost_workers(tx, offer, prepared))?;
        prepared.fail(&remote.ledger, failure, worker.map(Name::to_string).as_deref())
    });
    remote.close(offer);
    entered
}

/// Remembers where the job has failed, so that it goes to another worker next.
fn note_setback(
    remote: &Remote,
    prepared: &PreparedJob,
    setback: Setback,
    worker: Option<&Name>,
) -> Failure {
    let mut histories = remote.histories.lock();
    let History { failed_on, delays } = histories.entry(prepared.record.id).or_default();
    if !matches!(setback, Setback::Run(RunError::CalledOff)) {
        failed_on.extend(worker.cloned());
    }
    match setback {
        Setback::Run(error) => failure(&error),
        Setback::Store(note) => {
            tracing::warn!(
                slide = prepared.slide.0,
                job = prepared.record.id.0,
                reason = note,
                "job put off"
            );
            *delays = delays.saturating_add(1);
            let pause = back_off(*delays, remote.lease / 3, AnalysisRetries::LONGEST_PAUSE);
            Failure::PutOff { note, pause }
        }
    }
}

fn is_wanted(remote: &Remote, offer: Uuid) -> bool {
    !remote.signals.is_stopping() && remote.leases().offers.contains_key(&offer)
}

/// A panic must not leave the offer open for ever.
fn contained<T>(work: impl FnOnce() -> Result<T, Setback>) -> Result<T, Setback> {
    contain(|| Ok::<_, String>(work())).map_err(fault)?
}
