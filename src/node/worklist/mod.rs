//! Slides by case, the most suspicious first. The ledger keeps the rows, so that a question costs
//! one sweep of a narrow table.

mod case;
mod slide;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::time::Duration;

pub use case::{ListedCase, Shelf};
use parking_lot::Mutex;
pub use slide::{Gap, ListedSlide, Patient};

use super::shared::{Next, Shared};
use super::status::SlideView;
use crate::ledger::{Result, Tx};

/// Raise it when the rows come to hold or mean something else, and the node derives them afresh.
const VERSION: u32 = 2;
const VERSION_MEMO: &str = "worklist_version";
/// Receiving waits while a batch is listed.
const BATCH: u32 = 250;
const PAUSE_BETWEEN_BATCHES: Duration = Duration::from_millis(2);
const INTERVAL: Duration = Duration::from_secs(5);

pub(super) fn adopt(tx: &Tx<'_>) -> Result<()> {
    if tx.memo(VERSION_MEMO)? != Some(VERSION) {
        tx.mark_all_slides_changed()?;
        tx.set_memo(VERSION_MEMO, &VERSION)?;
    }
    Ok(())
}

/// Keeps the rows nearly current, so that the first reader of the day does not wait.
pub(super) fn turn(shared: &Shared) -> Result<Next> {
    if shared.read(|tx| tx.has_changed_slides())? {
        catch_up(shared)?;
    }
    Ok(Next::After(INTERVAL))
}

pub(super) fn catch_up(shared: &Shared) -> Result<()> {
    // One at a time, or another would take the ledger in each pause that is meant for receiving.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    while shared.ledger().write(list_batch)? && !shared.is_stopping() {
        std::thread::sleep(PAUSE_BETWEEN_BATCHES);
    }
    Ok(())
}

/// Returns whether slides are left.
fn list_batch(tx: &Tx<'_>) -> Result<bool> {
    let mut cases = BTreeSet::new();
    for id in tx.take_changed_slides(BATCH)? {
        cases.extend(tx.case_of(id)?);
        let Some(record) = tx.slide(id)? else {
            tx.unlist_slide(id)?;
            continue;
        };
        let slide = ListedSlide::of(tx, &SlideView::of(tx, record)?)?;
        let case = tx.case_for(slide.case_number(), &slide.patient_key())?;
        slide.store(tx, case)?;
        cases.insert(case);
    }
    // A case gains its first namesake, or loses its last, only while a key has two cases or fewer.
    for id in cases.clone() {
        let slides: Vec<ListedSlide> = tx.listed_slides(id, u32::MAX)?;
        cases.extend(tx.namesakes(id)?);
        tx.set_case_keys(id, &slides.iter().flat_map(|slide| &slide.keys).collect())?;
        cases.extend(tx.namesakes(id)?);
    }
    for id in cases {
        case::store(tx, id, &tx.listed_slides(id, u32::MAX)?)?;
    }
    tx.has_changed_slides()
}
