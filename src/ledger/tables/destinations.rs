//! Destinations that are down.

use fimbria_lifecycle::Outage;

use crate::columns::Columns;
use crate::{Result, Tx};

impl Tx<'_> {
    pub fn outage(&self, destination: &str) -> Result<Option<Outage>> {
        self.row("SELECT * FROM outage WHERE destination = ?", &[&destination], |row| {
            Ok(Outage {
                problem: row.column("problem")?,
                since: row.column("since")?,
                failures: row.column("failures")?,
                not_before: row.column("not_before")?,
            })
        })
    }

    pub fn save_outage(&self, destination: &str, outage: &Outage) -> Result<()> {
        let Outage { problem, since, failures, not_before } = outage;
        let sql = "INSERT OR REPLACE INTO outage VALUES (?, ?, ?, ?, ?)";
        self.run(sql, &[&destination, problem, since, failures, not_before]).map(drop)
    }

    pub fn end_outage(&self, destination: &str) -> Result<()> {
        self.run("DELETE FROM outage WHERE destination = ?", &[&destination]).map(drop)
    }

    /// Has it tried again now. Returns whether it is down.
    pub fn hasten_destination(&self, destination: &str) -> Result<bool> {
        let sql = "UPDATE outage SET not_before = ? WHERE destination = ?";
        Ok(self.run(sql, &[&self.now, &destination])? > 0)
    }
}
