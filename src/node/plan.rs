//! Applies the rules to one waiting slide: it ends up with jobs, held, unrouted, or waiting on.

use std::time::Duration;

use fimbria_formats::slide::{Slide, Wholeness, patients_agree};

use super::grouping::{self, Occasion, is_level};
use super::rules::calm::{Readiness, Wait};
use super::rules::choice;
use super::rules::results::{self, Need};
use super::rules::routing::{self, Facts, Wanted};
use super::shared::Shared;
use super::{outlines, recovery};
use crate::config::Destination;
use crate::ledger::{Cause, Event, EventKind, Inputs, InstanceRecord, Result, SlideId};
use crate::ledger::{SlideState, Task, Tx};

const PATIENTS_DISAGREE: &str =
    "Its instances disagree on the patient. Correct them in the archive, and send them again.";
const PIXELS_DELETED: &str =
    "It needs a new analysis, but its pixels have been deleted. Send the whole slide again.";
const FLAG_NOT_MOVED: &str = "Its details were corrected, but the new analysis did not confirm \
     the flag, which stands under the old details. Look at the slide, then rerun or dismiss it.";
const BUNDLE_LOST: &str = "Its report from before the restore is by a version of the bundle that \
     the node no longer has. Put that into service and retry, or rerun it with today's.";

/// How one bundle stands with the slide.
enum Standing {
    /// No route names it any more, and it has made nothing.
    Dropped,
    Settled,
    Waiting(Wait),
    Held(String),
}

struct Plan<'a> {
    shared: &'a Shared,
    tx: &'a Tx<'a>,
    id: SlideId,
    slide: &'a Slide,
    records: &'a [InstanceRecord],
    calm: Duration,
    has_route: bool,
    is_whole: bool,
}

/// `calm` is how long nothing new has come. Returns the calm that is needed, if that is more.
pub fn slide(
    shared: &Shared,
    tx: &Tx<'_>,
    id: SlideId,
    calm: Duration,
) -> Result<Option<Duration>> {
    let records = tx.instances_of(id)?;
    if records.iter().any(|record| record.revision > 0) && regroup(tx, id, Occasion::Correction)? {
        return Ok(None);
    }
    let groups = grouping::slides(tx, &records);
    let is_whole = groups.iter().flat_map(Slide::levels).all(|it| it.wholeness == Wholeness::Whole);
    tx.set_slide_whole(id, is_whole)?;
    if !patients_agree(records.iter().map(InstanceRecord::header)) {
        return set_aside(tx, id, SlideState::Held, PATIENTS_DISAGREE);
    }
    let [slide] = groups.as_slice() else { return split(shared, tx, id, calm) };
    tx.describe_slide(id, slide.header())?;
    let facts = Facts::of(slide.instances().iter().map(|it| &it.header), tx.origins_of(id)?);
    let wanted = routing::wanted(&shared.shelf.routes, &facts);
    let mut plan = Plan {
        shared,
        tx,
        id,
        slide,
        records: &records,
        calm,
        has_route: wanted.is_ok(),
        is_whole,
    };

    let (mut is_owed, mut waits, mut held) = (false, Vec::new(), None);
    let mut pairs = routing::pair(tx.tasks_of(id)?, wanted.clone().unwrap_or_default());
    // A bundle that has taken another's place runs on that one's slides only if it is asked to.
    let in_service = shared.shelf.in_service();
    for (task, _) in pairs.clone().into_iter().filter(|(_, wanted)| wanted.is_none()) {
        let is_replaced =
            |it: &Task| !it.is_trial() && !it.rerun && !in_service.contains(&it.bundle_sha256);
        if let Some(task) = task.filter(is_replaced)
            && !tx.jobs_of(task.id)?.is_empty()
        {
            let lost = tx.lost_reports_on(id)?;
            let has_run = |it: &Wanted| lost.iter().any(|lost| lost.bundle_name == it.bundle_name);
            pairs.retain(|(task, wanted)| task.is_some() || wanted.as_ref().is_some_and(has_run));
        }
    }
    for (task, wanted) in pairs {
        match plan.bundle(task, wanted)? {
            Standing::Dropped => continue,
            Standing::Settled => {}
            Standing::Waiting(wait) => waits.push(wait),
            Standing::Held(reason) => held = Some(reason),
        }
        is_owed = true;
    }
    tx.set_slide_whole(id, plan.is_whole)?;

    if let Some(wait) = waits.into_iter().min() {
        return keep_waiting(tx, id, wait);
    }
    match (held, wanted) {
        (Some(reason), _) => set_aside(tx, id, SlideState::Held, &reason),
        (None, Err(reason)) if !is_owed => set_aside(tx, id, SlideState::Unrouted, &reason),
        _ => tx.set_slide_state(id, SlideState::Routed, None).map(|()| None),
    }
}

/// A correction of the study, series or container has reached only some of the slide's instances.
/// Analysed now, the others would get a result of their own under the old details.
fn split(shared: &Shared, tx: &Tx<'_>, id: SlideId, calm: Duration) -> Result<Option<Duration>> {
    let deadline = shared.config.dicom.deadline;
    if calm < deadline {
        let reason = "Only some of its instances have been corrected.".into();
        return keep_waiting(tx, id, Wait { calm: deadline, reason });
    }
    if !regroup(tx, id, Occasion::Deadline)? {
        return set_aside(tx, id, SlideState::Held, "Its instances are not one slide.");
    }
    Ok(None)
}

