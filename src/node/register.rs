//! Enters an instance in the ledger, as new, repeated or corrected.

use fimbria_formats::dicom::Sha256;
use fimbria_formats::slide::{Header, Role};

use super::arrival::Arrival;
use super::grouping::{self, Occasion};
use super::intake::Sender;
use super::rules::receipt::{self, Receipt};
use super::shared::Shared;
use crate::ledger::{Event, EventKind, InstanceRecord, LedgerError, Object, Received, Result};
use crate::ledger::{SlideId, SlideState, Tx};

/// A file up to this size is synced while it is being entered, so that the disk is waited for once
/// for the file and its folder. A larger one would keep the ledger locked for too long.
const SMALL_BYTES: u64 = 4 << 20;

/// The file is moved to the spool if it is needed. It is synced before the ledger names it.
pub fn instance(
    shared: &Shared,
    sender: &Sender,
    new: &Received,
    file: &mut Arrival,
) -> Result<Receipt> {
    let mut files = vec![new.file_sha256];
    // Hashing may take seconds, so it is done before the ledger is locked.
    let known =
        shared.read(|tx| tx.instance(&new.header.sop_instance_uid))?.filter(|it| it.spooled);
    let is_sound = |old| Sha256::of_file(&shared.folder.spooled(old)).is_ok_and(|now| now == old);
    let old = known.map(|known| known.received.file_sha256);
    let is_damaged = old.is_some_and(|old| old != new.file_sha256 && !is_sound(old));
    if file.size_bytes() > SMALL_BYTES {
        await_sync(file)?;
    }
    let entered = shared.write(|tx| {
        let known = tx.instance(&new.header.sop_instance_uid)?;
        files.extend(known.as_ref().map(|known| known.received.file_sha256));
        let receipt = enter(tx, sender, known.as_ref(), new, file, is_damaged)?;
        await_sync(file).map(|()| receipt)
    });
    // Whichever of the old and the new file the ledger does not name by now is spare.
    if let Err(error) = shared.ledger().release(&files) {
        tracing::warn!("{error}");
    }
    entered
}

fn await_sync(file: &mut Arrival) -> Result<()> {
    file.await_sync().map_err(|cause| LedgerError::File { path: file.path().into(), cause })
}

fn enter(
    tx: &Tx<'_>,
    sender: &Sender,
    known: Option<&InstanceRecord>,
    new: &Received,
    file: &mut Arrival,
    is_damaged: bool,
) -> Result<Receipt> {
    let Header { sop_class_uid, sop_instance_uid, .. } = &new.header;
    let receipt = receipt::classify(known.map(|known| &known.received), new);
    let record = |slide: SlideId, kind: EventKind, detail: &str| {
        let source = &sender.party.name;
        tracing::info!(slide = slide.0, source, instance = sop_instance_uid, "{}", kind.word());
        tx.audit(Event {
            peer: Some(sender.party.clone()),
            objects: vec![Object::new(sop_class_uid, sop_instance_uid, Some(new.file_sha256))],
            ..Event::about(slide, kind, detail)
        })
    };
    if let Some(known) = known.filter(|_| receipt == Receipt::Corrected)
        && is_stale_copy(tx, known, new, sender)?
    {
        let detail = "A copy from before another source's correction, which stands.";
        return record(known.slide, EventKind::Discarded, detail).map(|()| Receipt::Repeated);
    }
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
    // The same bytes do replace it, in case the disk has damaged it.
    let is_redundant = receipt == Receipt::Repeated
        && !is_damaged
        && known
            .is_some_and(|known| known.spooled && known.received.file_sha256 != new.file_sha256);
    let mut slide = match known {
        Some(known) => known.slide,
        None => match tx.slides_near(&new.header)?.first() {
            Some(near) => *near,
            None => tx.add_slide(&new.header)?,
        },
    };
    if !is_redundant {
        // What has been acknowledged must not give way to a file that a power cut could lose.
        if known.is_some() {
            await_sync(file)?;
        }
        tx.folder.keep(file.path(), &tx.folder.spooled(new.file_sha256))?;
        let revision =
            known.map_or(0, |known| known.revision) + u32::from(receipt == Receipt::Corrected);
        tx.put_instance(slide, revision, new)?;
    }
    let is_new_origin = tx.add_origin(sop_instance_uid, &sender.origin)?;

    // A corrected instance stays where it is: its fellows are likely to follow.
    if receipt == Receipt::New {
        slide = grouping::regroup(tx, slide, Occasion::Arrival(sop_instance_uid))?;
    }
    let state = tx.slide(slide)?.map(|record| record.state);
    let bears_on_results = new.header.role == Role::Volume
        || state != Some(SlideState::Routed)
        || !tx.instances_of(slide)?.iter().any(grouping::is_level);
    let is_news = (receipt != Receipt::Repeated || is_damaged) && bears_on_results;
    if is_news {
        tx.cancel_unfinished_jobs(slide)?;
    }
    let is_stuck = !matches!(state, Some(SlideState::Waiting | SlideState::Routed));
    if is_news || is_stuck || (is_new_origin && bears_on_results) {
        tx.reopen_slide(slide)?;
    } else {
        tx.touch_slide(slide)?;
    }
    record(slide, kind, detail).map(|()| receipt)
}

/// Whether this very file was here before, and another source has since corrected it. Only that
/// source can undo its correction.
fn is_stale_copy(
    tx: &Tx<'_>,
    known: &InstanceRecord,
    new: &Received,
    sender: &Sender,
) -> Result<bool> {
    let mut events: Vec<_> =
        tx.entries_about(known.slide)?.into_iter().map(|it| it.event).collect();
    let uid = &new.header.sop_instance_uid;
    events.retain(|event| event.objects.iter().any(|object| object.sop_instance_uid == *uid));
    let was_here =
        events.iter().flat_map(|it| &it.objects).any(|it| it.sha256 == Some(new.file_sha256));
    let correction = events.iter().rfind(|event| event.kind == EventKind::Corrected);
    let corrector = correction.and_then(|event| event.peer.as_ref());
    Ok(was_here && corrector.is_some_and(|peer| peer.name != sender.party.name))
}
