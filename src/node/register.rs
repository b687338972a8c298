//! Enters an instance in the ledger, as new, repeated or corrected.

use std::path::Path;

use super::grouping;
use super::intake::Sender;
use super::rules::receipt::{self, Receipt};
use super::shared::Shared;
use crate::ledger::{Event, EventKind, InstanceRecord, Object, Received, Result};
use crate::ledger::{SlideState, Tx};
use crate::slide::Header;

/// `scratch` is the instance's synced file. It is moved to the spool if it is needed.
pub fn instance(
    shared: &Shared,
    sender: &Sender,
    new: &Received,
    scratch: &Path,
) -> Result<Receipt> {
    let mut files = vec![new.file_sha256];
    let entered = shared.write(|tx| {
        let known = tx.instance(&new.header.sop_instance_uid)?;
        files.extend(known.as_ref().map(|known| known.received.file_sha256));
        enter(tx, sender, known.as_ref(), new, scratch)
    });
    // Whichever of the old and the new file the ledger does not name by now is spare.
    if let Err(error) = shared.ledger().release(&files) {
        tracing::warn!("{error}");
    }
    entered
}

fn enter(
    tx: &Tx<'_>,
    sender: &Sender,
    known: Option<&InstanceRecord>,
    new: &Received,
    scratch: &Path,
) -> Result<Receipt> {
    let Header { sop_class_uid, sop_instance_uid, .. } = &new.header;
    let receipt = receipt::classify(known.map(|known| &known.received), new);
    let (kind, detail) = match receipt {
        Receipt::OtherPixels => return Ok(receipt),
        Receipt::New => (EventKind::Received, "A new instance."),
        Receipt::Corrected => (EventKind::Corrected, "The same pixels under corrected details."),
        Receipt::Repeated if known.is_some_and(|known| !known.spooled) => {
            (EventKind::Received, "A known instance, whose deleted pixels are restored.")
        }
        Receipt::Repeated => (EventKind::Received, "A known instance."),
    };

    // A job that is under way rests on the old file's hash, so a mere repeat leaves that file be.
    // The same bytes do replace it, which heals a file that the disk has damaged.
    let is_redundant = receipt == Receipt::Repeated
        && known.is_some_and(|known| {
            let old = known.received.file_sha256;
            known.spooled && old != new.file_sha256 && tx.folder.spooled(old).exists()
        });
    let mut slide = match known {
        Some(known) => known.slide,
        None => match tx.slides_near(&new.header)?.first() {
            Some(near) => *near,
            None => tx.add_slide(&new.header)?,
        },
    };
    if !is_redundant {
        tx.folder.keep(scratch, &tx.folder.spooled(new.file_sha256))?;
        let revision =
            known.map_or(0, |known| known.revision) + u32::from(receipt == Receipt::Corrected);
        tx.put_instance(slide, revision, new)?;
    }
    let is_new_origin = tx.add_origin(sop_instance_uid, &sender.origin)?;

    // A corrected instance stays where it is: its fellows are likely to follow.
    if receipt == Receipt::New {
        slide = grouping::regroup(tx, slide, Some(sop_instance_uid))?;
    }
    if receipt != Receipt::Repeated {
        tx.cancel_unfinished_jobs(slide)?;
    }
    let is_stuck = (tx.slide(slide)?)
        .is_some_and(|record| !matches!(record.state, SlideState::Waiting | SlideState::Routed));
    if receipt != Receipt::Repeated || is_new_origin || is_stuck {
        tx.reopen_slide(slide)?;
    } else {
        tx.touch_slide(slide)?;
    }

    tracing::info!(
        slide = slide.0,
        source = sender.party.name,
        instance = sop_instance_uid,
        "{}",
        kind.word()
    );
    tx.audit(Event {
        peer: Some(sender.party.clone()),
        objects: vec![Object::new(sop_class_uid, sop_instance_uid, Some(new.file_sha256))],
        ..Event::about(slide, kind, detail)
    })?;
    Ok(receipt)
}
