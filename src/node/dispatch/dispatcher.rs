//! Keeps the ledger and the offers in step: closes those that are no longer wanted, notes which are
//! being analysed, and makes new ones.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::board::{Offered, Stage};
use super::{Dispatch, Hindrances};
use crate::ledger::{DueJob, Failures, JobId, JobState, Result, Tx};
use crate::node::claim::Claim;
use crate::node::rules::{offering, retry};
use crate::node::shared::Shared;

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub fn turn(dispatch: &Dispatch, shared: &Shared) -> Result<()> {
    dispatch.for_dispatcher.all();
    // A transaction that changes nothing writes nothing. The other threads have no need to wake.
    let (mut ledger, start) = (shared.ledger(), Instant::now());
    let claims = ledger.write(|tx| {
        follow(dispatch, tx)?;
        let chosen = choose(dispatch, shared, tx)?.into_iter();
        chosen.map(|id| Claim::new(shared, tx, tx.job(id)?)).collect::<Result<Vec<_>>>()
    })?;
    drop(ledger);
    for claim in claims {
        let offer = Uuid::new_v4();
        let failed_on =
            dispatch.histories.lock().get(&claim.record.id).map(|it| it.failed_on.clone());
        let bundle = claim.record.bundle_sha256;
        let offered = Offered::new(Arc::new(claim), bundle, failed_on.unwrap_or_default());
        dispatch.board().offers.insert(offer, offered);
        dispatch.for_packers.put(offer);
    }
    // Each turn reads the whole queue. However long that is, receiving must get the ledger too.
    std::thread::sleep((start.elapsed() * 5).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
    Ok(())
}

/// The board is read within the transaction, so that nothing a porter has entered is undone.
pub fn follow(dispatch: &Dispatch, tx: &Tx<'_>) -> Result<()> {
    let offers = Vec::from_iter(dispatch.board().offers.iter().map(|(offer, it)| {
        let lost = Vec::from_iter(it.lost_workers().map(ToString::to_string));
        (*offer, it.job.clone(), it.stage, it.holder().map(ToString::to_string), lost)
    }));
    dispatch.histories.lock().retain(|id, _| tx.job(*id).is_ok_and(|it| it.state.is_unfinished()));
    // As after a restart, which is no fault of theirs.
    for job in tx.running_jobs()? {
        if !offers.iter().any(|(_, claim, ..)| claim.record.id == job.id) {
            tx.requeue_job(job.id, job.failures, tx.now, None)?;
        }
    }
    for (offer, claim, stage, holder, lost) in offers {
        let (slide, id, record) = (claim.slide.0, claim.record.id, tx.job(claim.record.id)?);
        if !record.state.is_unfinished() {
            dispatch.close(offer);
            continue;
        } else if !matches!(stage, Stage::Open { .. }) {
            continue;
        }
        let interruptions = claim.record.failures.interruptions.saturating_add(lost.len() as u32);
        let failures = Failures { interruptions, ..record.failures };
        let state = if holder.is_some() { JobState::Running } else { JobState::Queued };
        if (state, failures) == (record.state, record.failures) {
            continue;
        }
        let note = (interruptions > record.failures.interruptions).then(|| {
            tracing::warn!(slide, job = id.0, workers = lost.join(", "), "worker lost");
            format!("a worker fell silent ({})", lost.join(", "))
        });
        tx.requeue_job(id, failures, tx.now, note.as_deref())?;
        if let Some(worker) = holder {
            tracing::info!(slide, job = id.0, worker, %offer, "analysing");
            tx.set_job_state(id, JobState::Running)?;
        } else if retry::endangers_workers(interruptions) {
            // The packer that gets it next reports it as not assessed.
            dispatch.close(offer);
        }
    }
    Ok(())
}

fn choose(dispatch: &Dispatch, shared: &Shared, tx: &Tx<'_>) -> Result<Vec<JobId>> {
    let mut due = tx.due_jobs()?;
    let bundles = due.iter().map(|job| job.bundle_sha256).chain(shared.shelf.in_service());
    Hindrances::of(dispatch, tx, bundles.collect())?.save(tx)?;

    let board = dispatch.board();
    let on_offer: BTreeSet<_> = board.offers.values().map(|it| it.job.record.id).collect();
    due.retain(|job| !on_offer.contains(&job.id));
    // These need no worker, and there may be none left.
    let given_up = |job: &mut DueJob| retry::endangers_workers(job.interruptions);
    let mut chosen: Vec<_> = due.extract_if(.., given_up).map(|job| job.id).collect();
    if board.broker_trouble.is_none() && board.store_trouble.is_none() {
        let offered: Vec<_> = board.offers.values().map(|it| it.bundle).collect();
        let workers = Vec::from_iter(board.ready_workers(Instant::now()).map(|worker| {
            worker.bundles.iter().map(|it| it.sha256).filter(|it| worker.can_run(*it)).collect()
        }));
        chosen.extend(offering::choose(&due, &offered, &workers));
    }
    Ok(chosen)
}
