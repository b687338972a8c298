//! Storage Commitment as a user: a result is owed until its destination vouches for it.

use std::time::Duration;

use fimbria_formats::dicom::uid;
use fimbria_net::{CommitmentReport, Reference, SendError};

use super::courier::{Courier, tell};
use super::rules::retry;
use super::shared::Shared;
use super::wiring::Peer;
use crate::ledger::{Delivery, DeliveryState, EventKind, JobId, Result, Tx};

/// How long to wait for a report on the same association.
const LINGER: Duration = Duration::from_secs(1);

pub fn request(shared: &Shared, courier: &Courier, job: JobId, parcel: &[Delivery]) -> Result<()> {
    let name = courier.destination.name.as_str();
    let Peer::Dimse(peer) = &courier.peer else {
        return shared.write(|tx| tx.waive_commitment(name));
    };
    let transaction_uid = uid::random();
    // The report may come before the request returns.
    shared.write(|tx| {
        tx.open_commitment(&transaction_uid, job, name)?;
        let ask_again = tx.now.plus(shared.config.delivery.commitment);
        amend(tx, job, name, |delivery| delivery.not_before = ask_again)
    })?;

    let reference = |it: &Delivery| Reference {
        sop_class_uid: it.sop_class_uid.clone(),
        sop_instance_uid: it.sop_instance_uid.clone(),
    };
    let instances: Vec<_> = parcel.iter().map(reference).collect();
    let answer = peer.request_commitment(&transaction_uid, &instances, LINGER);
    shared.write(|tx| match &answer {
        Ok(_) => courier.record_outage(shared, tx, None),
        Err(SendError::Refused(why)) => {
            let note = format!("Storage Commitment was refused: {why}");
            if parcel.iter().any(|delivery| delivery.note.as_ref() != Some(&note)) {
                tell(
                    tx,
                    &courier.destination,
                    EventKind::CommitmentFailed,
                    &note,
                    &Vec::from_iter(parcel),
                )?;
            }
            amend(tx, job, name, |delivery| delivery.note = Some(note.clone()))
        }
        Err(error) => {
            courier.record_outage(shared, tx, Some(error))?;
            amend(tx, job, name, |delivery| delivery.not_before = tx.now)
        }
    })?;
    match answer {
        Ok(Some(report)) => record(shared, &[name], &report).map(drop),
        _ => Ok(()),
    }
}

/// Returns whether the report answers an open request to one of the destinations named.
pub fn record(shared: &Shared, from: &[&str], report: &CommitmentReport) -> Result<bool> {
    shared.write(|tx| {
        let asked = tx.commitment(&report.transaction_uid)?;
        let Some((job, name)) = asked.filter(|(_, name)| from.contains(&name.as_str())) else {
            return Ok(false);
        };
        let Some(destination) = shared.config.destination(&name) else { return Ok(false) };
        let (mut committed, mut lost) = (Vec::new(), Vec::new());
        amend(tx, job, &name, |delivery| {
            let is_it = |it: &Reference| it.sop_instance_uid == delivery.sop_instance_uid;
            if let Some((_, status)) = report.failed.iter().find(|(it, _)| is_it(it)) {
                retry::after_loss(delivery, *status, tx.now, &shared.config.delivery);
                lost.push(delivery.clone());
            } else if report.committed.iter().any(is_it) {
                (delivery.state, delivery.note) = (DeliveryState::Committed, None);
                committed.push(delivery.clone());
            }
        })?;
        tell(tx, destination, EventKind::Committed, "committed", &Vec::from_iter(&committed))?;
        for delivery in &lost {
            let note = delivery.note.as_deref().unwrap_or_default();
            tell(tx, destination, EventKind::CommitmentFailed, note, &[delivery])?;
        }
        tx.close_commitments().map(|()| true)
    })
}

/// Changes each of the job's files that the destination has yet to commit to.
fn amend(
    tx: &Tx<'_>,
    job: JobId,
    destination: &str,
    mut change: impl FnMut(&mut Delivery),
) -> Result<()> {
    for mut delivery in tx.deliveries_of(job)? {
        if delivery.destination == destination && delivery.state == DeliveryState::Uncommitted {
            change(&mut delivery);
            tx.save_delivery(&delivery)?;
        }
    }
    Ok(())
}
