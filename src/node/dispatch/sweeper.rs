//! Deletes from the store all of the node's that belongs to no open offer, and finds out when a
//! store that was down is back.

use std::time::Instant;

use uuid::Uuid;

use super::{Dispatch, Homes, Part};
use crate::cluster::{Place, Reply};
use crate::ledger::Result;
use crate::node::shared::Shared;

#[derive(Default)]
pub struct Sweeper {
    /// When the store was last gone through.
    swept: Option<Instant>,
    /// When its marker was last read for a worker's sake.
    compared: Option<Instant>,
}

impl Sweeper {
    pub fn turn(&mut self, dispatch: &Dispatch, shared: &Shared) -> Result<()> {
        let (closed, store) = (dispatch.for_sweeper.all(), &dispatch.link.store);
        self.follow_marker(dispatch);
        let is_down = dispatch.board().store_trouble.is_some();
        let interval = if is_down { dispatch.beat() } else { dispatch.lease };
        if self.swept.is_some_and(|time| time.elapsed() < interval) {
            let remove = |offer: &Uuid| store.remove(&dispatch.home().of(*offer)).is_ok();
            if is_down || closed.iter().all(remove) {
                return Ok(());
            }
        }
        // Only the probe decides: one file that can't be deleted must stop no analysis.
        let swept = if probe(dispatch, shared)? { sweep(dispatch, shared) } else { Ok(()) };
        self.swept = Some(Instant::now());
        swept
    }

    /// Two nodes that start on a new store both mark it, and the later number stays.
    fn follow_marker(&mut self, dispatch: &Dispatch) {
        let is_due = self.compared.is_none_or(|time| time.elapsed() >= dispatch.beat());
        if is_due && dispatch.board().is_marker_disputed(Instant::now()) {
            if let Ok(Some(id)) = dispatch.link.store.id() {
                dispatch.board().store = Some(id);
            }
            self.compared = Some(Instant::now());
        }
    }
}

/// Returns whether the store is there. No job is offered before it first is.
fn probe(dispatch: &Dispatch, shared: &Shared) -> Result<bool> {
    let store = &dispatch.link.store;
    let is_first_use = !shared.read(Homes::load)?.has_used(store);
    let marked = store.mark(is_first_use);
    if let Ok(id) = marked {
        if dispatch.board().store.is_none() {
            shared.write(|tx| Homes::add(tx, store, dispatch.node))?;
        }
        dispatch.board().store = Some(id);
    }
    Ok(dispatch.note(Part::Store, marked.and_then(|_| store.probe())))
}

/// Finds what an earlier start, an outage or a late worker has left.
fn sweep(dispatch: &Dispatch, shared: &Shared) -> Result<()> {
    let (store, home, mut failures) = (&dispatch.link.store, dispatch.home(), Vec::new());
    let mut remove = |place: Place| {
        let removed = store.remove(&place);
        removed.map_err(|error| failures.push(format!("{place} of {error}"))).is_ok()
    };
    let homes = shared.read(Homes::load)?;
    for (node, was_empty) in homes.within(store).filter(|(node, _)| *node != dispatch.node) {
        match dispatch.link.broker.call_node(node) {
            Ok(Reply::Absent) if remove(store.home(node)) && !was_empty => {
                shared.write(|tx| Homes::note_empty(tx, node))?;
            }
            // This ledger is a copy of that node's, which clears up for itself.
            Ok(Reply::Ruled(_)) => shared.write(|tx| Homes::forget(tx, node))?,
            _ => {}
        }
    }
    // An offer is on the board before any of it is in the store.
    match store.list(&home) {
        Ok(mut found) => {
            found.retain(|offer| !dispatch.board().offers.contains_key(offer));
            for offer in found {
                remove(home.of(offer));
            }
        }
        Err(error) => failures.push(format!("{home} of {error}")),
    }

    let count = failures.len();
    let leftovers = failures
        .first()
        .map(|it| format!("The files of {count} jobs can't be deleted, such as {it}"));
    if std::mem::replace(&mut dispatch.board().leftovers, leftovers.clone()) != leftovers {
        leftovers.inspect(|reason| tracing::warn!(reason, "slides stay in the store"));
    }
    Ok(())
}
