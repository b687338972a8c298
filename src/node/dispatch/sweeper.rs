//! Deletes from the node's part of the store all that belongs to no open offer, and finds out when
//! a store that was down is back.

use std::time::Instant;

use super::{Dispatch, Part};
use crate::cluster::StoreError;

#[derive(Default)]
pub struct Sweeper {
    /// When the store was last looked at.
    looked: Option<Instant>,
    has_swept: bool,
}

impl Sweeper {
    pub fn turn(&mut self, dispatch: &Dispatch) {
        let closed = dispatch.for_sweeper.all();
        let (is_admitted, is_down) = {
            let board = dispatch.board();
            (board.is_admitted, board.store_trouble.is_some())
        };
        let store = &dispatch.link.store;
        let interval = if is_down || !self.has_swept { dispatch.beat() } else { dispatch.lease };
        if self.looked.is_none_or(|time| time.elapsed() >= interval) {
            let probed = if is_down || self.looked.is_none() { store.probe() } else { Ok(()) };
            let swept = probed.and_then(|()| if is_admitted { sweep(dispatch) } else { Ok(()) });
            self.has_swept = dispatch.note(Part::Store, swept) && is_admitted;
            self.looked = Some(Instant::now());
        } else if !is_down
            && let Err(error) =
                closed.iter().try_for_each(|it| store.remove(&dispatch.home().of(*it)))
        {
            dispatch.note(Part::Store, Err(error));
        }
    }
}

/// Finds what an earlier start, an outage or a late worker has left. An offer is on the board
/// before any of it is in the store.
fn sweep(dispatch: &Dispatch) -> Result<(), StoreError> {
    let (store, home) = (&dispatch.link.store, dispatch.home());
    let mut found = store.list(&home)?;
    found.retain(|offer| !dispatch.board().offers.contains_key(offer));
    found.iter().try_for_each(|offer| store.remove(&home.of(*offer)))
}
