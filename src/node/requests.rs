//! What an operator can ask for. Each request only writes to the ledger: a running node acts on it
//! within a second, and a stopped one when it starts.

use fimbria_formats::findings::Verdict;

use super::grouping::is_level;
use super::plan;
use super::rules::choice;
use crate::config::Config;
use crate::ledger::{Delivery, DeliveryState, Event, EventKind, JobState, LedgerError, SlideId};
use crate::ledger::{Outage, SlideState, Task, Tx};

#[derive(Clone, Debug)]
pub enum Request {
    /// Whatever has failed: routing, the analysis or a delivery.
    Retry,
    /// A new result, from the bundles that the routes name now.
    Rerun,
    /// The stored results again, to their destinations or to this one.
    Resend { to: Option<String> },
    /// Gives up what is still owed, so that the pixels can expire.
    Dismiss,
}

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    #[error("there is no slide {0}. `fimbria slides list` shows their numbers")]
    NoSuchSlide(SlideId),
    #[error("slide {0}: {1}")]
    Pointless(SlideId, &'static str),
}

const NO_PIXELS: &str = "its pixels have been deleted. Send the slide again first";

/// Returns a sentence on what will happen.
pub fn apply(
    tx: &Tx<'_>,
    config: &Config,
    id: SlideId,
    request: &Request,
    user: &str,
) -> Result<String, RequestError> {
    let state = tx.slide(id)?.ok_or(RequestError::NoSuchSlide(id))?.state;
    let (kind, detail) = match request {
        Request::Retry => (EventKind::RetryAsked, retry(tx, id, state)?),
        Request::Rerun => (EventKind::RerunAsked, rerun(tx, id)?),
        Request::Resend { to } => {
            (EventKind::ResendAsked, resend(tx, config, id, state, to.as_deref())?)
        }
        Request::Dismiss => (EventKind::Dismissed, dismiss(tx, id)?),
    };
    tx.touch_slide(id)?;
    tx.audit(Event { user: Some(user.into()), ..Event::about(id, kind, &detail) })?;
    Ok(detail)
}

/// Ends the pause of a destination that is down. Returns whether it was.
pub fn retry_destination(tx: &Tx<'_>, name: &str, user: &str) -> Result<bool, LedgerError> {
    let Some(outage) = tx.outage(name)? else { return Ok(false) };
    tx.save_outage(name, &Outage { not_before: tx.now, ..outage })?;
    let event =
        Event::new(EventKind::RetryAsked, format!("To be tried again: destination {name}."));
    tx.audit(Event { user: Some(user.into()), ..event }).map(|()| true)
}

fn retry(tx: &Tx<'_>, id: SlideId, state: SlideState) -> Result<String, RequestError> {
    let routes = !matches!(state, SlideState::Routed | SlideState::Waiting);
    let (mut analyses, mut sends, mut lacks_pixels) = (false, false, false);
    for task in tx.tasks_of(id)? {
        let jobs = tx.jobs_of(task.id)?;
        let unfinished = jobs.iter().find(|job| job.state.is_unfinished());
        if let Some(job) = unfinished.filter(|job| job.note.is_some()) {
            tx.hasten_job(job.id)?;
            analyses = true;
        }
        let Some(current) = jobs.iter().find(|job| job.state == JobState::Current) else {
            continue;
        };
        let has_failed =
            |it: &Delivery| !matches!(it.state, DeliveryState::Stored | DeliveryState::Committed);
        for delivery in tx.deliveries_of(current.id)?.into_iter().filter(has_failed) {
            let keeps_state = delivery.state == DeliveryState::Uncommitted;
            let state = if keeps_state { delivery.state } else { DeliveryState::Pending };
            renew(tx, Delivery { state, ..delivery })?;
            sends = true;
        }
        let verdict = current.summary.as_ref().map(|summary| summary.verdict);
        if verdict == Some(Verdict::NotAssessed) && unfinished.is_none() {
            lacks_pixels = !has_pixels(tx, id)?;
            if !lacks_pixels {
                tx.save_task(&Task { rerun: true, ..task })?;
                tx.reopen_slide(id)?;
                analyses = true;
            }
        }
    }
    if routes {
        tx.reopen_slide(id)?;
    }
    let steps = [(routes, "routing"), (analyses, "analysis"), (sends, "delivery")];
    let steps: Vec<_> =
        steps.into_iter().filter_map(|(asked, name)| asked.then_some(name)).collect();
    if steps.is_empty() {
        let why =
            if lacks_pixels { NO_PIXELS } else { "nothing has failed. See `rerun` and `resend`" };
        return Err(RequestError::Pointless(id, why));
    }
    Ok(format!("To be tried again: {}.", steps.join(", ")))
}

