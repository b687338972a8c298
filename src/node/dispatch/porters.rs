//! Packers put jobs in the store. Collectors fetch the answers, check them and enter them.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::Instant;

use fimbria_formats::dicom::Sha256;
use fimbria_formats::disk;
use fimbria_formats::findings::Outcome;
use fimbria_pipeline::job::Job;
use fimbria_pipeline::runner::{self, RunError};
use uuid::Uuid;

use super::board::{Delivered, Stage};
use super::{Dispatch, History, Part};
use crate::cluster::parcel::{self, Label, ParcelError};
use crate::cluster::{Answer, Ending, Order};
use crate::config::Name;
use crate::ledger::{Failures, Result};
use crate::node::claim::Claim;
use crate::node::rules::retry;
use crate::node::shared::{Shared, contain};

/// For so many leases an answer waits for the store to come back. Then the job is done again.
const LEASES_OF_PATIENCE: u32 = 4;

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

pub fn pack_next(dispatch: &Dispatch, shared: &Shared) -> Result<()> {
    let Some(offer) = dispatch.for_packers.next() else { return Ok(()) };
    let Some(claim) = dispatch.board().offers.get(&offer).map(|it| it.job.clone()) else {
        return Ok(());
    };
    let losses = claim.record.failures.interruptions;
    let ended = if retry::endangers_workers(losses) {
        let reason = format!("A worker was lost {losses} times while it analysed this slide.");
        claim.report_not_assessed(shared, &reason).map_err(fault)
    } else {
        match contained(|| pack(dispatch, shared, offer, &claim)) {
            Ok(order) => {
                if let Some(offered) = dispatch.board().offers.get_mut(&offer) {
                    offered.stage = Stage::Open { order, published: None };
                }
                dispatch.for_tender.put(());
                return Ok(());
            }
            Err(setback) => Err(setback),
        }
    };
    conclude(dispatch, shared, offer, &claim, ended, None)
}

/// A file that has left the spool is left out, so that the analysis meets what it would meet here.
fn pack(
    dispatch: &Dispatch,
    shared: &Shared,
    offer: Uuid,
    claim: &Claim,
) -> Result<Sha256, Setback> {
    let files = claim.job.inputs.iter().enumerate();
    let files = files.map(|(number, input)| (number.to_string(), input.instance.path.clone()));
    let files: Vec<_> = files.filter(|(_, path)| !matches!(path.try_exists(), Ok(false))).collect();
    let order = Order { job: claim.job.clone(), stall_limit: shared.config.analysis.stall };
    let (place, mut watcher) =
        (dispatch.home().of(offer).order(), |_, _| is_wanted(dispatch, shared, offer));
    let sent = parcel::send(&dispatch.link.store, &place, order, &files, &mut watcher);
    if let Err(ParcelError::Store(error)) = &sent {
        dispatch.note(Part::Store, Err(error));
    }
    Ok(sent?)
}

pub fn collect_next(dispatch: &Dispatch, shared: &Shared) -> Result<()> {
    let Some(delivered) = dispatch.for_collectors.next() else { return Ok(()) };
    let Delivered { offer, worker, .. } = &delivered;
    let Some(claim) = dispatch.board().offers.get(offer).map(|it| it.job.clone()) else {
        return Ok(());
    };
    let since = Instant::now();
    let ended = match &delivered.answer {
        Err(problem) => Err(Setback::Store(format!("worker {worker} was failed by {problem}"))),
        Ok(answer) => loop {
            match contained(|| collect(dispatch, shared, &delivered, *answer, &claim)) {
                Err(Setback::Store(_))
                    if since.elapsed() < LEASES_OF_PATIENCE * dispatch.lease
                        && is_wanted(dispatch, shared, *offer)
                        && !dispatch.note(Part::Store, dispatch.link.store.probe()) =>
                {
                    std::thread::sleep(dispatch.beat());
                }
                ended => break ended,
            }
        },
    };
    conclude(dispatch, shared, *offer, &claim, ended, Some(worker))
}

fn collect(
    dispatch: &Dispatch,
    shared: &Shared,
    delivered: &Delivered,
    sha256: Sha256,
    claim: &Claim,
) -> Result<(), Setback> {
    let Delivered { offer, attempt, worker, order, .. } = delivered;
    let (store, place) = (&dispatch.link.store, dispatch.home().of(*offer).of(*attempt));
    let label = Label::<Answer>::fetch(store, &place, sha256)?;
    label.value.printed.iter().for_each(|line| runner::log_line(line));
    if label.value.order != *order {
        return Err(fault(format!("worker {worker} answered another job")));
    } else if let Ending::Failed(error) = label.value.ending {
        return Err(Setback::Run(error));
    }

    let scratch = shared.folder.scratch_folder().map_err(fault)?;
    let folder = scratch.path().join("results");
    fs::create_dir(&folder).map_err(fault)?;
    let create = |name: &str| File::create_new(folder.join(name));
    label.unpack(store, &place, create, &mut |_, _| is_wanted(dispatch, shared, *offer))?;
    let outcome = adopt(&claim.job, &folder)
        .map_err(|error| fault(format!("the results of worker {worker} are unusable: {error}")))?;
    claim.keep(shared, &outcome, &folder, Some(&worker.to_string())).map_err(fault)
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
    dispatch: &Dispatch,
    shared: &Shared,
    offer: Uuid,
    claim: &Claim,
    ended: Result<(), Setback>,
    worker: Option<&Name>,
) -> Result<()> {
    let lost = dispatch.board().offers.get(&offer).map_or(0, |it| it.lost_workers().count());
    let interruptions = claim.record.failures.interruptions.saturating_add(lost as u32);
    let (id, failures) = (claim.record.id, Failures { interruptions, ..claim.record.failures });
    let entered = match ended {
        Ok(()) | Err(Setback::Run(RunError::CalledOff)) => Ok(()),
        Err(Setback::Run(error)) => {
            dispatch.histories.lock().entry(id).or_default().failed_on.extend(worker.cloned());
            claim.fail(shared, failures, &error, worker.map(Name::to_string).as_deref())
        }
        Err(Setback::Store(note)) => {
            tracing::warn!(slide = claim.slide.0, job = id.0, reason = note, "job put off");
            let pause = {
                let mut histories = dispatch.histories.lock();
                let History { failed_on, delays } = histories.entry(id).or_default();
                failed_on.extend(worker.cloned());
                *delays = delays.saturating_add(1);
                retry::back_off(*delays, dispatch.lease / 3, retry::LONGEST_ANALYSIS_PAUSE)
            };
            shared.write(|tx| tx.requeue_job(id, failures, tx.now.plus(pause), Some(&note)))
        }
    };
    dispatch.close(offer);
    entered
}

fn is_wanted(dispatch: &Dispatch, shared: &Shared, offer: Uuid) -> bool {
    !shared.is_stopping() && dispatch.board().offers.contains_key(&offer)
}

/// A panic must not leave the offer open for ever.
fn contained<T>(work: impl FnOnce() -> Result<T, Setback>) -> Result<T, Setback> {
    contain(|| Ok::<_, String>(work())).map_err(fault)?
}
