//! Keeps the ledger's instances sorted into slides, under numbers that last.

use std::collections::{BTreeMap, BTreeSet};

use fimbria_formats::findings::Verdict;
use fimbria_formats::slide::{Header, Role, Slide};

use crate::ledger::{Event, EventKind, InstanceRecord, Result, SlideId, Task, Tx};

/// Why a slide is sorted afresh.
#[derive(Clone, Copy, PartialEq)]
pub enum Occasion<'a> {
    /// The instance with this UID is new, and was put in the slide for the moment.
    Arrival(&'a str),
    /// Its instances have been corrected, and may now belong with others.
    Correction,
    /// The rest of a correction has not come. Only now is a half-corrected slide split.
    Deadline,
}

impl Occasion<'_> {
    fn brought(self, record: &InstanceRecord) -> bool {
        self == Occasion::Arrival(&record.header().sop_instance_uid)
    }

    /// Whether the instance was part of that slide before.
    fn found_in(self, slide: SlideId, record: &InstanceRecord) -> bool {
        record.slide == slide && !self.brought(record)
    }
}

/// The instances that are to be one slide.
struct Group<'a> {
    members: Vec<&'a InstanceRecord>,
    speaker: &'a Header,
}

impl<'a> Group<'a> {
    fn all(sorted: &'a [Slide], records: &'a [InstanceRecord]) -> Vec<Self> {
        let by_uid: BTreeMap<_, _> =
            records.iter().map(|it| (&it.header().sop_instance_uid, it)).collect();
        let group = |slide: &'a Slide| {
            let uids = slide.instances().iter().map(|instance| &instance.header.sop_instance_uid);
            Self {
                members: uids.filter_map(|uid| by_uid.get(uid).copied()).collect(),
                speaker: slide.header(),
            }
        };
        sorted.iter().map(group).collect()
    }
}

/// The slides that the records form. A thumbnail that a correction has left behind forms none.
pub fn slides<'a>(
    tx: &Tx<'_>,
    records: impl IntoIterator<Item = &'a InstanceRecord>,
) -> Vec<Slide> {
    let mut slides = Slide::group(records.into_iter().map(|record| tx.in_spool(record)).collect());
    let has_level = |slide: &Slide| slide.header().role == Role::Volume;
    if slides.iter().any(has_level) {
        slides.retain(has_level);
    }
    slides
}

/// Sorts the instances around a slide afresh, since news can join two slides or show that a series
/// holds two. A slide's number stays with its earliest level. Returns the slide of an arrival.
pub fn regroup(tx: &Tx<'_>, start: SlideId, occasion: Occasion<'_>) -> Result<SlideId> {
    let records = neighbourhood(tx, start)?;
    let sorted = Slide::group(records.iter().map(|record| tx.in_spool(record)).collect());
    let mut groups = Group::all(&sorted, &records);
    groups.retain(|group| !group.members.iter().all(|it| is_left_behind(it, &records, occasion)));
    for slide in half_corrected(tx, &records, occasion) {
        if occasion != Occasion::Deadline || slide != start {
            keep_together(&mut groups, slide, occasion);
        }
    }
    let seniority = |it: &InstanceRecord| (occasion.brought(it), !is_level(it), it.id);
    groups.iter_mut().for_each(|group| group.members.sort_by_key(|member| seniority(member)));
    groups.sort_by_key(|group| group.members.first().map(|first| seniority(first)));
    assign(tx, groups, start, occasion)
}

/// A thumbnail that would form a slide of its own stays with the levels that it was with. One that
/// has just arrived does so only if it shares their series.
fn is_left_behind(
    record: &InstanceRecord,
    records: &[InstanceRecord],
    occasion: Occasion<'_>,
) -> bool {
    let mut levels =
        records.iter().filter(|it| occasion.found_in(record.slide, it) && is_level(it));
    let shares_series =
        |level: &InstanceRecord| level.header().series_uid == record.header().series_uid;
    !is_level(record) && levels.any(|level| !occasion.brought(record) || shares_series(level))
}

/// The slides that a correction has reached in part, so that their instances form more than one.
fn half_corrected(
    tx: &Tx<'_>,
    records: &[InstanceRecord],
    occasion: Occasion<'_>,
) -> BTreeSet<SlideId> {
    let corrected = records.iter().filter(|record| record.revision > 0).map(|record| record.slide);
    let mut corrected: BTreeSet<_> = corrected.collect();
    corrected
        .retain(|&id| slides(tx, records.iter().filter(|it| occasion.found_in(id, it))).len() > 1);
    corrected
}

/// Makes one group of all that hold an instance of `slide`.
fn keep_together(groups: &mut Vec<Group<'_>>, slide: SlideId, occasion: Occasion<'_>) {
    let is_torn =
        |group: &mut Group<'_>| group.members.iter().any(|it| occasion.found_in(slide, it));
    let joined = groups.extract_if(.., is_torn).reduce(|mut all, next| {
        all.members.extend(next.members);
        all
    });
    groups.extend(joined);
}

/// Gives each group the first number among its members' that no earlier group has taken, or a new
/// one. Returns the slide of an arrival, else what has become of `start`.
fn assign(
    tx: &Tx<'_>,
    groups: Vec<Group<'_>>,
    start: SlideId,
    occasion: Occasion<'_>,
) -> Result<SlideId> {
    let mut home = start;
    let mut taken = BTreeSet::new();
    let mut heirs = BTreeMap::new();
    for Group { members, speaker } in groups {
        let slide = match members.iter().map(|member| member.slide).find(|old| !taken.contains(old))
        {
            Some(old) => old,
            None => tx.add_slide(speaker)?,
        };
        taken.insert(slide);
        tx.describe_slide(slide, speaker)?;
        for member in members {
            if occasion.brought(member) {
                home = slide;
            }
            if member.slide != slide {
                tx.move_instance(member.id, slide)?;
                if !occasion.brought(member) {
                    heirs.entry(member.slide).or_insert_with(BTreeSet::new).insert(slide);
                }
            }
        }
    }
    for (old, heirs) in heirs {
        settle_move(tx, old, &heirs)?;
        if let Some(heir) = heirs.first().filter(|_| !taken.contains(&old)) {
            dissolve(tx, old, *heir)?;
            home = if home == old { *heir } else { home };
        }
    }
    Ok(home)
}

pub fn is_level(record: &InstanceRecord) -> bool {
    record.header().role == Role::Volume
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
    Ok(())
}

/// Where both slides have a task for one bundle, the two become one, and a flag prevails.
fn dissolve(tx: &Tx<'_>, old: SlideId, heir: SlideId) -> Result<()> {
    let weight = |task: &Task| {
        let summary = tx.current_job(task.id)?.and_then(|job| job.summary);
        Result::<_>::Ok(summary.map(|summary| summary.verdict == Verdict::Suspicious))
    };
    for task in tx.tasks_of(old)? {
        let is_twin = |it: &Task| {
            it.bundle_sha256 == task.bundle_sha256
                || (it.bundle_name == task.bundle_name && it.is_trial() == task.is_trial())
        };
        let Some(twin) = tx.tasks_of(heir)?.into_iter().find(is_twin) else { continue };
        let (mut kept, gone) =
            if weight(&task)? > weight(&twin)? { (task, twin) } else { (twin, task) };
        if let Some(doubled) = tx.current_job(gone.id)? {
            tx.cancel_deliveries(doubled.id)?;
        }
        tx.merge_task(gone.id, kept.id)?;
        kept.destinations.extend(gone.destinations);
        tx.save_task(&kept)?;
    }
    tx.dissolve_slide(old, heir)
}
