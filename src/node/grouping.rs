//! Keeps the ledger's instances sorted into slides, under numbers that last.

use std::collections::{BTreeMap, BTreeSet};

use crate::ledger::{Event, EventKind, InstanceRecord, Result, SlideId, Tx};
use crate::slide::{Header, Slide};

/// Sorts the instances around a slide afresh, since one more can join two slides or show that a
/// series holds two. A slide's number stays with its earliest instance. `arrival` is the UID of a
/// new instance that was put in `start` for the moment; the slide where it ends up is returned.
pub fn regroup(tx: &Tx<'_>, start: SlideId, arrival: Option<&str>) -> Result<SlideId> {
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

    let is_arrival = |record: &InstanceRecord| arrival == Some(&record.header().sop_instance_uid);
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
                if !is_arrival(member) {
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
