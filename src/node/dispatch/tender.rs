//! Looks after the broker: sees that it holds each open offer, which also rebuilds a queue that it
//! has lost, and notices workers that have fallen silent.

use std::sync::Arc;
use std::time::Instant;

use super::board::Stage;
use super::{Dispatch, Part};
use crate::cluster::{BrokerError, Offer};

#[derive(Default)]
pub struct Tender {
    takes_reports: bool,
    watches_workers: bool,
    /// When the broker was last asked, and on which connection.
    asked: Option<(Instant, u64)>,
}

impl Tender {
    pub fn turn(&mut self, dispatch: &Arc<Dispatch>) {
        let is_due = self.asked.is_none_or(|(time, _)| time.elapsed() >= dispatch.beat());
        if !is_due && dispatch.for_tender.all().is_empty() {
            return;
        }
        let start = Instant::now();
        let tended = self.subscribe(dispatch).and_then(|()| publish(dispatch));
        let connection = dispatch.link.broker.connections();
        let before = self.asked.replace((start, connection));
        let is_unbroken = before
            .is_some_and(|(time, same)| same == connection && time.elapsed() < dispatch.lease);

        let is_up = dispatch.note(Part::Broker, tended);
        let mut board = dispatch.board();
        if is_up && is_unbroken {
            board.steady_since.get_or_insert(start);
            // Whatever a worker had sent by `start` came before the broker's answer.
            if board.expire(dispatch.lease, start) {
                dispatch.for_dispatcher.put(());
            }
        } else {
            board.doubt(Instant::now());
        }
    }

    fn subscribe(&mut self, dispatch: &Arc<Dispatch>) -> Result<(), BrokerError> {
        let broker = &dispatch.link.broker;
        if !self.takes_reports {
            let judge = dispatch.clone();
            broker.take_reports(dispatch.node, move |report| judge.rule(report))?;
            self.takes_reports = true;
        }
        if !self.watches_workers {
            let watcher = dispatch.clone();
            broker.watch_workers(move |worker| watcher.board().see(worker, Instant::now()))?;
            self.watches_workers = true;
        }
        Ok(())
    }
}

fn publish(dispatch: &Dispatch) -> Result<(), BrokerError> {
    let (broker, node, lease) = (&dispatch.link.broker, dispatch.node, dispatch.lease);
    let (queued, now) = (broker.offers_of(node)?, Instant::now());
    let mut lacking = Vec::new();
    let board = dispatch.board();
    for (id, offered) in board.offers.iter().filter(|(_, it)| it.holder().is_none()) {
        let Stage::Open { order, published } = offered.stage else { continue };
        let bundle = offered.bundle;
        // A broker that has lost half of its files may hold an offer that it never hands out.
        let is_stuck = published.is_some_and(|time| now - time > 2 * lease)
            && board.ready_workers(now).any(|it| it.offer.is_none() && it.can_run(bundle));
        if published.is_none() || is_stuck || !queued.contains(id) {
            lacking.push((offered.job.record.id, bundle, Offer { node, id: *id, order, lease }));
        }
    }
    drop(board);
    lacking.sort_by_key(|(job, ..)| *job);
    for (_, bundle, offer) in lacking {
        broker.offer(bundle, &offer)?;
        if let Some(Stage::Open { published, .. }) =
            dispatch.board().offers.get_mut(&offer.id).map(|it| &mut it.stage)
        {
            *published = Some(now);
        }
    }
    Ok(())
}
