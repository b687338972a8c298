//! The outbox, open requests for Storage Commitment, and destinations that are down.

use fimbria_formats::findings::ResultFile;
use rusqlite::Row;
use serde::Serialize;

use super::columns::words;
use super::{JobId, Result, Time, Tx};

/// A condition on `job`, `task` and `slide`. Results stay while they may name the wrong patient,
/// and all but a flag also while a level has come that no analysis has seen.
const MAY_LEAVE: &str = "job.state = 'current' AND slide.state != 'held'
    AND NOT EXISTS (SELECT 1 FROM json_each(job.inputs) CROSS JOIN instance ON instance.id = key
                    WHERE instance.revision != value)
    AND (job.summary ->> 'verdict' = 'suspicious' OR NOT EXISTS (
        SELECT 1 FROM instance WHERE instance.slide_id = slide.id AND CASE
            WHEN EXISTS (SELECT 1 FROM job AS seen WHERE seen.task_id = task.id
                         AND seen.id >= job.id AND seen.state IN ('current', 'withheld')
                         AND seen.inputs -> ('$.' || instance.id) IS NOT NULL) THEN 0
            ELSE instance.header ->> 'role' = 'Volume' END))";

words! {
    DeliveryState {
        Pending = "pending",
        /// Stored, but the destination has yet to commit to it.
        Uncommitted = "uncommitted",
        Stored = "stored",
        Committed = "committed",
        Refused = "refused",
        /// Superseded, dismissed or no longer chosen before it was sent.
        Cancelled = "cancelled",
    }
}

impl DeliveryState {
    pub fn is_under_way(self) -> bool {
        matches!(self, Self::Pending | Self::Uncommitted)
    }
}

/// One result file for one destination.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Delivery {
    #[serde(skip)]
    pub job: JobId,
    pub destination: String,
    pub file: String,
    pub sop_class_uid: String,
    pub sop_instance_uid: String,
    /// The report, or the summary where that goes in its place.
    pub is_report: bool,
    pub state: DeliveryState,
    /// Tries that failed although the destination was up.
    pub failures: u32,
    /// Times that the destination took the file and then would not commit to it.
    pub losses: u32,
    #[serde(skip)]
    pub not_before: Time,
    pub note: Option<String>,
    pub changed: Time,
}

