//! Enters a finished job in the ledger: its results are stored, then owed, and only then sent.

use std::path::Path;

use fimbria_formats::dicom::Sha256;
use fimbria_formats::dicom::content::ContentDigest;
use fimbria_formats::findings::Outcome;

use super::rules::results::{self, Issue};
use super::{outlines, plan, recovery};
use crate::config::Destination;
use crate::ledger::{Cause, Event, EventKind, JobId, JobState, LedgerError, Object, Result};
use crate::ledger::{FileHashes, Party, Summary, Tx};

pub struct Finished<'a> {
    pub outcome: &'a Outcome,
    pub folder: &'a Path,
    pub objects: Vec<Object>,
    pub hashes: FileHashes,
    /// Absent if the job ran on the node.
    pub worker: Option<&'a str>,
}

/// A worker as the audit log names it.
pub fn party(worker: &str) -> Party {
    Party { name: worker.into(), ae_title: None, host: None }
}

/// The DICOM results with the hashes of their files and their content, for the audit log.
pub fn objects(outcome: &Outcome, folder: &Path) -> Result<Vec<Object>> {
    let mut objects = Vec::new();
    for file in &outcome.files {
        let Some(dicom) = &file.dicom else { continue };
        let path = folder.join(&file.name);
        // A result must not be held back for it: an audit then goes by the file's hash.
        let content = ContentDigest::of(&path)
            .inspect_err(|error| tracing::error!(file.name, "{error}"))
            .ok();
        let sha256 = Sha256::of_file(&path).map_err(|cause| LedgerError::File { path, cause })?;
        objects.push(Object {
            content_sha256: content.as_ref().map(ContentDigest::whole),
            findings_sha256: content.as_ref().map(ContentDigest::findings),
            ..Object::new(&dicom.sop_class_uid, &dicom.sop_instance_uid, Some(sha256))
        });
    }
    Ok(objects)
}

/// The first attempt to finish counts. One that news has overtaken leaves nothing behind.
pub fn finish(
    tx: &Tx<'_>,
    destinations: &[Destination],
    id: JobId,
    Finished { outcome, folder, objects, hashes, worker }: Finished<'_>,
) -> Result<()> {
    let job = tx.job(id)?;
    if !job.state.is_unfinished() {
        return Ok(());
    }
    tx.folder.keep(folder, &tx.folder.results(job.uid_seed))?;
    tx.save_file_hashes(&job, &hashes)?;
    let mut task = tx.task(job.task)?;
    let summary = Summary::from(outcome);
    let current = tx.current_job(task.id)?;

    let standing = current.as_ref().and_then(|current| current.summary.as_ref());
    let issue = recovery::issue_after_lost_report(tx, &task, summary.verdict)?
        .unwrap_or_else(|| results::issue(job.cause, standing, &summary));
    let ending = match (issue, current) {
        (Issue::Withhold(why), _) => {
            tx.finish_job(id, JobState::Withheld, &summary, Some(why))?;
            format!(" Not issued. {why}")
        }
        (Issue::Publish, Some(old)) => {
            for job in tx.jobs_of(task.id)? {
                if matches!(job.state, JobState::Current | JobState::Doubled) {
                    tx.set_job_state(job.id, JobState::Superseded)?;
                }
            }
            // What has not left yet is outdated, and may name the wrong patient.
            tx.cancel_deliveries(old.id)?;
            tx.finish_job(id, JobState::Current, &summary, None)?;
            format!(" It supersedes job {}.", old.id)
        }
        (Issue::Publish, None) => {
            tx.finish_job(id, JobState::Current, &summary, None)?;
            String::new()
        }
    };
    if matches!(job.cause, Cause::First | Cause::Rerun) {
        task.rerun = false;
        tx.save_task(&task)?;
    }
    plan::owe_current(tx, destinations, &task)?;
    outlines::follow_finest_level(tx, &task)?;
    if job.cause == Cause::Correction {
        // It may have left late instances out, or been withheld.
        tx.reopen_slide(task.slide)?;
    }
    tx.touch_slide(task.slide)?;

    let Summary { verdict, score, reason, .. } = &summary;
    tracing::info!(
        slide = task.slide.0,
        job = id.0,
        bundle = task.bundle_name,
        worker,
        verdict = verdict.word(),
        score,
        reason,
        "analysed"
    );
    let detail = format!("Job {id} ({}): {verdict}.{ending}", job.cause.word().replace('_', " "));
    let event = Event::about(task.slide, EventKind::Analysed, detail);
    let peer = worker.map(party);
    tx.audit(Event { bundle_sha256: Some(job.bundle_sha256), objects, peer, ..event })
}
