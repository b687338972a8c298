//! What the exports share.

use std::io;

use serde_json::{Value, json};

use crate::audit::Period;
use fimbria_ledger::LedgerError;

const FORMAT: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Csv,
    Json,
}

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    #[error(transparent)]
    Output(#[from] io::Error),
}

/// The keys that each JSON export has.
pub fn heading(period: &Period) -> Value {
    let local = |time: Option<_>| time.map(|time| period.local(time));
    json!({
        "format": FORMAT,
        "time_zone": period.zone_name(),
        "start": local(period.start),
        "end": local(period.end),
    })
}
