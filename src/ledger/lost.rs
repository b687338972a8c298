//! Reports that the node sent after the backup from which its ledger was restored.

use fimbria_formats::dicom::Sha256;
use fimbria_formats::findings::{Reference, Verdict};
use serde::{Deserialize, Serialize};

use super::{Result, SlideId, Task, Time, Tx};

/// A stored format. A memo for each instance of its slide lists it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LostReport {
    pub report: Reference,
    pub created: Time,
    pub bundle_name: String,
    pub bundle_sha256: Sha256,
    pub verdict: Verdict,
    /// The SOP Instance UIDs of its slide.
    pub sources: Vec<String>,
}

fn memo_name(sop_instance_uid: &str) -> String {
    format!("lost_reports_of {sop_instance_uid}")
}

impl Tx<'_> {
    /// As its results state it. Two nodes may have one AE title, but their logs begin differently.
    pub fn node_name(&self, ae_title: &str) -> Result<String> {
        let sql = "SELECT hash FROM audit ORDER BY sequence LIMIT 1";
        let first = self.row(sql, [], |row| row.get::<_, Sha256>(0))?;
        Ok(format!("{ae_title}/{:.12}", first.map(|hash| hash.to_string()).unwrap_or_default()))
    }

    /// Returns false if an earlier restore has noted it.
    pub fn add_lost_report(&self, lost: &LostReport) -> Result<bool> {
        let mut is_new = false;
        for name in lost.sources.iter().map(|uid| memo_name(uid)) {
            let mut all: Vec<LostReport> = self.memo(&name)?.unwrap_or_default();
            if all.iter().all(|it| it.report.sop_instance_uid != lost.report.sop_instance_uid) {
                all.push(lost.clone());
                self.set_memo(&name, &all)?;
                is_new = true;
            }
        }
        Ok(is_new)
    }

    /// Those on the task's slide by any version of its bundle, oldest first. A trial has sent none.
    pub fn lost_reports_of(&self, task: &Task) -> Result<Vec<LostReport>> {
        let mut all = self.lost_reports_on(task.slide)?;
        all.retain(|lost| lost.bundle_name == task.bundle_name && !task.is_trial());
        Ok(all)
    }

    /// Oldest first.
    pub fn lost_reports_on(&self, slide: SlideId) -> Result<Vec<LostReport>> {
        let sql = "SELECT sop_instance_uid FROM instance WHERE slide_id = ?";
        let mut all = Vec::<LostReport>::new();
        for uid in self.rows(sql, [slide], |row| row.get::<_, String>(0))? {
            all.extend(self.memo::<Vec<_>>(&memo_name(&uid))?.unwrap_or_default());
        }
        all.sort_by_cached_key(|lost| (lost.created, lost.report.sop_instance_uid.clone()));
        all.dedup();
        Ok(all)
    }

    /// Counts each instance as corrected, so that no result that rests on one leaves or stands.
    pub fn outdate_instances(&self, slide: SlideId) -> Result<()> {
        self.run("UPDATE instance SET revision = revision + 1 WHERE slide_id = ?", [slide])
            .map(drop)
    }

    /// The slide of each job that is queued or running, and when that job was made.
    pub fn unfinished_slides(&self) -> Result<Vec<(SlideId, Time)>> {
        let sql = "SELECT slide_id, created FROM job JOIN task ON task.id = task_id
                   WHERE state IN ('queued', 'running') ORDER BY job.id";
        self.rows(sql, [], |row| row.try_into())
    }
}
