//! Bundles, the tasks that a slide is owed, and the jobs that fulfil them.

use std::collections::{BTreeMap, BTreeSet};

use fimbria_formats::bundle::Bundle;
use fimbria_formats::dicom::Sha256;
use fimbria_formats::findings::{Outcome, Reference, ResultFile, ResultKind, Verdict};
use rusqlite::Row;
use rusqlite::types::FromSqlError;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::columns::{Json, row_id, words};
use super::{InstanceId, Result, SlideId, Time, Tx};

row_id!(TaskId);
row_id!(JobId);

/// What a slide is owed from one bundle.
#[derive(Clone, Debug)]
pub struct Task {
    pub id: TaskId,
    pub slide: SlideId,
    /// The pin. Only a re-run moves it.
    pub bundle_sha256: Sha256,
    pub bundle_name: String,
    pub priority: i32,
    pub destinations: BTreeSet<String>,
    pub rerun: bool,
}

/// The instances that a job rests on, each with its revision.
pub type Inputs = BTreeMap<InstanceId, u32>;

words! {
    /// Why a job was made.
    Cause {
        First = "first",
        LateInstance = "late_instance",
        Correction = "correction",
        Rerun = "rerun",
    }
}

words! {
    JobState {
        Queued = "queued",
        Running = "running",
        /// Overtaken by news before it finished.
        Cancelled = "cancelled",
        Current = "current",
        Superseded = "superseded",
        /// Issued for a slide that has since been joined with another. The next result supersedes it.
        Doubled = "doubled",
        /// Finished but not issued, so that the result before it stands.
        Withheld = "withheld",
    }
}

impl JobState {
    pub fn is_unfinished(self) -> bool {
        matches!(self, Self::Queued | Self::Running)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Failures {
    /// The analysis process died or hung.
    pub crashes: u32,
    /// The machine could not do the work.
    pub faults: u32,
    /// The node, or a worker, ended without warning while the job ran.
    pub interruptions: u32,
}

#[derive(Clone, Debug)]
pub struct JobRecord {
    pub id: JobId,
    pub task: TaskId,
    pub bundle_sha256: Sha256,
    pub cause: Cause,
    pub inputs: Inputs,
    pub uid_seed: Uuid,
    pub state: JobState,
    pub failures: Failures,
    pub note: Option<String>,
    pub created: Time,
    pub finished: Option<Time>,
    pub summary: Option<Summary>,
}

/// A queued job that is not pausing.
#[derive(Clone, Copy, Debug)]
pub struct DueJob {
    pub id: JobId,
    pub bundle_sha256: Sha256,
    pub priority: i32,
    pub interruptions: u32,
}

/// What the ledger keeps of `result.json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub verdict: Verdict,
    pub score: Option<f64>,
    /// The highest probability of a flagged object, of any finding. Format 1 did not keep it.
    pub best_flagged: Option<f64>,
    pub reason: Option<String>,
    pub flagged_objects: usize,
    pub full_coverage: bool,
    pub files: Vec<ResultFile>,
}

impl From<&Outcome> for Summary {
    fn from(outcome: &Outcome) -> Self {
        let flagged = outcome.objects.iter().filter(|object| object.flagged);
        Self {
            best_flagged: flagged.clone().map(|object| object.probability).reduce(f64::max),
            verdict: outcome.judgement.verdict(),
            score: outcome.judgement.score(),
            reason: outcome.judgement.reason().map(Into::into),
            flagged_objects: flagged.count(),
            full_coverage: outcome.coverage.is_full(),
            files: outcome.files.clone(),
        }
    }
}

impl Summary {
    pub fn report(&self) -> Option<&Reference> {
        self.files.iter().find(|file| file.kind == ResultKind::Report)?.dicom.as_ref()
    }
}

impl Task {
    /// Whether its results stay on the node.
    pub fn is_trial(&self) -> bool {
        self.destinations.is_empty()
    }

    const SELECT: &str = "SELECT task.*, name FROM task JOIN bundle ON sha256 = bundle_sha256";

    fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            id: row.get("id")?,
            slide: row.get("slide_id")?,
            bundle_sha256: row.get("bundle_sha256")?,
            bundle_name: row.get("name")?,
            priority: row.get("priority")?,
            destinations: row.get::<_, Json<_>>("destinations")?.0,
            rerun: row.get("rerun")?,
        })
    }
}

