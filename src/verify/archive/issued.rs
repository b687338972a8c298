//! The DICOM results that the ledger knows, and which of them one destination should hold.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use crate::findings::{Reference, Verdict};
use crate::ledger::{DeliveryState, EventKind, JobState, LedgerError, Object, SlideId, Tx};
use crate::verify::parameters::BundleName;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owed {
    No,
    Pending,
    Refused,
    Sent,
}

pub struct Issued {
    pub object: Reference,
    pub owed: Owed,
    pub slide: SlideId,
    pub bundle: BundleName,
    pub created: jiff::Timestamp,
    pub verdict: Verdict,
    pub is_current: bool,
    /// Its hashes in the audit log.
    pub logged: Option<Object>,
    /// Where the node's own copy is, unless someone has removed it.
    pub path: PathBuf,
}

/// What was delivered after the log's entry `sent_before` counts as pending.
pub fn all(tx: &Tx<'_>, destination: &str, sent_before: i64) -> Result<Vec<Issued>, LedgerError> {
    let (mut logged, mut sent, mut sent_since) = (HashMap::new(), HashSet::new(), HashSet::new());
    tx.each_link(|link| {
        let event = link.entry.event;
        let objects = event.objects.into_iter().map(|it| (it.sop_instance_uid.clone(), it));
        match event.kind {
            EventKind::Analysed => logged.extend(objects),
            EventKind::Delivered if event.peer.is_some_and(|peer| peer.name == destination) => {
                let set =
                    if link.entry.sequence <= sent_before { &mut sent } else { &mut sent_since };
                set.extend(objects.map(|(uid, _)| uid));
            }
            _ => {}
        }
        Ok::<_, LedgerError>(())
    })?;

    let mut issued = Vec::new();
    for (id, slide) in tx.finished_jobs()? {
        let (job, deliveries) = (tx.job(id)?, tx.deliveries_of(id)?);
        let (name, version) = tx.bundle_title(job.bundle_sha256)?;
        let bundle = BundleName { name, version, sha256: job.bundle_sha256 };
        let (Some(summary), is_current) = (job.summary, job.state == JobState::Current) else {
            continue;
        };
        for file in summary.files {
            let Some(object) = file.dicom else { continue };
            let uid = &object.sop_instance_uid;
            let delivery =
                deliveries.iter().find(|it| it.destination == destination && it.file == file.name);
            // The log comes first: a result that is to be sent again has been there.
            let owed = match delivery.map(|delivery| delivery.state) {
                _ if sent.contains(uid) => Owed::Sent,
                _ if sent_since.contains(uid) => Owed::Pending,
                Some(DeliveryState::Pending) => Owed::Pending,
                Some(DeliveryState::Refused) if is_current => Owed::Refused,
                None | Some(DeliveryState::Refused | DeliveryState::Cancelled) => Owed::No,
                Some(_) => Owed::Sent,
            };
            issued.push(Issued {
                owed,
                slide,
                bundle: bundle.clone(),
                created: job.finished.unwrap_or(job.created).0,
                verdict: summary.verdict,
                is_current,
                logged: logged.remove(uid),
                path: tx.folder.results(job.uid_seed).join(&file.name),
                object,
            });
        }
    }
    Ok(issued)
}
