//! What a ledger from a backup must unlearn, and how it defers to the reports that came after it.

use std::collections::BTreeSet;

use fimbria_formats::findings::Verdict;
use fimbria_pipeline::job::Job;

use super::rules::results::Issue;
use super::tokens::{self, TokenError};
use crate::ledger::{Event, EventKind, LostReport, Object, Result, SlideId};
use crate::ledger::{SlideState, Task, Time, Tx};

const NO_PIXELS: &str = "The backup lacked its pixels. Send the whole slide again.";
const FLAG_STANDS: &str = "A report from before the restore flags it, but the new analysis did \
     not. Send the whole slide again, or look at it and rerun it.";

/// When the backup was taken: the time of its last entry.
pub fn backup_time(tx: &Tx<'_>) -> Result<Time> {
    let last = tx.entries_after(tx.audit_head()?.sequence.saturating_sub(1), 1)?.pop();
    Ok(last.map_or(tx.now, |entry| entry.time))
}

/// No report that the ledger lacks is dated earlier. A report bears the time at which its job began.
pub fn earliest_lost_time(tx: &Tx<'_>) -> Result<Time> {
    let begun = tx.unfinished_slides()?.into_iter().map(|(_, created)| created);
    Ok(begun.fold(backup_time(tx)?, Time::min))
}

pub struct Recovered {
    pub lost_reports: usize,
    /// Slides that the ledger knows in an earlier state than the archive.
    pub held: BTreeSet<SlideId>,
    pub revoked_tokens: Vec<String>,
}

/// `lost` is absent if the archive was not asked.
pub fn recover(
    tx: &Tx<'_>,
    lost: Option<&[LostReport]>,
    user: &str,
) -> Result<Recovered, TokenError> {
    let (head, taken) = (tx.audit_head()?, backup_time(tx)?.0);
    let mut new = Vec::new();
    for report in lost.unwrap_or_default() {
        new.extend(tx.add_lost_report(report)?.then_some(report));
    }
    let archive = match lost {
        Some(_) => format!("The archive had {} later reports.", new.len()),
        None => "The archive was not asked for later reports.".into(),
    };
    let detail = format!("From a backup of {taken}, whose head was {head}. {archive}");
    let objects = new.iter().map(|it| &it.report);
    tx.audit(Event {
        user: Some(user.into()),
        objects: objects
            .map(|it| Object::new(&it.sop_class_uid, &it.sop_instance_uid, None))
            .collect(),
        ..Event::new(EventKind::Restored, detail)
    })?;

    // These jobs may have finished since. Run again, they would put other content under those UIDs.
    for (slide, _) in tx.unfinished_slides()? {
        tx.cancel_unfinished_jobs(slide)?;
        tx.reopen_slide(slide)?;
    }
    let mut held = BTreeSet::new();
    new.sort_by_key(|report| std::cmp::Reverse(report.created));
    for report in &new {
        for uid in &report.sources {
            if let Some(instance) = tx.instance(uid)?
                && held.insert(instance.slide)
            {
                await_resend(tx, instance.slide, report)?;
            }
        }
    }

    // Any of them may have been revoked since.
    let in_force = tx.tokens()?.into_iter().filter(|token| token.revoked.is_none());
    let revoked_tokens = Vec::from_iter(in_force.map(|token| token.name));
    revoked_tokens.iter().try_for_each(|name| tokens::revoke(tx, name, user))?;
    Ok(Recovered { lost_reports: new.len(), held, revoked_tokens })
}

/// The slide may have been completed or corrected since, so the ledger's copy can't be trusted.
fn await_resend(tx: &Tx<'_>, slide: SlideId, latest: &LostReport) -> Result<()> {
    for task in tx.tasks_of(slide)? {
        tx.save_task(&Task { rerun: false, ..task })?;
    }
    tx.outdate_instances(slide)?;
    tx.unspool(slide)?;
    let reason = format!(
        "The archive has a report on it from after the backup: {}. Send the whole slide again.",
        latest.verdict
    );
    hold(tx, slide, &reason)
}

/// For a slide of which the backup lacks a file. It is held only if it needs an analysis.
pub fn lose_pixels(tx: &Tx<'_>, slide: SlideId) -> Result<()> {
    tx.unspool(slide)?;
    tx.audit(Event::about(slide, EventKind::PixelsDeleted, NO_PIXELS))
}

fn hold(tx: &Tx<'_>, slide: SlideId, reason: &str) -> Result<()> {
    tx.audit(Event::about(slide, EventKind::Held, reason))?;
    tx.set_slide_state(slide, SlideState::Held, Some(reason))
}

/// Has the job's report supersede the lost ones too.
pub fn cite_lost_reports(tx: &Tx<'_>, task: &Task, job: &mut Job) -> Result<()> {
    job.also_superseded.extend(tx.lost_reports_of(task)?.into_iter().map(|lost| lost.report));
    if job.predecessor.is_none() {
        job.predecessor = job.also_superseded.pop();
    }
    Ok(())
}

/// The lost report that is the task's current one, since the ledger has none that is later.
pub fn standing_lost_report(tx: &Tx<'_>, task: &Task) -> Result<Option<LostReport>> {
    let Some(lost) = tx.lost_reports_of(task)?.pop() else { return Ok(None) };
    Ok(tx.current_job(task.id)?.is_none_or(|job| job.created < lost.created).then_some(lost))
}

/// Decides where a lost report stands. If that is a flag, it is withdrawn as any other is: only by
/// an operator's rerun that assesses the slide.
pub fn issue_after_lost_report(tx: &Tx<'_>, task: &Task, new: Verdict) -> Result<Option<Issue>> {
    let Some(lost) = standing_lost_report(tx, task)? else { return Ok(None) };
    let may_withdraw = task.rerun && new != Verdict::NotAssessed;
    if lost.verdict != Verdict::Suspicious || new == Verdict::Suspicious || may_withdraw {
        return Ok(Some(Issue::Publish));
    }
    hold(tx, task.slide, FLAG_STANDS)?;
    Ok(Some(Issue::Withhold("It would withdraw a flag from before the restore.")))
}
