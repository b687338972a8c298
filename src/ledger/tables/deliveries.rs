//! The outbox, and open requests for Storage Commitment.

use fimbria_lifecycle::{Delivery, JobId};

use crate::columns::{Columns, pair};
use crate::{Result, Tx};

impl Tx<'_> {
    /// In the order in which they came to be owed.
    pub fn deliveries_of(&self, job: JobId) -> Result<Vec<Delivery>> {
        self.rows("SELECT * FROM delivery WHERE job_id = ? ORDER BY id", &[&job], |row| {
            Ok(Delivery {
                job,
                destination: row.column("destination")?,
                file: row.column("file")?,
                sop_class_uid: row.column("sop_class_uid")?,
                sop_instance_uid: row.column("sop_instance_uid")?,
                is_report: row.column("is_report")?,
                state: row.column("state")?,
                failures: row.column("failures")?,
                losses: row.column("losses")?,
                not_before: row.column("not_before")?,
                note: row.column("note")?,
                changed: row.column("changed")?,
            })
        })
    }

    pub(super) fn save_delivery(&self, delivery: &Delivery) -> Result<()> {
        self.upsert(
            "delivery",
            "job_id, destination, file",
            &[
                ("job_id", &delivery.job),
                ("destination", &delivery.destination),
                ("file", &delivery.file),
                ("sop_class_uid", &delivery.sop_class_uid),
                ("sop_instance_uid", &delivery.sop_instance_uid),
                ("is_report", &delivery.is_report),
                ("state", &delivery.state),
                ("failures", &delivery.failures),
                ("losses", &delivery.losses),
                ("not_before", &delivery.not_before),
                ("note", &delivery.note),
                ("changed", &delivery.changed),
            ],
        )?;
        // Requests about which nothing is left to answer.
        let sql = "DELETE FROM commitment WHERE job_id = ?1 AND destination = ?2 AND NOT EXISTS (
                       SELECT 1 FROM delivery WHERE job_id = ?1 AND destination = ?2 AND +state = 'uncommitted')";
        self.run(sql, &[&delivery.job, &delivery.destination]).map(drop)
    }

    /// The number of files under way to each destination that has any.
    pub fn backlog(&self) -> Result<Vec<(String, i64)>> {
        let sql = "SELECT destination, count(*) FROM delivery
                   WHERE state IN ('pending', 'uncommitted') GROUP BY destination";
        self.rows(sql, &[], pair)
    }

    pub fn open_commitment(
        &self,
        transaction_uid: &str,
        job: JobId,
        destination: &str,
    ) -> Result<()> {
        self.run("INSERT INTO commitment VALUES (?, ?, ?)", &[&transaction_uid, &job, &destination])
            .map(drop)
    }

    /// The job and the destination that the request was for.
    pub fn commitment(&self, transaction_uid: &str) -> Result<Option<(JobId, String)>> {
        let sql = "SELECT job_id, destination FROM commitment WHERE transaction_uid = ?";
        self.row(sql, &[&transaction_uid], pair)
    }
}
