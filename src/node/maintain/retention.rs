//! Has the life cycle look at pixels that may no longer be needed.

use std::time::Duration;

use fimbria_ledger::Result;
use fimbria_lifecycle::Event;

use crate::ledger_handle::LedgerHandle;
use crate::threads::{Next, POLL, Signals};

const LONGEST_INTERVAL: Duration = Duration::from_secs(60);

pub fn expire_pixels(ledger: &LedgerHandle, signals: &Signals) -> Result<Next> {
    let shortest = ledger.policy.shortest_retention();
    let idle = ledger.read(|tx| tx.spooled_slides_idle_since(tx.now.minus(shortest)))?;
    for slide in idle.into_iter().take_while(|_| !signals.is_stopping()) {
        ledger.write_quietly(|tx| {
            tx.handle(slide, Event::RetentionChecked, &ledger.policy).map(drop)
        })?;
    }
    Ok(Next::After((shortest / 2).clamp(POLL, LONGEST_INTERVAL)))
}
