//! What readers have said of a result's objects. Rows are only ever added.

use std::collections::BTreeMap;

use fimbria_lifecycle::{Decision, JobId, Time};
use serde::{Deserialize, Serialize};

use crate::columns::{Columns, only};
use crate::{Result, Tx};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Review {
    /// Its place in the result's objects, from 1.
    pub object: u32,
    /// Whether the result flags it.
    pub flagged: bool,
    pub decision: Decision,
    pub reader: String,
    pub time: Time,
}

/// The decisions that stand on a result's flagged objects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReviewTally {
    pub confirmed: usize,
    pub rejected: usize,
}

impl Tx<'_> {
    pub fn add_review(&self, job: JobId, review: &Review) -> Result<()> {
        let sql = "INSERT INTO review (job_id, object, flagged, decision, reader, time)
                   VALUES (?, ?, ?, ?, ?, ?)";
        let Review { object, flagged, decision, reader, time } = review;
        self.run(sql, &[&job, object, flagged, decision, reader, time]).map(drop)
    }

    /// Oldest first.
    pub fn reviews_of(&self, job: JobId) -> Result<Vec<Review>> {
        self.rows("SELECT * FROM review WHERE job_id = ? ORDER BY id", &[&job], |row| {
            Ok(Review {
                object: row.column("object")?,
                flagged: row.column("flagged")?,
                decision: row.column("decision")?,
                reader: row.column("reader")?,
                time: row.column("time")?,
            })
        })
    }

    /// For each object on which a decision stands: each reader's latest, unless it is a withdrawal.
    pub fn standing_reviews(&self, job: JobId) -> Result<BTreeMap<u32, Vec<Review>>> {
        let all = self.reviews_of(job)?.into_iter();
        let latest: BTreeMap<_, _> = all.map(|it| ((it.object, it.reader.clone()), it)).collect();
        let mut standing = BTreeMap::<_, Vec<_>>::new();
        for review in latest.into_values().filter(|it| it.decision != Decision::Withdrawn) {
            standing.entry(review.object).or_default().push(review);
        }
        Ok(standing)
    }

    /// One review for each of those objects. Where readers differ, the confirmation prevails.
    pub fn prevailing_reviews(&self, job: JobId) -> Result<Vec<Review>> {
        let prevailing = |all: Vec<Review>| {
            all.into_iter().max_by_key(|it| (it.decision == Decision::Confirmed, it.time))
        };
        Ok(self.standing_reviews(job)?.into_values().filter_map(prevailing).collect())
    }

    pub fn review_tally(&self, job: JobId) -> Result<ReviewTally> {
        let standing = self.prevailing_reviews(job)?;
        let count =
            |decision| standing.iter().filter(|it| it.flagged && it.decision == decision).count();
        Ok(ReviewTally {
            confirmed: count(Decision::Confirmed),
            rejected: count(Decision::Rejected),
        })
    }

    /// Oldest first.
    pub fn reviewed_jobs(&self) -> Result<Vec<JobId>> {
        self.rows("SELECT DISTINCT job_id FROM review ORDER BY 1", &[], only)
    }
}