fn rerun(tx: &Tx<'_>, id: SlideId) -> Result<String, RequestError> {
    if !has_pixels(tx, id)? {
        return Err(RequestError::Pointless(id, NO_PIXELS));
    }
    for task in tx.tasks_of(id)? {
        tx.save_task(&Task { rerun: true, ..task })?;
    }
    tx.cancel_unfinished_jobs(id)?;
    tx.reopen_slide(id)?;
    Ok("To be analysed again, with the bundles that its routes name now.".into())
}

fn resend(
    tx: &Tx<'_>,
    config: &Config,
    id: SlideId,
    state: SlideState,
    to: Option<&str>,
) -> Result<String, RequestError> {
    if matches!(state, SlideState::Held | SlideState::Waiting) {
        return Err(RequestError::Pointless(
            id,
            "it is held or waiting, so its results may be outdated",
        ));
    }
    let mut files = 0;
    let mut tasks = tx.tasks_of(id)?;
    // A trial's result must not stand in the archive beside that of the bundle in service.
    if !tasks.iter().all(Task::is_trial) {
        tasks.retain(|task| !task.is_trial());
    }
    for mut task in tasks {
        let Some(current) = tx.current_job(task.id)? else { continue };
        if !tx.may_leave(current.id)? {
            return Err(RequestError::Pointless(id, "its results are outdated. See `rerun`"));
        }
        let is_gone = |name: &String| config.destination(name).is_none();
        if to.is_none() && task.destinations.iter().any(is_gone) {
            return Err(RequestError::Pointless(
                id,
                "its destination is no longer configured. See --to",
            ));
        }
        task.destinations.retain(|name| !is_gone(name));
        task.destinations.extend(to.map(Into::into));
        tx.save_task(&task)?;
        plan::owe_current(tx, &config.destinations, &task)?;
        let all = current.summary.map(|summary| summary.files).unwrap_or_default();
        for delivery in tx.deliveries_of(current.id)? {
            let destination = config.destination(&delivery.destination);
            if destination.is_some_and(|it| to.is_none_or(|to| to == it.name))
                && choice::includes(destination, &all, &delivery.file)
            {
                renew(tx, Delivery { state: DeliveryState::Pending, ..delivery })?;
                files += 1;
            } else if is_gone(&delivery.destination) && delivery.state.is_under_way() {
                tx.save_delivery(&Delivery { state: DeliveryState::Cancelled, ..delivery })?;
            }
        }
    }
    if files == 0 {
        return Err(RequestError::Pointless(id, "it has no result, or no destination (see --to)"));
    }
    tx.set_slide_state(id, SlideState::Routed, None)?;
    Ok(format!("{files} files to be sent{}.", to.map(|to| format!(" to {to}")).unwrap_or_default()))
}

fn dismiss(tx: &Tx<'_>, id: SlideId) -> Result<String, RequestError> {
    let (jobs, mut files) = (tx.cancel_unfinished_jobs(id)?, 0);
    for task in tx.tasks_of(id)? {
        if let Some(current) = tx.current_job(task.id)? {
            files += tx.cancel_deliveries(current.id)?;
        }
        tx.save_task(&Task { rerun: false, ..task })?;
    }
    tx.set_slide_state(id, SlideState::Dismissed, None)?;
    Ok(format!("Dismissed, with {jobs} analyses and {files} files outstanding."))
}

/// Makes the delivery due at once, even if its destination was down at the last try.
fn renew(tx: &Tx<'_>, delivery: Delivery) -> Result<(), LedgerError> {
    if let Some(mut outage) = tx.outage(&delivery.destination)? {
        outage.not_before = tx.now;
        tx.save_outage(&delivery.destination, &outage)?;
    }
    tx.save_delivery(&Delivery {
        failures: 0,
        losses: 0,
        not_before: tx.now,
        note: None,
        ..delivery
    })
}

fn has_pixels(tx: &Tx<'_>, id: SlideId) -> Result<bool, LedgerError> {
    Ok(tx.instances_of(id)?.iter().all(|record| record.spooled || !is_level(record)))
}
