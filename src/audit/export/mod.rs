//! A period of the audit log, and the shares by month and scanner, as CSV or JSON.

mod entries;
mod shares;

use std::io;

pub use entries::entries;
use serde_json::{Value, json};
pub use shares::shares;

use super::Period;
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
fn heading(period: &Period) -> Value {
    let local = |time: Option<_>| time.map(|time| period.local(time));
    json!({
        "format": FORMAT,
        "time_zone": period.zone_name(),
        "start": local(period.start),
        "end": local(period.end),
    })
}
