//! Housekeeping: deletes pixels that are no longer needed. Results stay.

use std::time::Duration;

use fimbria_formats::dicom::Sha256;

use super::rules::retention::{self, Facts};
use super::rules::retry;
use super::shared::{Next, POLL, Shared};
use super::status::SlideView;
use crate::ledger::{Event, EventKind, Object, Result, SlideId, Tx};

const LONGEST_INTERVAL: Duration = Duration::from_secs(60);

pub fn turn(shared: &Shared) -> Result<Next> {
    let config = &shared.config;
    let longest_pause = retry::LONGEST_ANALYSIS_PAUSE
        .max(config.delivery.retry_max)
        .max(config.delivery.commitment);
    shared.write(|tx| tx.end_pauses_after(tx.now.plus(longest_pause)))?;

    let shortest = retention::shortest(&config.storage, config.dicom.deadline);
    for slide in shared.read(|tx| tx.spooled_slides_idle_since(tx.now.minus(shortest)))? {
        if shared.is_stopping() {
            break;
        }
        let mut ledger = shared.ledger();
        let files = ledger.write(|tx| expire(shared, tx, slide))?;
        ledger.release(&files)?;
    }
    Ok(Next::After((shortest / 2).clamp(POLL, LONGEST_INTERVAL)))
}

/// Returns the files that the ledger has let go of.
fn expire(shared: &Shared, tx: &Tx<'_>, id: SlideId) -> Result<Vec<Sha256>> {
    let Some(slide) = tx.slide(id)? else { return Ok(Vec::new()) };
    let (is_whole, idle) = (slide.whole, tx.now.since(slide.active));
    let facts = Facts { is_owed: SlideView::of(tx, slide)?.is_owed(), is_whole, idle };
    if !retention::may_delete(facts, &shared.config.storage, shared.config.dicom.deadline) {
        return Ok(Vec::new());
    }
    let objects: Vec<_> = (tx.instances_of(id)?.iter().filter(|record| record.spooled))
        .map(|it| {
            Object::new(
                &it.header().sop_class_uid,
                &it.header().sop_instance_uid,
                Some(it.received.file_sha256),
            )
        })
        .collect();
    let files = objects.iter().filter_map(|object| object.sha256).collect();
    tx.unspool(id)?;
    tracing::info!(slide = id.0, "pixels deleted");
    let event = Event::about(id, EventKind::PixelsDeleted, "Their time was up.");
    tx.audit(Event { objects, ..event })?;
    Ok(files)
}