impl JobRecord {
    fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            id: row.get("id")?,
            task: row.get("task_id")?,
            bundle_sha256: row.get("bundle_sha256")?,
            cause: row.get("cause")?,
            inputs: row.get::<_, Json<_>>("inputs")?.0,
            uid_seed: row.get::<_, String>("uid_seed")?.parse().map_err(FromSqlError::other)?,
            state: row.get("state")?,
            failures: Failures {
                crashes: row.get("crashes")?,
                faults: row.get("faults")?,
                interruptions: row.get("interruptions")?,
            },
            note: row.get("note")?,
            created: row.get("created")?,
            finished: row.get("finished")?,
            summary: row.get::<_, Option<Json<_>>>("summary")?.map(|json| json.0),
        })
    }
}

impl Tx<'_> {
    /// Returns whether the bundle is new here.
    pub fn add_bundle(&self, bundle: &Bundle) -> Result<bool> {
        let manifest = bundle.manifest();
        let values = (bundle.sha256(), &manifest.name, &manifest.version, self.now);
        Ok(self.run("INSERT OR IGNORE INTO bundle VALUES (?, ?, ?, ?)", values)? > 0)
    }

    /// Its name and version.
    pub fn bundle_title(&self, sha256: Sha256) -> Result<(String, String)> {
        let sql = "SELECT name, version FROM bundle WHERE sha256 = ?";
        Ok(self.row(sql, [sha256], |row| row.try_into())?.unwrap_or_default())
    }

    pub fn task(&self, id: TaskId) -> Result<Task> {
        let task = self.row(&format!("{} WHERE id = ?", Task::SELECT), [id], Task::read)?;
        Ok(task.ok_or(rusqlite::Error::QueryReturnedNoRows)?)
    }

    /// Oldest first.
    pub fn tasks_of(&self, slide: SlideId) -> Result<Vec<Task>> {
        self.rows(&format!("{} WHERE slide_id = ? ORDER BY id", Task::SELECT), [slide], Task::read)
    }

    pub fn add_task(&self, slide: SlideId, bundle_sha256: Sha256) -> Result<Task> {
        let sql = "INSERT INTO task (slide_id, bundle_sha256, priority, destinations)
                   VALUES (?, ?, 0, '[]')";
        self.task(TaskId(self.insert(sql, (slide, bundle_sha256))?))
    }

    pub fn save_task(&self, task: &Task) -> Result<()> {
        let sql = "UPDATE task SET bundle_sha256 = ?, priority = ?, destinations = ?, rerun = ?
                   WHERE id = ?";
        let destinations = Json(&task.destinations);
        self.run(sql, (task.bundle_sha256, task.priority, destinations, task.rerun, task.id))
            .map(drop)
    }

    /// Hands `gone`'s jobs to `kept`. Neither may have one that is unfinished.
    pub fn merge_task(&self, gone: TaskId, kept: TaskId) -> Result<()> {
        let sql = "UPDATE job SET task_id = ?, state = iif(state = 'current', 'doubled', state)
                   WHERE task_id = ?";
        self.run(sql, [kept, gone])?;
        self.run("DELETE FROM task WHERE id = ?", [gone]).map(drop)
    }

    pub fn job(&self, id: JobId) -> Result<JobRecord> {
        Ok(self.find_job(id)?.ok_or(rusqlite::Error::QueryReturnedNoRows)?)
    }

    /// For a number that comes from outside.
    pub fn find_job(&self, id: JobId) -> Result<Option<JobRecord>> {
        self.row("SELECT * FROM job WHERE id = ?", [id], JobRecord::read)
    }

    /// Oldest first, without those that were cancelled.
    pub fn jobs_of(&self, task: TaskId) -> Result<Vec<JobRecord>> {
        let sql = "SELECT * FROM job WHERE task_id = ? AND state != 'cancelled' ORDER BY id";
        self.rows(sql, [task], JobRecord::read)
    }

    pub fn current_job(&self, task: TaskId) -> Result<Option<JobRecord>> {
        self.row(
            "SELECT * FROM job WHERE task_id = ? AND state = 'current'",
            [task],
            JobRecord::read,
        )
    }

    pub fn running_jobs(&self) -> Result<Vec<JobRecord>> {
        self.rows("SELECT * FROM job WHERE state = 'running'", [], JobRecord::read)
    }

    pub fn bundles_of_unfinished_jobs(&self) -> Result<Vec<Sha256>> {
        let sql = "SELECT DISTINCT bundle_sha256 FROM job WHERE state IN ('queued', 'running')";
        self.rows(sql, [], |row| row.get(0))
    }

    /// The oldest job that is due, of the highest priority.
    pub fn next_job(&self) -> Result<Option<JobRecord>> {
        let sql = "SELECT job.* FROM job JOIN task ON task.id = task_id
                   WHERE state = 'queued' AND not_before <= ? ORDER BY priority DESC, job.id LIMIT 1";
        self.row(sql, [self.now], JobRecord::read)
    }

    /// In the order of `next_job`.
    pub fn due_jobs(&self) -> Result<Vec<DueJob>> {
        let sql = "SELECT job.id, job.bundle_sha256, priority, interruptions
                   FROM job JOIN task ON task.id = task_id
                   WHERE state = 'queued' AND not_before <= ? ORDER BY priority DESC, job.id";
        self.rows(sql, [self.now], |row| {
            let (id, bundle_sha256, priority, interruptions) = row.try_into()?;
            Ok(DueJob { id, bundle_sha256, priority, interruptions })
        })
    }

    pub fn add_job(&self, task: &Task, cause: Cause, inputs: &Inputs) -> Result<JobId> {
        let sql =
            "INSERT INTO job (task_id, bundle_sha256, cause, inputs, uid_seed, state, created)
                   VALUES (?, ?, ?, ?, ?, 'queued', ?)";
        let seed = Uuid::new_v4().to_string();
        self.insert(sql, (task.id, task.bundle_sha256, cause, Json(inputs), seed, self.now))
            .map(JobId)
    }

    pub fn set_job_state(&self, id: JobId, state: JobState) -> Result<()> {
        self.run("UPDATE job SET state = ? WHERE id = ?", (state, id)).map(drop)
    }

    /// Puts a job back in the queue. One that was cancelled meanwhile stays so.
    pub fn requeue_job(
        &self,
        id: JobId,
        failures: Failures,
        not_before: Time,
        note: Option<&str>,
    ) -> Result<()> {
        let sql = "UPDATE job SET state = 'queued', crashes = ?, faults = ?, interruptions = ?,
                   not_before = ?, note = coalesce(?, note)
                   WHERE id = ? AND state IN ('queued', 'running')";
        let Failures { crashes, faults, interruptions } = failures;
        self.run(sql, (crashes, faults, interruptions, not_before, note, id)).map(drop)
    }

    pub fn finish_job(
        &self,
        id: JobId,
        state: JobState,
        summary: &Summary,
        note: Option<&str>,
    ) -> Result<()> {
        let sql = "UPDATE job SET state = ?, summary = ?, note = ?, finished = ? WHERE id = ?";
        self.run(sql, (state, Json(summary), note, self.now, id)).map(drop)
    }

    /// Returns how many there were.
    pub fn cancel_unfinished_jobs(&self, slide: SlideId) -> Result<usize> {
        let sql = "UPDATE job SET state = 'cancelled' WHERE state IN ('queued', 'running')
                   AND task_id IN (SELECT id FROM task WHERE slide_id = ?)";
        self.run(sql, [slide])
    }

    /// Ends the pause of a job that has failed.
    pub fn hasten_job(&self, id: JobId) -> Result<()> {
        self.run("UPDATE job SET not_before = 0 WHERE id = ?", [id]).map(drop)
    }

    /// Ends every pause that reaches past `latest`, as after the clock was set back.
    pub fn end_pauses_after(&self, latest: Time) -> Result<()> {
        for rows in [
            "job SET not_before = 0 WHERE state = 'queued' AND",
            "delivery SET not_before = 0 WHERE state IN ('pending', 'uncommitted') AND",
            "outage SET not_before = 0 WHERE",
        ] {
            self.run(&format!("UPDATE {rows} not_before > ?"), [latest])?;
        }
        Ok(())
    }
}
