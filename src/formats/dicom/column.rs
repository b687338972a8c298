//! A hash in the ledger.

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};

use super::Sha256;

impl ToSql for Sha256 {
    fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
        self.to_string().into_sql(column)
    }
}

impl FromSql for Sha256 {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_str()?.parse().map_err(FromSqlError::other)
    }
}
