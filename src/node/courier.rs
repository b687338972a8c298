//! Empties one destination's outbox. Each destination has its own, so none holds up another.

use std::path::Path;

use fimbria_formats::findings::ResultFile;
use fimbria_net::{Outcome, SendError};

use super::commitment;
use super::rules::choice;
use super::rules::retry::{self, Try};
use super::shared::{Next, POLL, Shared};
use super::wiring::{self, Peer};
use crate::config::Destination;
use crate::ledger::{Delivery, DeliveryState, Event, EventKind, JobId, Object, Result, Tx};

pub struct Courier {
    pub destination: Destination,
    pub peer: Peer,
}

impl Courier {
    pub fn turn(&self, shared: &Shared) -> Result<Next> {
        let name = &self.destination.name;
        let parcel = shared.read(|tx| {
            if tx.outage(name)?.is_some_and(|outage| outage.not_before > tx.now) {
                return Ok(Vec::new());
            }
            let unsent = tx.next_parcel(name, DeliveryState::Pending)?;
            if unsent.is_empty() {
                tx.next_parcel(name, DeliveryState::Uncommitted)
            } else {
                Ok(unsent)
            }
        })?;
        match parcel.first().map(|first| (first.job, first.state)) {
            None => Ok(Next::OnNewsOr(POLL)),
            Some((job, DeliveryState::Pending)) => self.send(shared, job, &parcel),
            Some((job, _)) => commitment::request(shared, self, job, &parcel).map(|()| Next::Now),
        }
    }