/// Returns whether that is news for the slide, which is then looked at afresh.
fn regroup(tx: &Tx<'_>, id: SlideId, occasion: Occasion<'_>) -> Result<bool> {
    let revision = || tx.slide(id).map(|slide| slide.map(|slide| slide.revision));
    let before = revision()?;
    grouping::regroup(tx, id, occasion)?;
    Ok(revision()? != before)
}

fn keep_waiting(tx: &Tx<'_>, id: SlideId, Wait { calm, reason }: Wait) -> Result<Option<Duration>> {
    let reason = format!("Waits for {} s without news. {reason}", calm.as_secs_f64());
    tracing::info!(slide = id.0, reason, "waiting");
    tx.set_slide_state(id, SlideState::Waiting, Some(&reason)).map(|()| Some(calm))
}

fn set_aside(
    tx: &Tx<'_>,
    id: SlideId,
    state: SlideState,
    reason: &str,
) -> Result<Option<Duration>> {
    tracing::warn!(slide = id.0, reason, "{}", state.word());
    let kind = if state == SlideState::Held { EventKind::Held } else { EventKind::Unrouted };
    tx.audit(Event::about(id, kind, reason))?;
    tx.set_slide_state(id, state, Some(reason)).map(|()| None)
}

impl Plan<'_> {
    fn bundle(&mut self, task: Option<Task>, wanted: Option<Wanted>) -> Result<Standing> {
        let tx = self.tx;
        let mut task = match (task, &wanted) {
            (Some(task), _) => task,
            (None, Some(wanted)) => tx.add_task(self.id, wanted.bundle_sha256)?,
            (None, None) => return Ok(Standing::Dropped),
        };
        let jobs = tx.jobs_of(task.id)?;
        match wanted {
            Some(wanted) => self.follow(&mut task, wanted, jobs.is_empty()),
            None if jobs.is_empty() => return Ok(Standing::Dropped),
            // A re-run is for the bundles that have taken this one's place.
            None => task.rerun &= !self.has_route,
        }
        // A slide stays with the version that made its current report, in the ledger or not.
        if let Some(lost) = recovery::standing_lost_report(tx, &task)?.filter(|_| !task.rerun) {
            if self.shared.shelf.manifest(lost.bundle_sha256).is_err() {
                return Ok(Standing::Held(BUNDLE_LOST.into()));
            }
            task.bundle_sha256 = lost.bundle_sha256;
        }
        tx.save_task(&task)?;
        outlines::follow_finest_level(tx, &task)?;

        let manifest = match self.shared.shelf.manifest(task.bundle_sha256) {
            Ok(manifest) => manifest,
            Err(error) => return Ok(Standing::Held(format!("{error}. Rerun the slide."))),
        };
        let readiness =
            Readiness::of(self.slide, manifest.stages.iter().map(|stage| stage.spacing_um));
        self.is_whole &= readiness.is_provably_whole();

        match results::need(&jobs, task.rerun, &self.present()) {
            Need::Job(cause, inputs) => self.queue(&task, cause, &inputs, &readiness),
            Need::Operator => Ok(Standing::Held(FLAG_NOT_MOVED.into())),
            Need::Nothing => {
                if jobs.iter().all(|job| !job.state.is_unfinished()) {
                    owe_current(tx, &self.shared.config.destinations, &task)?;
                }
                Ok(Standing::Settled)
            }
        }
    }

    /// Brings a task in line with its routes. Its pin moves only if no result rests on it.
    fn follow(&self, task: &mut Task, wanted: Wanted, is_fresh: bool) {
        if is_fresh || task.rerun {
            task.bundle_sha256 = wanted.bundle_sha256;
        }
        task.priority = wanted.priority;
        task.destinations
            .retain(|name| !is_fresh && self.shared.config.destination(name).is_some());
        task.destinations.extend(wanted.destinations);
    }

    /// A thumbnail changes no result, unless it is all that names the patient.
    fn present(&self) -> Inputs {
        let has_level = self.records.iter().any(is_level);
        let levels = self.records.iter().filter(|record| !has_level || is_level(record));
        levels.map(|record| (record.id, record.revision)).collect()
    }

    fn queue(
        &self,
        task: &Task,
        cause: Cause,
        inputs: &Inputs,
        readiness: &Readiness,
    ) -> Result<Standing> {
        let timers = &self.shared.config.dicom;
        let is_deleted = self.records.iter().any(|it| inputs.contains_key(&it.id) && !it.spooled);
        let identity = &self.slide.header().identity;
        let is_half_corrected = cause == Cause::Correction
            && self.records.iter().any(|it| is_level(it) && it.header().identity != *identity);
        let mut wait = readiness.wait(timers);
        if is_half_corrected {
            wait =
                wait.max(Wait { calm: timers.quiet, reason: "More corrections may come.".into() });
        }
        if is_deleted {
            return Ok(Standing::Held(PIXELS_DELETED.into()));
        } else if self.calm < wait.calm && !task.rerun {
            return Ok(Standing::Waiting(wait));
        }
        let job = self.tx.add_job(task, cause, inputs)?;
        tracing::info!(slide = self.id.0, job = job.0, cause = cause.word(), "queued");
        Ok(Standing::Settled)
    }
}

/// Puts the task's current result in the outbox of each destination that has not had it.
pub fn owe_current(tx: &Tx<'_>, destinations: &[Destination], task: &Task) -> Result<()> {
    let Some(job) = tx.current_job(task.id)? else { return Ok(()) };
    let Some(summary) = &job.summary else { return Ok(()) };
    task.destinations.iter().try_for_each(|name| {
        let destination = destinations.iter().find(|destination| destination.name == *name);
        tx.owe(job.id, &choice::files(destination, &summary.files), name)
    })
}
