//! The console's tokens, by the hash of their secret.

use fimbria_formats::dicom::Sha256;
use rusqlite::Row;
use serde::Serialize;

use super::columns::words;
use super::{Result, Time, Tx};

words! {
    /// What a token opens.
    Scope {
        Console = "console",
        /// Only `/metrics`, which names no patient.
        Metrics = "metrics",
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct TokenRecord {
    pub name: String,
    pub scope: Scope,
    pub created: Time,
    pub revoked: Option<Time>,
}

impl TokenRecord {
    fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            name: row.get("name")?,
            scope: row.get("scope")?,
            created: row.get("created")?,
            revoked: row.get("revoked")?,
        })
    }
}

impl Tx<'_> {
    /// Returns `false` if a token of that name is in force.
    pub fn add_token(&self, sha256: Sha256, name: &str, scope: Scope) -> Result<bool> {
        let sql = "INSERT INTO token VALUES (?, ?, ?, ?, NULL) ON CONFLICT DO NOTHING";
        Ok(self.run(sql, (sha256, name, scope, self.now))? > 0)
    }

    /// Returns `false` if no token of that name is in force.
    pub fn revoke_token(&self, name: &str) -> Result<bool> {
        let sql = "UPDATE token SET revoked = ? WHERE name = ? COLLATE NOCASE AND revoked IS NULL";
        Ok(self.run(sql, (self.now, name))? > 0)
    }

    pub fn token_in_force(&self, sha256: Sha256) -> Result<Option<TokenRecord>> {
        let sql = "SELECT * FROM token WHERE sha256 = ? AND revoked IS NULL";
        self.row(sql, [sha256], TokenRecord::read)
    }

    /// Oldest first, revoked ones too.
    pub fn tokens(&self) -> Result<Vec<TokenRecord>> {
        self.rows("SELECT * FROM token ORDER BY rowid", [], TokenRecord::read)
    }
}
