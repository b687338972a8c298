//! Enters an instance in the ledger, and keeps instances sorted into slides.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::intake::Sender;
use super::rules::receipt::{self, Receipt};
use super::shared::Shared;
use crate::ledger::{Event, EventKind, InstanceRecord, Object, Received, Result, SlideId};
use crate::ledger::{SlideState, Tx};
use crate::slide::{Header, Slide};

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

    if receipt != Receipt::Repeated {
        slide = regroup(tx, slide, &new.header, known.is_none())?;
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

/// Sorts the instances around `header` afresh, since one more can join two slides or show that a
/// series holds two. A slide's number stays with its earliest instance. Returns `header`'s slide.
fn regroup(tx: &Tx<'_>, start: SlideId, header: &Header, is_new: bool) -> Result<SlideId> {
    let records = neighbourhood(tx, start)?;
    let by_uid: BTreeMap<_, _> =
        records.iter().map(|it| (&it.header().sop_instance_uid, it)).collect();
    let groups = Slide::group(records.iter().map(|record| tx.in_spool(record)).collect());
    let mut groups: Vec<(Vec<&InstanceRecord>, &Header)> = (groups.iter())
        .map(|group| {
            let uids = group.instances().iter().map(|instance| &instance.header.sop_instance_uid);
            let mut members: Vec<_> = uids.filter_map(|uid| by_uid.get(uid).copied()).collect();
            members.sort_by_key(|member| member.id);
            (members, group.header())
        })
        .collect();
    groups.sort_by_key(|(members, _)| members.first().map(|first| first.id));

    let is_arrival =
        |record: &InstanceRecord| record.header().sop_instance_uid == header.sop_instance_uid;
    let mut home = start;
    let mut taken = BTreeSet::new();
    let mut heirs = BTreeMap::new();
    for (members, speaker) in groups {
        let slide = match members.iter().map(|member| member.slide).find(|old| !taken.contains(old))
        {
            Some(old) => old,
            None => tx.add_slide(speaker)?,
        };
        taken.insert(slide);
        tx.describe_slide(slide, speaker)?;
        for member in members {
            if is_arrival(member) {
                home = slide;
            }
            if member.slide != slide {
                tx.move_instance(member.id, slide)?;
                // A new instance was in its first slide only for the moment.
                if !(is_new && is_arrival(member)) {
                    heirs.entry(member.slide).or_insert_with(BTreeSet::new).insert(slide);
                }
            }
        }
    }
    heirs.into_iter().try_for_each(|(old, heirs)| settle_move(tx, old, &heirs))?;
    Ok(home)
}

/// The instances of every slide that a chain of shared identifiers reaches.
fn neighbourhood(tx: &Tx<'_>, start: SlideId) -> Result<Vec<InstanceRecord>> {
    let mut records = Vec::new();
    let mut seen = BTreeSet::from([start]);
    let mut unread = vec![start];
    let mut asked = BTreeSet::new();
    while let Some(slide) = unread.pop() {
        for record in tx.instances_of(slide)? {
            let Header { study_uid, series_uid, frame_of_reference_uid, container_id, .. } =
                record.header().clone();
            if asked.insert((study_uid, series_uid, frame_of_reference_uid, container_id)) {
                unread.extend(
                    tx.slides_near(record.header())?.into_iter().filter(|near| seen.insert(*near)),
                );
            }
            records.push(record);
        }
    }
    Ok(records)
}

/// `old` has lost instances to `heirs`.
fn settle_move(tx: &Tx<'_>, old: SlideId, heirs: &BTreeSet<SlideId>) -> Result<()> {
    for slide in heirs.iter().chain([&old]) {
        tx.cancel_unfinished_jobs(*slide)?;
        tx.reopen_slide(*slide)?;
    }
    for heir in heirs {
        let detail = format!("Instances that were part of slide {old} belong to this one.");
        tx.audit(Event::about(*heir, EventKind::Regrouped, detail))?;
    }
    match (tx.holdings(old)?, heirs.first()) {
        ((0, _), Some(heir)) => tx.dissolve_slide(old, *heir),
        _ => Ok(()),
    }
}
