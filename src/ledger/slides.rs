//! Slides, and the count of what was no slide.

use std::collections::BTreeMap;

use fimbria_formats::slide::Header;
use rusqlite::Row;
use serde::Serialize;

use super::columns::{row_id, words};
use super::{Result, Time, Tx};

row_id!(SlideId);

words! {
    SlideState {
        /// There is news that routing has not dealt with yet.
        Waiting = "waiting",
        /// Each bundle that it is owed has a job.
        Routed = "routed",
        /// It needs something from a person or the archive.
        Held = "held",
        Unrouted = "unrouted",
        /// An operator has given up what it was still owed.
        Dismissed = "dismissed",
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct SlideRecord {
    pub id: SlideId,
    pub container_id: Option<String>,
    pub accession_number: Option<String>,
    pub study_uid: String,
    pub series_uid: String,
    pub received: Time,
    #[serde(skip)]
    pub state: SlideState,
    #[serde(skip)]
    pub reason: Option<String>,
    #[serde(skip)]
    pub revision: u32,
    #[serde(skip)]
    pub whole: bool,
    #[serde(skip)]
    pub active: Time,
}

impl SlideRecord {
    fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            id: row.get("id")?,
            container_id: row.get("container_id")?,
            accession_number: row.get("accession_number")?,
            study_uid: row.get("study_uid")?,
            series_uid: row.get("series_uid")?,
            received: row.get("received")?,
            state: row.get("state")?,
            reason: row.get("reason")?,
            revision: row.get("revision")?,
            whole: row.get("whole")?,
            active: row.get("active")?,
        })
    }
}

impl Tx<'_> {
    pub fn slide(&self, id: SlideId) -> Result<Option<SlideRecord>> {
        self.row("SELECT * FROM slide WHERE id = ?", [id], SlideRecord::read)
    }

    /// Newest first.
    pub fn slides(&self) -> Result<Vec<SlideRecord>> {
        self.rows("SELECT * FROM slide ORDER BY id DESC", [], SlideRecord::read)
    }

    /// With their revisions, oldest first.
    pub fn waiting_slides(&self) -> Result<Vec<(SlideId, u32)>> {
        let sql = "SELECT id, revision FROM slide WHERE state = 'waiting' ORDER BY id";
        self.rows(sql, [], |row| row.try_into())
    }

    /// Those that have pixels in the spool, and to which nothing has happened since `time`.
    pub fn spooled_slides_idle_since(&self, time: Time) -> Result<Vec<SlideId>> {
        let sql = "SELECT id FROM slide
                   WHERE id IN (SELECT slide_id FROM instance WHERE spooled) AND active <= ?";
        self.rows(sql, [time], |row| row.get(0))
    }

    pub fn add_slide(&self, header: &Header) -> Result<SlideId> {
        let sql = "INSERT INTO slide (study_uid, series_uid, state, received, active)
                   VALUES (?1, ?2, 'waiting', ?3, ?3)";
        self.insert(sql, (&header.study_uid, &header.series_uid, self.now)).map(SlideId)
    }

    /// Takes the slide's identifiers from the header that speaks for it.
    pub fn describe_slide(&self, id: SlideId, header: &Header) -> Result<()> {
        let sql = "UPDATE slide SET study_uid = ?, series_uid = ?, container_id = ?,
                   accession_number = ? WHERE id = ?";
        let Header { study_uid, series_uid, container_id, accession_number, .. } = header;
        self.run(sql, (study_uid, series_uid, container_id, accession_number, id)).map(drop)
    }

    /// Has routing look at the slide again, with its timers started afresh.
    pub fn reopen_slide(&self, id: SlideId) -> Result<()> {
        let sql = "UPDATE slide SET state = 'waiting', reason = NULL, revision = revision + 1,
                   active = ? WHERE id = ?";
        self.run(sql, (self.now, id)).map(drop)
    }

    pub fn set_slide_state(
        &self,
        id: SlideId,
        state: SlideState,
        reason: Option<&str>,
    ) -> Result<()> {
        self.run("UPDATE slide SET state = ?, reason = ? WHERE id = ?", (state, reason, id))
            .map(drop)
    }

    pub fn set_slide_whole(&self, id: SlideId, whole: bool) -> Result<()> {
        self.run("UPDATE slide SET whole = ? WHERE id = ?", (whole, id)).map(drop)
    }

    /// Restarts the time for which its pixels are kept.
    pub fn touch_slide(&self, id: SlideId) -> Result<()> {
        self.run("UPDATE slide SET active = ? WHERE id = ?", (self.now, id)).map(drop)
    }

    /// Removes a slide whose levels have all gone to others. `heir` takes what is left.
    pub fn dissolve_slide(&self, id: SlideId, heir: SlideId) -> Result<()> {
        self.run("UPDATE instance SET slide_id = ? WHERE slide_id = ?", [heir, id])?;
        self.run("UPDATE task SET slide_id = ? WHERE slide_id = ?", [heir, id])?;
        self.run("DELETE FROM slide WHERE id = ?", [id]).map(drop)
    }

    pub fn count_discarded(&self, sop_class_uid: &str) -> Result<()> {
        let sql = "INSERT INTO discarded VALUES (?, 1) ON CONFLICT DO UPDATE SET count = count + 1";
        self.run(sql, [sop_class_uid]).map(drop)
    }

    /// By SOP Class UID.
    pub fn discarded(&self) -> Result<BTreeMap<String, i64>> {
        let counts = self.rows("SELECT * FROM discarded", [], |row| <(String, i64)>::try_from(row));
        Ok(counts?.into_iter().collect())
    }
}