impl Delivery {
    fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            job: row.get("job_id")?,
            destination: row.get("destination")?,
            file: row.get("file")?,
            sop_class_uid: row.get("sop_class_uid")?,
            sop_instance_uid: row.get("sop_instance_uid")?,
            is_report: row.get("is_report")?,
            state: row.get("state")?,
            failures: row.get("failures")?,
            losses: row.get("losses")?,
            not_before: row.get("not_before")?,
            note: row.get("note")?,
            changed: row.get("changed")?,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Outage {
    pub problem: String,
    pub since: Time,
    pub failures: u32,
    #[serde(rename = "next_try")]
    pub not_before: Time,
}

impl Tx<'_> {
    /// Puts these files of the job in the outbox, unless they are under way or past it, and gives up
    /// any other that the destination has not stored. The last of them states the verdict.
    pub fn owe(&self, job: JobId, files: &[&ResultFile], destination: &str) -> Result<()> {
        let sql = "INSERT INTO delivery (job_id, destination, file, sop_class_uid,
                       sop_instance_uid, is_report, state, changed)
                   VALUES (?, ?, ?, ?, ?, ?, 'pending', ?)
                   ON CONFLICT DO UPDATE SET state = 'pending' WHERE state = 'cancelled'";
        for file in files {
            let Some(dicom) = &file.dicom else { continue };
            let (class, instance) = (&dicom.sop_class_uid, &dicom.sop_instance_uid);
            let is_report = Some(file) == files.last();
            self.run(sql, (job, destination, &file.name, class, instance, is_report, self.now))?;
        }
        let sql = "UPDATE delivery SET is_report = NOT is_report
                   WHERE job_id = ? AND +destination = ? AND is_report != (file IS ?)";
        self.run(sql, (job, destination, files.last().map(|file| &file.name)))?;
        for delivery in self.deliveries_of(job)? {
            if delivery.destination == destination
                && matches!(delivery.state, DeliveryState::Pending | DeliveryState::Refused)
                && files.iter().all(|file| file.name != delivery.file)
            {
                let state = DeliveryState::Cancelled;
                self.save_delivery(&Delivery { state, note: None, ..delivery })?;
            }
        }
        Ok(())
    }

    /// In the order in which they came to be owed.
    pub fn deliveries_of(&self, job: JobId) -> Result<Vec<Delivery>> {
        self.rows("SELECT * FROM delivery WHERE job_id = ? ORDER BY id", [job], Delivery::read)
    }

    /// One job's files in that state, the verdict last, of which one at least is due. Results that
    /// have failed stand back, so that they can't block the others.
    pub fn next_parcel(&self, destination: &str, state: DeliveryState) -> Result<Vec<Delivery>> {
        let sql = format!(
            "SELECT * FROM delivery WHERE +destination = ?1 AND +state = ?2 AND job_id = (
                 SELECT job_id FROM delivery JOIN job ON job.id = job_id
                 JOIN task ON task.id = task_id JOIN slide ON slide.id = slide_id
                 WHERE destination = ?1 AND delivery.state = ?2
                 GROUP BY job_id HAVING min(delivery.not_before) <= ?3 AND {MAY_LEAVE}
                 ORDER BY max(failures) > 0, priority DESC, min(delivery.not_before), job_id
                 LIMIT 1)
             ORDER BY is_report, id"
        );
        self.rows(&sql, (destination, state, self.now), Delivery::read)
    }

    /// Whether the job's results are current, and no news casts doubt on them.
    pub fn may_leave(&self, job: JobId) -> Result<bool> {
        let sql = format!(
            "SELECT 1 FROM job JOIN task ON task.id = task_id JOIN slide ON slide.id = slide_id
             WHERE job.id = ? AND {MAY_LEAVE}"
        );
        self.exists(&sql, [job])
    }

    pub fn save_delivery(&self, delivery: &Delivery) -> Result<()> {
        let sql =
            "UPDATE delivery SET state = ?, failures = ?, losses = ?, not_before = ?, note = ?,
                   changed = ? WHERE job_id = ? AND destination = ? AND file = ?";
        let Delivery { job, destination, file, state, failures, losses, not_before, note, .. } =
            delivery;
        self.run(sql, (state, failures, losses, not_before, note, self.now, job, destination, file))
            .map(drop)
    }

    /// Gives up the job's files that are under way. Returns how many there were.
    pub fn cancel_deliveries(&self, job: JobId) -> Result<usize> {
        let sql =
            "UPDATE delivery SET state = iif(state = 'pending', 'cancelled', 'stored'), changed = ?
                   WHERE job_id = ? AND +state IN ('pending', 'uncommitted')";
        self.run(sql, (self.now, job))
    }

    /// For a destination whose Storage Commitment has been switched off.
    pub fn waive_commitment(&self, destination: &str) -> Result<()> {
        let sql = "UPDATE delivery SET state = 'stored', note = NULL
                   WHERE state = 'uncommitted' AND destination = ?";
        self.run(sql, [destination]).map(drop)
    }

    /// The number of files under way to each destination that has any.
    pub fn backlog(&self) -> Result<Vec<(String, i64)>> {
        let sql = "SELECT destination, count(*) FROM delivery
                   WHERE state IN ('pending', 'uncommitted') GROUP BY destination";
        self.rows(sql, [], |row| row.try_into())
    }

    pub fn open_commitment(
        &self,
        transaction_uid: &str,
        job: JobId,
        destination: &str,
    ) -> Result<()> {
        self.run("INSERT INTO commitment VALUES (?, ?, ?)", (transaction_uid, job, destination))
            .map(drop)
    }

    /// The job and the destination that the request was for.
    pub fn commitment(&self, transaction_uid: &str) -> Result<Option<(JobId, String)>> {
        let sql = "SELECT job_id, destination FROM commitment WHERE transaction_uid = ?";
        self.row(sql, [transaction_uid], |row| row.try_into())
    }

    /// Forgets the requests about which nothing is left to answer.
    pub fn close_commitments(&self) -> Result<()> {
        let sql = "DELETE FROM commitment WHERE NOT EXISTS (SELECT 1 FROM delivery
                   WHERE job_id = commitment.job_id AND destination = commitment.destination
                   AND +state = 'uncommitted')";
        self.run(sql, []).map(drop)
    }

    pub fn outage(&self, destination: &str) -> Result<Option<Outage>> {
        self.row("SELECT * FROM outage WHERE destination = ?", [destination], |row| {
            Ok(Outage {
                problem: row.get("problem")?,
                since: row.get("since")?,
                failures: row.get("failures")?,
                not_before: row.get("not_before")?,
            })
        })
    }

    pub fn save_outage(&self, destination: &str, outage: &Outage) -> Result<()> {
        let Outage { problem, since, failures, not_before } = outage;
        let sql = "INSERT OR REPLACE INTO outage VALUES (?, ?, ?, ?, ?)";
        self.run(sql, (destination, problem, since, failures, not_before)).map(drop)
    }

    pub fn end_outage(&self, destination: &str) -> Result<()> {
        self.run("DELETE FROM outage WHERE destination = ?", [destination]).map(drop)
    }
}
