//! Storage Commitment as a user: a result is owed until its destination vouches for it.

use std::time::Duration;

use fimbria_formats::dicom::uid;
use fimbria_ledger::{Result, now};
use fimbria_lifecycle::{Batch, CommitmentAnswer, Event};
use fimbria_net::{CommitmentReport, Reference, SendError};

use crate::connections::Peer;
use crate::ledger_handle::LedgerHandle;

/// How long to wait for a report on the same association.
const LINGER: Duration = Duration::from_secs(1);

/// Returns the error, if the destination is down.
pub fn request(ledger: &LedgerHandle, peer: &Peer, batch: &Batch) -> Result<Option<SendError>> {
    let (job, destination, transaction_uid) =
        (batch.job, batch.destination.as_str(), uid::random());
    // The report may come before the request returns.
    ledger.write(|tx| {
        tx.open_commitment(&transaction_uid, job, destination)?;
        tx.handle_for_job(job, Event::CommitmentAsked { job, destination }, &ledger.policy)
    })?;

    let instances = Vec::from_iter(batch.files_at(now()).map(|it| Reference {
        sop_class_uid: it.sop_class_uid.clone(),
        sop_instance_uid: it.sop_instance_uid.clone(),
    }));
    let answered = match peer {
        Peer::Dimse(peer) => peer.request_commitment(&transaction_uid, &instances, LINGER),
        Peer::Stow(_) => Err(SendError::Refused("STOW-RS has none".into())),
    };
    let (answer, problem) = match answered {
        Ok(None) => return Ok(None),
        Ok(Some(report)) => return record_report(ledger, &[destination], &report).map(|_| None),
        Err(SendError::Refused(why)) => (CommitmentAnswer::Refused(why), None),
        Err(error) => (CommitmentAnswer::Unreachable, Some(error)),
    };
    ledger
        .handle_for_job(job, Event::CommitmentAnswered { job, destination, answer })
        .map(|()| problem)
}

/// Returns whether the report answers an open request to one of the destinations named.
pub fn record_report(
    ledger: &LedgerHandle,
    from: &[&str],
    report: &CommitmentReport,
) -> Result<bool> {
    let failed =
        report.failed.iter().map(|(it, status)| (it.sop_instance_uid.clone(), status.to_string()));
    let committed = report.committed.iter().map(|it| it.sop_instance_uid.clone());
    let answer =
        CommitmentAnswer::Report { committed: committed.collect(), failed: failed.collect() };
    ledger.write(|tx| {
        let asked = tx.commitment(&report.transaction_uid)?;
        let Some((job, name)) = asked.filter(|(_, name)| from.contains(&name.as_str())) else {
            return Ok(false);
        };
        let event = Event::CommitmentAnswered { job, destination: &name, answer };
        tx.handle_for_job(job, event, &ledger.policy).map(|_| true)
    })
}