    fn send(&self, shared: &Shared, job: JobId, mut parcel: &[Delivery]) -> Result<Next> {
        let record = shared.read(|tx| tx.job(job))?;
        let all = record.summary.map(|summary| summary.files).unwrap_or_default();
        let (name, chosen) = (&self.destination.name, choice::files(Some(&self.destination), &all));
        let mut owed = shared.read(|tx| tx.deliveries_of(job))?;
        owed.retain(|it| it.destination == *name && it.state != DeliveryState::Cancelled);
        let is_owed = |file: &&ResultFile| {
            let is_last = Some(file) == chosen.last();
            owed.iter().any(|it| it.file == file.name && it.is_report == is_last)
        };
        let is_chosen = |delivery: &Delivery| chosen.iter().any(|file| file.name == delivery.file);
        if !(parcel.iter().all(is_chosen) && chosen.iter().all(is_owed)) {
            // Its `results` have changed since these were owed.
            let owe_anew = |tx: &Tx<'_>| {
                // The slide may just have been dismissed, or the result superseded.
                let mut now = tx.deliveries_of(job)?.into_iter();
                match now.any(|it| it.destination == *name && it.state == DeliveryState::Pending) {
                    true => tx.owe(job, &chosen, name),
                    false => Ok(()),
                }
            };
            return shared.write(owe_anew).map(|()| Next::Now);
        }
        let folder = shared.folder.results(record.uid_seed);
        let mut next = Next::Now;
        while !parcel.is_empty() && !shared.is_stopping() {
            let outcomes = self.store(shared, job, &folder, parcel)?;
            let hindrance = hindrance(&outcomes);
            let outage = hindrance.filter(|error| !self.is_up_despite(error));
            if hindrance.is_some() && outage.is_none() {
                // It answers but can't store: don't rush through the whole backlog.
                next = Next::After(shared.config.delivery.retry);
            }
            let rest = shared.write(|tx| {
                self.record_outage(shared, tx, outage)?;
                let asks_commitment = self.destination.asks_commitment();
                let tried = Try {
                    outcomes: &outcomes,
                    destination_is_up: outage.is_none(),
                    asks_commitment,
                    now: tx.now,
                };
                let mut after = parcel.to_vec();
                let rest = retry::after_sending(&mut after, &tried, &shared.config.delivery);
                self.record(tx, job, after).map(|()| rest)
            })?;
            parcel = rest.and_then(|from| parcel.get(from..)).unwrap_or_default();
        }
        Ok(next)
    }

    /// Overlays may take minutes, so a summary or report goes only if it still holds once they are
    /// there. If not, it gets no outcome.
    fn store(
        &self,
        shared: &Shared,
        job: JobId,
        folder: &Path,
        parcel: &[Delivery],
    ) -> Result<Vec<Outcome>> {
        let mut outcomes = Vec::new();
        for batch in parcel.chunk_by(|a, b| a.sop_class_uid == b.sop_class_uid) {
            if let Some(error) = hindrance(&outcomes).cloned() {
                outcomes.resize(parcel.len(), Outcome::Failed(error));
                break;
            } else if !shared.read(|tx| tx.may_leave(job))? {
                break;
            }
            let files: Vec<_> = batch.iter().map(|delivery| folder.join(&delivery.file)).collect();
            outcomes.extend(self.peer.store(&files));
        }
        Ok(outcomes)
    }

    /// An archive that refuses C-ECHO has answered all the same.
    fn is_up_despite(&self, error: &SendError) -> bool {
        matches!(error, SendError::Outage(_))
            && matches!(self.peer.echo(), Ok(()) | Err(SendError::Refused(_)))
    }

    /// Only the beginning and the end of an outage, or a new cause, are logged.
    pub fn record_outage(
        &self,
        shared: &Shared,
        tx: &Tx<'_>,
        error: Option<&SendError>,
    ) -> Result<()> {
        let destination = self.destination.name.as_str();
        let before = tx.outage(destination)?;
        let Some(problem) = error.map(SendError::to_string) else {
            before.inspect(|_| tracing::info!(destination, "destination is back"));
            return tx.end_outage(destination);
        };
        if before.as_ref().is_none_or(|outage| outage.problem != problem) {
            tracing::warn!(destination, reason = problem, "destination is down");
            let peer = Some(wiring::party(&self.destination));
            tx.audit(Event { peer, ..Event::new(EventKind::DeliveryFailed, &problem) })?;
        }
        tx.save_outage(
            destination,
            &retry::prolong(before.as_ref(), &problem, tx.now, &shared.config.delivery),
        )
    }

    fn record(&self, tx: &Tx<'_>, job: JobId, after: Vec<Delivery>) -> Result<()> {
        let before = tx.deliveries_of(job)?;
        let mut delivered = Vec::new();
        for delivery in after {
            let is_same = |it: &&Delivery| {
                (&it.destination, &it.file) == (&delivery.destination, &delivery.file)
            };
            let Some(old) = before.iter().find(is_same) else { continue };
            let note = delivery.note.as_deref().unwrap_or_default();
            match delivery.state {
                // Cancelled while it was being sent.
                DeliveryState::Pending if old.state != DeliveryState::Pending => continue,
                DeliveryState::Pending if old.note == delivery.note => {}
                DeliveryState::Pending => {
                    tell(tx, &self.destination, EventKind::DeliveryFailed, note, &[&delivery])?
                }
                DeliveryState::Refused => {
                    tell(tx, &self.destination, EventKind::DeliveryRefused, note, &[&delivery])?
                }
                _ => delivered.push(delivery.clone()),
            }
            tx.save_delivery(&delivery)?;
        }
        let delivered: Vec<_> = delivered.iter().collect();
        let warning = delivered.iter().find_map(|delivery| delivery.note.as_deref());
        tell(tx, &self.destination, EventKind::Delivered, warning.unwrap_or("stored"), &delivered)
    }
}

/// The error that kept a file and those after it from being sent.
fn hindrance(outcomes: &[Outcome]) -> Option<&SendError> {
    outcomes.iter().find_map(|outcome| match outcome {
        Outcome::Failed(error @ (SendError::Denied(_) | SendError::Outage(_))) => Some(error),
        _ => None,
    })
}

/// Logs and audits what has become of some of one job's files.
pub fn tell(
    tx: &Tx<'_>,
    destination: &Destination,
    kind: EventKind,
    detail: &str,
    files: &[&Delivery],
) -> Result<()> {
    let Some(job) = files.first().map(|first| first.job) else { return Ok(()) };
    let slide = tx.task(tx.job(job)?.task)?.slide;
    let (name, words) = (destination.name.as_str(), kind.word().replace('_', " "));
    if matches!(kind, EventKind::Delivered | EventKind::Committed) {
        tracing::info!(slide = slide.0, destination = name, files = files.len(), "{words}");
    } else {
        tracing::warn!(slide = slide.0, destination = name, reason = detail, "{words}");
    }
    tx.touch_slide(slide)?;
    tx.audit(Event {
        peer: Some(wiring::party(destination)),
        objects: files
            .iter()
            .map(|it| Object::new(&it.sop_class_uid, &it.sop_instance_uid, None))
            .collect(),
        ..Event::about(slide, kind, format!("Job {job}: {detail}."))
    })
}
